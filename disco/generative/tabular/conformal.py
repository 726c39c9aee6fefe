"""Split conformal intervals, which reach their level however wrong the model is.

A calibration row's score says how far its truth lies from the median, in units of the model's own
interval on that side. If a new row is exchangeable with n such rows, then its score is at most the
⌈(n + 1) · level⌉-th smallest of theirs, with a probability of at least `level`.
"""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.generative.tabular.supports import Support

LEVELS = (0.05, 0.5, 0.95)
"""Those of the `quantiles` (N, 3, D) that the functions here take."""

_UNBOUNDED = (
    "An interval is infinite, since too many calibration rows have values that the target's kind "
    "rules out. Fit again with a wider kind, such as real, in target_kinds or --kind."
)


def conformal_scores(quantiles: NDArray, truth: NDArray, supports: Sequence[Support]) -> NDArray:
    """(N, D). A value that its kind rules out scores infinity, so intervals can keep to it."""
    median, below, above = _sides(quantiles, supports)
    allowed = np.column_stack([kind.allows(y) for kind, y in zip(supports, truth.T, strict=True)])
    return np.where(allowed, np.maximum((median - truth) / below, (truth - median) / above), np.inf)


def conformal_interval(
    quantiles: NDArray, scores: NDArray, supports: Sequence[Support], level: float, *, joint: bool
) -> NDArray:
    """The ends (N, 2, D). With `joint`, the level is for all targets lying inside at once."""
    rank = math.ceil(round((len(scores) + 1) * level, 9))
    if rank > len(scores):
        raise InputError(
            f"a conformal interval at the level {level} needs "
            f"{math.ceil(round(level / (1 - level), 9)):,} calibration rows, "
            f"and the model has {len(scores):,}"
        )
    if joint:
        scores = np.broadcast_to(scores.max(1, keepdims=True), scores.shape)
    # Rounding must not put a value that ties with the limit outside.
    limits = np.sort(scores, axis=0)[rank - 1] * (1 + 1e-9)
    median, below, above = _sides(quantiles, supports)
    low, high = median - limits * below, median + limits * above
    if np.isinf(limits).any():
        warnings.warn(_UNBOUNDED, stacklevel=4)
    for at in np.flatnonzero(np.isfinite(limits)).tolist():
        kind = supports[at]
        low[:, at], high[:, at] = low[:, at].clip(min=kind.low), high[:, at].clip(max=kind.high)
        if step := kind.step:
            low[:, at] = np.ceil(low[:, at] / step) * step
            high[:, at] = np.floor(high[:, at] / step) * step
    return np.stack([low, high], axis=1) + 0.0  # Never −0.


def _sides(quantiles: NDArray, supports: Sequence[Support]) -> tuple[NDArray, NDArray, NDArray]:
    """The median, and the interval's reach to either side of it, which is never quite zero."""
    low, median, high = quantiles.swapaxes(0, 1)
    least = 0.01 * (high - low) + 0.001 * np.array([kind.knee for kind in supports])
    return median, median - low + least, high - median + least
