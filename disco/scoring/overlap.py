"""Intersection over union, which belongs to a whole set of images rather than to each."""

import numpy as np
from numpy.typing import NDArray

from disco.scoring.bootstrap import resampled_sums


def class_ious(confusion: NDArray, blocks: NDArray | None = None) -> NDArray:
    """Each class's IoU in per cent, (1 + R, L): of the set itself, then of R bootstrap resamples.

    A class that is neither present nor predicted has NaN.

    Args:
        confusion: (N, L, L), for each image.
        blocks: (N,). Images of one block, such as neighbouring frames, are drawn together.
    """
    both = confusion.diagonal(axis1=1, axis2=2)
    either = confusion.sum(1) + confusion.sum(2) - both
    blocks = np.arange(len(both)) if blocks is None else blocks
    with np.errstate(invalid="ignore"):
        return 100 * resampled_sums(both, blocks) / resampled_sums(either, blocks)


def mean_ious(confusion: NDArray, blocks: NDArray | None = None) -> NDArray:
    """(1 + R,): the mean of `class_ious` over the classes that have one."""
    return np.ma.masked_invalid(class_ious(confusion, blocks)).mean(1).filled(np.nan)
