"""More chance for the sets of labels that occur more often than a network draws them.

Real tables repeat a few of all possible sets, and small ones overfit before a network has learnt
which. So in each draw of the noise, a known set's probability is multiplied by one plus its boost.
"""

from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.generative.scaling import FEWEST_POOLED
from disco.scoring.label_decisions import best_labels, draw_labels

_MOST_SETS = 256
_PRIOR = 1.0
"""Each set counts as seen, and as drawn, this many more times, so a rare one gains little."""


class KnownSets(nn.Module):
    """Its methods take each draw's probabilities (..., T, C) of T independent labels."""

    codes: Tensor
    boosts: Tensor

    def __init__(self, codes: Tensor, boosts: Tensor) -> None:
        super().__init__()
        self.register_buffer("codes", codes)
        self.register_buffer("boosts", boosts)

    @classmethod
    def commonest(cls, codes: Tensor) -> Self | None:
        """Those that several of the rows (N, T) share, if there are any. None has a boost yet."""
        sets, counts = codes.unique(dim=0, return_counts=True)
        common = counts.argsort(descending=True, stable=True)[:_MOST_SETS]
        sets = sets[common[counts[common] >= FEWEST_POOLED]]
        return cls(sets, torch.zeros(len(sets))) if len(sets) else None

    def marginals(self, chances: Tensor) -> Tensor:
        """Each label's probabilities with the boosts, (..., T, C)."""
        shares, sure = self._shares(chances), self._sure(chances)
        return shares[..., :1, None] * chances + torch.tensordot(shares[..., 1:], sure, dims=1)

    def pick(self, chances: Tensor, coins: Tensor) -> Tensor:
        """By `coins` (...) in (−1, 1), each draw stays as it is, or becomes sure of a known set."""
        picked = draw_labels(self._shares(chances), coins)
        return chances.where(picked[..., None, None] == 0, self._sure(chances)[picked - 1])

    def likeliest(self, chances: Tensor) -> Tensor:
        """The likeliest set (B, T) of K draws (B, K, T, C): a known one, or the network's own."""
        own = best_labels(chances, "subset")
        places = own[:, None, :, None].expand(*chances.shape[:-1], 1)
        known, plain = self._probabilities(chances), self._shares(chances)[..., :1]
        found = [chances.gather(-1, places).prod(-2), known * (1 + self.boosts)]
        best = (plain * torch.cat(found, dim=-1)).sum(1).argmax(-1)
        return own.where(best[:, None] == 0, self.codes[best - 1])

    def fit(self, chances: Tensor, truth: Tensor, weights: Tensor) -> None:
        """Sets the boosts from K draws (N, K, T, C) for held-out rows of `truth` (N, T).

        A set's factor is how often it is seen, over how often it is drawn. All other sets share
        one. Rows whose set is unique count for those too, since they tell how often a new set
        comes (Good and Turing's estimate). Iterating this to an exact fit does worse on new rows.
        """
        known, seen = self._probabilities(chances).mean(1), (truth[:, None] == self.codes).all(-1)
        repeated = (seen & (seen.sum(0) > 1)).any(1, keepdim=True)
        both = [~repeated, seen], [(1 - known.sum(1, keepdim=True)).clamp(min=0), known]
        wanted, drawn = (weights.to(known) @ torch.cat(x, dim=1).to(known) + _PRIOR for x in both)
        factors = wanted / drawn
        self.boosts.copy_((factors[1:] / factors[0].clamp(max=1) - 1).clamp(min=0))

    def _shares(self, chances: Tensor) -> Tensor:
        """The boosted distribution is a mixture of the labels as they are, and each known set."""
        shares = functional.pad(self._probabilities(chances) * self.boosts, (1, 0), value=1)
        return shares / shares.sum(-1, keepdim=True)

    def _probabilities(self, chances: Tensor) -> Tensor:
        logs = chances.clamp(min=1e-30).log().flatten(-2)
        return (logs @ self._sure(chances).flatten(1).T).exp()

    def _sure(self, chances: Tensor) -> Tensor:
        classes = torch.arange(chances.shape[-1], device=chances.device)
        return (self.codes[..., None] == classes).to(chances)
