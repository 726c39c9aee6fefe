"""Intersection over union, which belongs to a whole set of images rather than to each."""

import numpy as np
from numpy.typing import NDArray

_RESAMPLES = 2000


def class_ious(confusion: NDArray, blocks: NDArray | None = None) -> NDArray:
    """Each class's IoU in per cent, (1 + R, L): of the set itself, then of R bootstrap resamples.

    A class that is neither present nor predicted has NaN. The resamples depend on `blocks` alone,
    so those of two models are paired.

    Args:
        confusion: (N, L, L), for each image.
        blocks: (N,). Images of one block, such as neighbouring frames, are drawn together.
    """
    both = confusion.diagonal(axis1=1, axis2=2)
    either = confusion.sum(1) + confusion.sum(2) - both
    ids, block = np.unique(np.arange(len(both)) if blocks is None else blocks, return_inverse=True)
    totals = np.zeros((len(ids), 2, both.shape[1]))
    np.add.at(totals, block, np.stack([both, either], axis=1))
    chances = np.full(len(ids), 1 / len(ids))
    draws = np.random.default_rng(0).multinomial(len(ids), chances, _RESAMPLES * (len(ids) > 1))
    with np.errstate(invalid="ignore"):
        return 100 * np.divide(*np.vstack([np.ones(len(ids)), draws]) @ totals.swapaxes(0, 1))


def mean_ious(confusion: NDArray, blocks: NDArray | None = None) -> NDArray:
    """(1 + R,): the mean of `class_ious` over the classes that have one."""
    return np.ma.masked_invalid(class_ious(confusion, blocks)).mean(1).filled(np.nan)


def value_and_error(resampled: NDArray) -> tuple[float, float | None]:
    """The set's own value, and the standard deviation of its resamples, if it has any."""
    others = resampled[1:][~np.isnan(resampled[1:])]
    return float(resampled[0]), float(others.std(ddof=1)) if others.size > 1 else None
