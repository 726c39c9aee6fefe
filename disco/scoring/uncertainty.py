"""Error bars."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disco.errors import InputError
from disco.scoring.bootstrap import resampled_sums, value_and_error
from disco.scoring.overlap import mean_ious

WEIGHT = "weight_"
"""Before a metric's name, it names the column of that metric's weights."""
BLOCK = "block"
"""The column that says which examples depend on each other, such as neighbouring frames."""
CONFUSION = "confusion"
"""The column of confusion matrices, from which the metric `mean_iou` comes."""


def mean_and_sem(values: ArrayLike, weights: ArrayLike | None = None) -> tuple[float, float | None]:
    """The mean of per-example values and its standard error, which a single value lacks.

    The standard error takes the values as independent, so it is too small for frames of a video.
    With weights, such as each word's number of letters, it is that of a ratio estimator.

    Examples:
        >>> mean_and_sem([1.0, 3.0])
        (2.0, 1.0)
    """
    values = np.asarray(values, dtype=np.float64)
    if values.size == 0:
        raise InputError("the mean of no values is undefined")
    if weights is not None and not np.any(weights):
        return np.nan, None
    mean = float(np.average(values, weights=None if weights is None else np.asarray(weights)))
    if weights is not None:
        values = (values - mean) * np.asarray(weights) / np.mean(np.asarray(weights, dtype=float))
    return mean, float(values.std(ddof=1) / np.sqrt(values.size)) if values.size > 1 else None


def summarise(columns: Mapping[str, NDArray]) -> dict[str, tuple[float, float | None]]:
    """The mean and standard error of each column with a single axis, and of any `mean_iou`."""
    blocks = columns.get(BLOCK)
    found = {
        name: mean_and_sem(*_by_block(columns[name], columns.get(WEIGHT + name), blocks))
        for name in _metrics(columns)
    }
    if CONFUSION in columns:
        found["mean_iou"] = value_and_error(mean_ious(columns[CONFUSION], blocks))
    return found


def resample(columns: Mapping[str, NDArray], blocks: NDArray) -> dict[str, NDArray]:
    """The same metrics as (1 + R,): of the set itself, then of R resamples of its blocks."""
    names = _metrics(columns)
    parts = np.ones((len(blocks), 2, len(names)))
    for at, name in enumerate(names):
        parts[:, 0, at] = columns[name]
        parts[:, :, at] *= columns.get(WEIGHT + name, np.ones(1))[:, None]
    with np.errstate(invalid="ignore"):
        totals, weights = resampled_sums(parts, blocks).transpose(1, 2, 0)
        found = dict(zip(names, totals / weights, strict=True))
    if CONFUSION in columns:
        found["mean_iou"] = mean_ious(columns[CONFUSION], blocks)
    return found


def _metrics(columns: Mapping[str, NDArray]) -> list[str]:
    scalars = (name for name, values in columns.items() if values.ndim == 1)
    return [name for name in scalars if name != BLOCK and not name.startswith(WEIGHT)]


def _by_block(
    values: NDArray, weights: NDArray | None, blocks: NDArray | None
) -> tuple[NDArray, NDArray | None]:
    """Each block's mean and weight."""
    if blocks is None:
        return values, weights
    weights = np.ones(len(values)) if weights is None else weights
    block = np.unique(blocks, return_inverse=True)[1]
    totals = np.bincount(block, weights)
    return np.bincount(block, weights * values) / np.where(totals, totals, 1), totals
