"""Decides whether mirroring a picture, with left and right swapped, keeps its labels right."""

import numpy as np
from numpy.typing import NDArray

from disco.skeleton import Skeleton

_MAX_POSES, _MIN_POSES = 2000, 4
_TOLERANCE = 0.03
"""An offset below this share of the distance between left and right counts as none."""
_MAX_IMBALANCE = 0.5
"""The imbalance of a point that lies to one side in three poses of four."""
_SIGNIFICANT_Z = 3.5


def why_not_mirror(skeleton: Skeleton, poses: NDArray) -> str:
    """Returns why mirroring would give wrong labels, or an empty string if it is safe.

    The names pair left with right. The poses (N, J, 2), with NaN for no label, must then show that
    every other point lies on the midline: it may stray, but to neither side more than the other.
    """
    if not skeleton.mirrored:
        return "the keypoints' names do not pair left with right"
    counterparts, names = np.array(skeleton.mirrored), skeleton.names
    unpaired = counterparts == np.arange(len(names))
    positions = _lateral_positions(poses[:: max(1, len(poses) // _MAX_POSES)], skeleton)
    for point in np.flatnonzero(unpaired).tolist():
        counts, imbalances = _imbalances(positions, point)
        known = counts >= _MIN_POSES
        if not known[~unpaired].any() or (imbalances[known] > _MAX_IMBALANCE).any():
            # It may only differ from another point without a counterpart, which is then at fault.
            off = known & (imbalances > _MAX_IMBALANCE)
            if off.any() and not off[~unpaired].any():
                point = int(off.argmax())
            return (
                f"{names[point]} has no counterpart, and the labels do not show it on the midline"
            )
    # A pair may be wrong, as when both eyes' points are numbered from left to right. Its names
    # speak for it, though, so only a significant imbalance counts.
    for point in np.flatnonzero(~unpaired).tolist():
        counts, imbalances = _imbalances(positions, point)
        if ((imbalances > _MAX_IMBALANCE) & (imbalances * counts**0.5 > _SIGNIFICANT_Z)).any():
            return "the labels show that some left and right points are no mirror images"
    return ""


def _lateral_positions(poses: NDArray, skeleton: Skeleton) -> NDArray:
    """Projects the midpoint of each point and its counterpart on the axis from left to right.

    Returns (N, J), in units of the pairs' mean width. It is NaN where a label is missing.
    """
    opposite = poses[:, skeleton.mirrored]
    spans = (poses - opposite)[:, np.array(skeleton.sides) > 0]
    with np.errstate(invalid="ignore", divide="ignore"):
        axis = np.nansum(spans, 1) / np.isfinite(spans).sum(1)
        return ((poses + opposite) / 2 * axis[:, None]).sum(-1) / (axis**2).sum(-1, keepdims=True)


def _imbalances(positions: NDArray, point: int) -> tuple[NDArray, NDArray]:
    """Compares a point with every point, and returns two arrays (J,).

    They are the number of poses that label both, and the share by which one side prevails in those.
    """
    offsets = positions - positions[:, [point]]
    counts = np.isfinite(offsets).sum(0)
    excess = (offsets > _TOLERANCE).sum(0) - (offsets < -_TOLERANCE).sum(0)
    return counts, abs(excess) / counts.clip(1)
