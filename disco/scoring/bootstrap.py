"""The block bootstrap. Its resamples depend on the blocks alone, so two models' are paired."""

import math
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

LEVEL = 0.95

_RESAMPLES = 2000
_MOST_BLOCKS = 500
_VIDEO_BLOCKS, _SHORTEST_VIDEO_BLOCK = 10, 200


def consecutive_blocks(count: int, *, video: bool) -> NDArray:
    """Assigns examples to blocks. A video gets few long ones, as its errors last for seconds."""
    most = max(2, min(_VIDEO_BLOCKS, count // _SHORTEST_VIDEO_BLOCK)) if video else _MOST_BLOCKS
    return np.arange(count) * min(most, count) // max(1, count)


def resampled_sums(values: NDArray, blocks: NDArray) -> NDArray:
    """(N, ...) to (1 + R, ...): the sum over the set itself, then over each resample of blocks."""
    ids, block = np.unique(blocks, return_inverse=True)
    totals = np.zeros((len(ids), *values.shape[1:]))
    np.add.at(totals, block, values)
    return np.tensordot(_draws(len(ids)), totals, axes=1)


def value_and_error(resampled: NDArray) -> tuple[float, float | None]:
    """The set's own value, and the standard deviation of its resamples, if it has any."""
    others = resampled[1:][~np.isnan(resampled[1:])]
    return float(resampled[0]), float(others.std(ddof=1)) if others.size > 1 else None


def interval(resampled: NDArray, blocks: NDArray) -> tuple[float, float] | None:
    """Student's, around the set's own value. Percentiles would be too narrow with few blocks."""
    from scipy.special import stdtrit  # Slow to load, and only tables need it.

    value, error = value_and_error(resampled)
    if error is None:
        return None
    count = len(np.unique(blocks))
    reach = float(stdtrit(count - 1, (1 + LEVEL) / 2)) * error * math.sqrt(count / (count - 1))
    return value - reach, value + reach


@lru_cache(maxsize=4)
def _draws(count: int) -> NDArray:
    """How often each block is in the set, and in each resample."""
    chances = np.full(count, 1 / count)
    draws = np.random.default_rng(0).multinomial(count, chances, _RESAMPLES * (count > 1))
    return np.vstack([np.ones(count), draws])
