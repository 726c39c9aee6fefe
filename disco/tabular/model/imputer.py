"""Fills in missing or unknown inputs, in columns that had hardly any gaps in training."""

from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor, nn

from disco.tabular.model.network import Scaling, pooled
from disco.training.batches import Batch

_KEPT, _DRAWN, _FAMILIAR = 512, 32, 10
_MOST_ROWS = 5000
_BLUR = 10
"""Independent noise counts as so many further rows."""


class Imputer(nn.Module):
    """Holds made-up rows like the training rows, in the order of their likely first target.

    A network knows nothing of a gap that it has hardly seen. Each sample instead takes the value
    from a made-up row that is like the new one in its other inputs, so the samples spread as far
    as the unknown input could move them.

    Attributes:
        unfamiliar: For each number and then each category, whether its gaps are filled.
    """

    def __init__(self, numbers: Tensor, categories: Tensor, unfamiliar: Tensor) -> None:
        super().__init__()
        self.numbers, self.categories = nn.Buffer(numbers), nn.Buffer(categories)
        self.unfamiliar = nn.Buffer(unfamiliar)

    @classmethod
    def from_rows(cls, data: Batch, seed: int) -> Self:
        """Makes up rows from a Gaussian copula of `data`, which is shuffled.

        They have the columns' distributions and rank correlations, and nothing else of the table.
        """
        some = {name: values[:_MOST_ROWS].cpu() for name, values in data.items()}
        target, rng = some["target"][:, 0].numpy(), np.random.default_rng(seed)
        labels = [_by_mean(codes, target) for codes in some["categories"].T.numpy()]
        places = [
            order.argsort()[codes]
            for order, codes in zip(labels, some["categories"].T.numpy(), strict=True)
        ]
        columns = np.column_stack([target, some["numbers"], *places])
        ranks = stats.rankdata(columns, axis=0, nan_policy="omit")
        scores = np.nan_to_num(stats.norm.ppf(ranks / (np.isfinite(ranks).sum(0) + 1)))
        scores = (scores - scores.mean(0)) / scores.std(0).clip(min=1e-9)
        # Without noise of their own, those of a small and wide table would span just its rows.
        drawn = rng.normal(size=(_KEPT, len(scores))) @ scores
        drawn += np.sqrt(_BLUR) * rng.normal(size=drawn.shape)
        levels = (drawn[drawn[:, 0].argsort(), 1:].argsort(0).argsort(0).T + 0.5) / _KEPT
        numbers = some["numbers"].new_full((_KEPT, some["numbers"].shape[1]), torch.nan)
        for at, column in enumerate(some["numbers"].T):
            if len(known := column[~column.isnan()]):
                numbers[:, at] = pooled(known.sort().values)[(levels[at] * len(known)).astype(int)]
        categories = some["categories"].new_zeros(_KEPT, len(labels))
        for at, own in enumerate(levels[numbers.shape[1] :]):
            ordered = labels[at][np.sort(places[at])]
            categories[:, at] = torch.from_numpy(ordered[(own * len(ordered)).astype(int)])
        return cls(numbers, categories, _gaps(data).sum(0) < min(_FAMILIAR, len(target) / 4))

    def fill(
        self, batch: Batch, which: Tensor, draws: Tensor, scaling: Scaling
    ) -> tuple[Batch, Tensor]:
        """Appends filled copies of rows with gaps, and points their `which` (B, K) at them."""
        gaps = _gaps(batch) & self.unfamiliar
        rows = gaps.any(1).nonzero()[:, 0]
        if not len(rows):
            return batch, which
        own = {name: batch[name][rows] for name in ("numbers", "categories")}
        neighbours, filled = self._neighbours(own, scaling), {}
        sizes = [values.shape[1] for values in own.values()]
        for name, empty in zip(own, gaps[rows, None].split(sizes, dim=-1), strict=True):
            copies = self.get_buffer(name)[neighbours].where(empty, own[name][:, None])
            filled[name] = torch.cat([batch[name], copies.flatten(0, 1)])
        firsts = len(draws) + _DRAWN * torch.arange(len(rows), device=draws.device)
        chosen = ((draws[rows] + 1) * (_DRAWN / 2)).long().clamp(max=_DRAWN - 1)
        return filled, which.index_put((rows,), firsts[:, None] + chosen)

    def _neighbours(self, batch: Batch, scaling: Scaling) -> Tensor:
        """Picks made-up rows for each row, spread evenly over the nearest quarter."""
        ours, theirs = scaling.rank(batch["numbers"]), scaling.rank(self.numbers)
        known, theirs = (~ours.isnan()).double(), theirs.nan_to_num(0.5)
        apart = 6 * (known @ theirs.square().T - 2 * ours.nan_to_num(0) @ theirs.T)
        for codes, others in zip(batch["categories"].T, self.categories.T, strict=True):
            apart += (codes[:, None] != others) & (codes[:, None] > 0)
        # Those that tie with the last are as near.
        last = apart.kthvalue(max(1, len(theirs) // 4), keepdim=True).values
        counts = (apart <= last + 1e-9).cumsum(1)
        levels = (torch.arange(_DRAWN, device=counts.device) + 0.5) / _DRAWN
        return torch.searchsorted(counts, (levels * counts[:, -1:]).ceil().long())


def _by_mean(codes: NDArray, target: NDArray) -> NDArray:
    """Returns a column's codes in the order of their mean target, which gives labels a rank."""
    return (np.bincount(codes, target) / np.bincount(codes).clip(min=1)).argsort(kind="stable")


def _gaps(batch: Batch) -> Tensor:
    return torch.cat([batch["numbers"].isnan(), batch["categories"] == 0], dim=1)
