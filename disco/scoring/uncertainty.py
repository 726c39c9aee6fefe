"""Error bars."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disco.errors import InputError

WEIGHT = "weight_"
"""Before a metric's name, it names the column of that metric's weights."""


def mean_and_sem(values: ArrayLike, weights: ArrayLike | None = None) -> tuple[float, float | None]:
    """The mean of per-example values and its standard error, which a single value lacks.

    The standard error takes the values as independent, so it is too small for frames of a video.
    With weights, such as each word's number of letters, it is that of a ratio estimator.

    Example:
        >>> mean_and_sem([1.0, 3.0])
        (2.0, 1.0)
    """
    values = np.asarray(values, dtype=np.float64)
    if values.size == 0:
        raise InputError("the mean of no values is undefined")
    mean = float(np.average(values, weights=None if weights is None else np.asarray(weights)))
    if weights is not None:
        values = (values - mean) * np.asarray(weights) / np.mean(np.asarray(weights, dtype=float))
    return mean, float(values.std(ddof=1) / np.sqrt(values.size)) if values.size > 1 else None


def summarise(columns: Mapping[str, NDArray]) -> dict[str, tuple[float, float | None]]:
    """`mean_and_sem` of each column that is a metric: one with a single axis."""
    return {
        name: mean_and_sem(values, columns.get(WEIGHT + name))
        for name, values in columns.items()
        if values.ndim == 1 and not name.startswith(WEIGHT)
    }
