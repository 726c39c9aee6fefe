"""Error bars."""

import numpy as np
from numpy.typing import ArrayLike

from disco.errors import InputError


def mean_and_sem(values: ArrayLike) -> tuple[float, float | None]:
    """The mean of per-example values and its standard error, which a single value lacks.

    The standard error takes the values as independent, so it is too small for frames of a video.

    Example:
        >>> mean_and_sem([1.0, 3.0])
        (2.0, 1.0)
    """
    values = np.asarray(values, dtype=np.float64)
    if values.size == 0:
        raise InputError("the mean of no values is undefined")
    sem = float(values.std(ddof=1) / np.sqrt(values.size)) if values.size > 1 else None
    return float(values.mean()), sem
