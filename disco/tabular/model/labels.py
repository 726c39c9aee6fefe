"""The discrete outcomes of a table's targets: their coding as outputs, and their common sets.

An outcome is a label's class, or whether a target with a mass at zero is zero.
"""

from collections.abc import Sequence
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.scoring.labels import best_labels, draw_labels
from disco.tabular.model.kinds import TargetKind
from disco.tabular.model.network import FEWEST_POOLED

_RAREST, _SHARPER = 0.003, 1.5
_MOST_SETS = 256
_PRIOR = 1.0
"""Each set counts as seen, and as drawn, this many more times, so a rare one gains little."""


class Outcomes:
    """Codes T outcomes as W outputs: one for a binary outcome, and otherwise one for each class.

    Attributes:
        sizes: Each outcome's number of classes.
        joint: Whether there are several labels, so that their dependence matters most.
    """

    def __init__(self, kinds: Sequence[TargetKind]) -> None:
        self.sizes = sizes = [kind.outcomes for kind in kinds if kind.outcomes]
        self.joint = sum(bool(kind.classes) for kind in kinds) > 1
        outputs = [
            (at, code)
            for at, size in enumerate(sizes)
            for code in (range(size) if size > 2 else [1])
        ]
        self._outcome, self._code = torch.tensor(outputs, dtype=torch.int64).reshape(-1, 2).T
        self._is_binary = torch.tensor(sizes)[self._outcome] <= 2
        # Each class's output. Two extra ones stand for a logit of 0, and for an impossible class.
        self._places = torch.full((len(sizes), max([2, *sizes])), len(outputs) + 1)
        self._places[:, 0] = len(outputs)
        self._places[self._outcome, self._code] = torch.arange(len(outputs))
        self._places[torch.tensor(sizes) == 1, 1] = len(outputs) + 1

    def indicators(self, codes: Tensor) -> Tensor:
        """Turns classes (N, T) into zeros and ones (N, W), for the base models to learn."""
        return (codes[:, self._outcome] == self._code).double()

    def logits(self, shares: Tensor, least: float = _RAREST) -> Tensor:
        """Turns predictions of the indicators, which may stray beyond 0 and 1, into logits."""
        shares = shares.clamp(least, 1 - least)
        return shares.logit().where(self._is_binary.to(shares.device), shares.log())

    def base_logits(self, shares: Tensor) -> Tensor:
        """The logits that the network adds to. They start sharper where noise will flatten them."""
        return self.logits(shares) * (_SHARPER if self.joint else 1)

    def shares(self, probs: Tensor) -> Tensor:
        """Picks each indicator's probability, (..., T, C) to (..., W)."""
        return probs[..., self._outcome, self._code]

    def log_probs(self, logits: Tensor) -> Tensor:
        """Turns logits (..., W) into each class's log-probability, (..., T, C)."""
        if max(self.sizes) == min(self.sizes) == 2:  # Far quicker than a softmax over two.
            return functional.logsigmoid(torch.stack([-logits, logits], dim=-1))
        padded = functional.pad(functional.pad(logits, (0, 1)), (0, 1), value=-1e4)
        return padded[..., self._places.to(logits.device)].log_softmax(-1)


class LabelSets(nn.Module):
    """Boosts the sets of labels that occur more often than a network draws them.

    Real tables repeat a few of all possible sets, and small ones overfit before a network has
    learnt which. So in each draw of the noise, a stored set's probability is multiplied by one plus
    its boost. The methods take each draw's probabilities (..., T, C) of T independent labels.
    """

    def __init__(self, codes: Tensor, boosts: Tensor) -> None:
        super().__init__()
        self.codes, self.boosts = nn.Buffer(codes), nn.Buffer(boosts)

    @classmethod
    def commonest(cls, codes: Tensor) -> Self | None:
        """Finds the sets that several of the rows (N, T) share, if any. None has a boost yet."""
        sets, counts = codes.unique(dim=0, return_counts=True)
        common = counts.argsort(descending=True, stable=True)[:_MOST_SETS]
        sets = sets[common[counts[common] >= FEWEST_POOLED]]
        return cls(sets, torch.zeros(len(sets))) if len(sets) else None

    def marginals(self, probs: Tensor) -> Tensor:
        """Returns each label's probabilities with the boosts, (..., T, C)."""
        mixture, one_hot = self._mixture(probs), self._one_hot(probs)
        return mixture[..., :1, None] * probs + torch.tensordot(mixture[..., 1:], one_hot, dims=1)

    def pick(self, probs: Tensor, noise: Tensor) -> Tensor:
        """Leaves each draw as it is or makes it sure of a stored set, by `noise` in (−1, 1)."""
        picked = draw_labels(self._mixture(probs), noise)
        return probs.where(picked[..., None, None] == 0, self._one_hot(probs)[picked - 1])

    def likeliest(self, probs: Tensor) -> Tensor:
        """Finds the likeliest set (B, T) of K draws (B, K, T, C): stored, or the network's own."""
        own = best_labels(probs, "subset")
        places = own[:, None, :, None].expand(*probs.shape[:-1], 1)
        stored, plain = self._set_probs(probs), self._mixture(probs)[..., :1]
        found = [probs.gather(-1, places).prod(-2), stored * (1 + self.boosts)]
        best = (plain * torch.cat(found, dim=-1)).sum(1).argmax(-1)
        return own.where(best[:, None] == 0, self.codes[best - 1])

    def fit(self, probs: Tensor, truth: Tensor, weights: Tensor) -> None:
        """Sets the boosts from K draws (N, K, T, C) for held-out rows of `truth` (N, T).

        A set's factor is how often it is seen, over how often it is drawn. All other sets share
        one. Rows whose set is unique count for those too, since they tell how often a new set
        comes (Good and Turing's estimate). Iterating this to an exact fit does worse on new rows.
        """
        drawn, seen = self._set_probs(probs).mean(1), (truth[:, None] == self.codes).all(-1)
        repeated = (seen & (seen.sum(0) > 1)).any(1, keepdim=True)
        seen = torch.cat([~repeated, seen], dim=1).to(drawn)
        drawn = torch.cat([(1 - drawn.sum(1, keepdim=True)).clamp(min=0), drawn], dim=1)
        factors = (weights.to(drawn) @ seen + _PRIOR) / (weights.to(drawn) @ drawn + _PRIOR)
        self.boosts.copy_((factors[1:] / factors[0].clamp(max=1) - 1).clamp(min=0))

    def _mixture(self, probs: Tensor) -> Tensor:
        """The boosted distribution's weights: of the labels as they are, then of each set."""
        weights = functional.pad(self._set_probs(probs) * self.boosts, (1, 0), value=1)
        return weights / weights.sum(-1, keepdim=True)

    def _set_probs(self, probs: Tensor) -> Tensor:
        logs = probs.clamp(min=1e-30).log().flatten(-2)
        return (logs @ self._one_hot(probs).flatten(1).T).exp()

    def _one_hot(self, probs: Tensor) -> Tensor:
        classes = torch.arange(probs.shape[-1], device=probs.device)
        return (self.codes[..., None] == classes).to(probs)
