"""Scales for a table's numbers that outliers do not upset."""

import torch
from torch import Tensor, nn

FEWEST_POOLED = 3
"""Each value of an input that a model stores is the mean of at least so many rows."""

_KNOTS = 64


class Scaling(nn.Module):
    """Gives numbers (N, P) their standard scores and their ranks among the training values."""

    mean: Tensor
    gain: Tensor
    knots: Tensor
    ranks: Tensor

    def __init__(self, count: int) -> None:
        nn.Module.__init__(self)
        shapes = {"mean": (), "gain": (), "knots": (_KNOTS,), "ranks": (_KNOTS,)}
        for name, shape in shapes.items():  # Single precision would lose a timestamp's digits.
            self.register_buffer(name, torch.zeros(count, *shape, dtype=torch.float64))

    def scale_to(self, numbers: Tensor) -> None:
        for at, column in enumerate(numbers.T):
            if not len(ordered := column[~column.isnan()].double().sort().values):
                continue
            spread = deviation(ordered)
            self.mean[at], self.gain[at] = ordered.mean(), 1 / spread if spread else 0
            ordered = pooled(ordered)
            knots = ordered[torch.arange(_KNOTS) * (len(ordered) - 1) // (_KNOTS - 1)]
            below, up_to = (torch.searchsorted(ordered, knots, right=end) for end in (False, True))
            self.knots[at], self.ranks[at] = knots, (below + up_to) / (2 * len(ordered))

    def score(self, numbers: Tensor) -> Tensor:
        return ((numbers - self.mean) * self.gain).clamp(-1e6, 1e6)

    def rank(self, numbers: Tensor) -> Tensor:
        """In [0, 1], and interpolated so that it never jumps."""
        columns = numbers.T.contiguous()
        above = torch.searchsorted(self.knots, columns).clamp_(1, _KNOTS - 1)
        low, high = self.knots.gather(1, above - 1), self.knots.gather(1, above)
        way = ((columns - low) / (high - low).clamp_(min=1e-300)).clamp_(0, 1)
        return self.ranks.gather(1, above - 1).lerp_(self.ranks.gather(1, above), way).T


def pooled(ordered: Tensor) -> Tensor:
    """Replaces sorted values by the means of a few neighbours, so that none is one row's own."""
    pools = max(1, len(ordered) // FEWEST_POOLED)
    pool = torch.arange(len(ordered)) * pools // len(ordered)
    least = ordered[torch.searchsorted(pool, pool)]  # Equal values then keep their last digit.
    return least + (torch.bincount(pool, ordered - least) / torch.bincount(pool))[pool]


def centre_and_scale(values: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's median, and its deviation with the outer 5% clipped, unless only those vary.

    NaN is passed over.
    """
    found = values.new_zeros(2, values.shape[1])
    for at, column in enumerate(values.T):
        if count := len(ordered := column[~column.isnan()].sort().values):
            inner = ordered.clamp(ordered[count // 40], ordered[-1 - count // 40])
            found[0, at] = ordered[(count - 1) // 2]
            found[1, at] = deviation(inner) or deviation(ordered)
    return found[0], found[1]


def deviation(values: Tensor) -> Tensor:
    """The standard deviation, computed so that it is exactly zero for a constant column."""
    return (values - values[0]).std(0, correction=0)
