"""Whether samples are spread as widely as their errors call for."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from disco.errors import InputError
from disco.scoring.blocks import check_target
from disco.scoring.losses import at_least_float32


def coverage(samples: Tensor, target: Tensor, level: float | Sequence[float]) -> Tensor:
    """The share of each target's D values that lie in their samples' central interval.

    The k-th of K sorted samples stands for the quantile k / (K + 1), so that a calibrated model
    covers `level` at any K. The widest interval is that of all samples, (K − 1) / (K + 1).

    Args:
        samples: The model's samples, with shape (..., K, D).
        target: The true output, with shape (..., D).
        level: The interval's nominal probability, in (0, 1), or several.

    Returns:
        The shares, with shape (...), or (..., L) for L levels.

    Example:
        >>> coverage(torch.arange(7.0)[:, None].expand(7, 2), torch.tensor([3.0, 5.5]), 0.5)
        tensor(0.5000)
    """
    samples, target = check_target(samples, target)
    ordered = at_least_float32(samples).sort(-2).values
    if isinstance(level, Sequence):
        return torch.stack([_coverage(ordered, target, each) for each in level], dim=-1)
    return _coverage(ordered, target, level)


def _coverage(ordered: Tensor, target: Tensor, level: float) -> Tensor:
    if not 0 < level < 1:
        raise InputError(f"level must be in (0, 1), not {level}")
    count = ordered.shape[-2]
    position = max(0.0, (1 - level) / 2 * (count + 1) - 1)
    outer, inner, weight = math.floor(position), math.ceil(position), position % 1
    low = ordered[..., outer, :].lerp(ordered[..., inner, :], weight)
    high = ordered[..., -1 - outer, :].lerp(ordered[..., -1 - inner, :], weight)
    return ((low <= target) & (target <= high)).to(ordered.dtype).mean(-1)


def rank_histogram(samples: Tensor, target: Tensor) -> Tensor:
    """The share of each target's D values that have 0, 1, …, K samples below them: (..., K + 1).

    For a calibrated model its mean over examples is flat. Samples that equal the target spread its
    share evenly over the ranks that it could have.

    Example:
        >>> rank_histogram(torch.tensor([[0.0], [1.0], [2.0]]), torch.tensor([2.0]))
        tensor([0.0000, 0.0000, 0.5000, 0.5000])
    """
    samples, target = check_target(samples, target)
    first, last = (
        (samples < target[..., None, :]).sum(-2),
        (samples <= target[..., None, :]).sum(-2),
    )
    share = 1 / ((last - first + 1).double() * target.shape[-1])
    steps = share.new_zeros(*target.shape[:-1], samples.shape[-2] + 2)
    steps.scatter_add_(-1, first, share).scatter_add_(-1, last + 1, -share)
    return steps.cumsum(-1)[..., :-1].clamp(min=0).float()
