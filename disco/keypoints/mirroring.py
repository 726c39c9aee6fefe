"""Whether a mirrored picture, with left and right swapped, still has the right labels."""

import numpy as np
from numpy.typing import NDArray

from disco.skeleton import Skeleton

_MOST_POSES, _FEWEST_POSES = 2000, 4
_TOLERANCE = 0.03
"""An offset below this share of the distance between left and right counts as none."""
_MOST_IMBALANCE = 0.5
"""As when a point lies to one side in three poses of four."""
_BEYOND_CHANCE = 3.5


def why_not_mirror(skeleton: Skeleton, poses: NDArray) -> str:
    """Returns why mirroring would give wrong labels, or an empty string if it is safe.

    The names pair left with right. The poses (N, J, 2), with NaN for no label, must then show that
    every other point lies on the midline: it may stray, but to neither side more than the other.
    """
    if not skeleton.mirrored:
        return "the keypoints' names do not pair left with right"
    counterparts, names = np.array(skeleton.mirrored), skeleton.names
    alone = counterparts == np.arange(len(names))
    places = _places_across(poses[:: max(1, len(poses) // _MOST_POSES)], skeleton)
    for point in np.flatnonzero(alone).tolist():
        counts, imbalances = _imbalances(places, point)
        known = counts >= _FEWEST_POSES
        if not known[~alone].any() or (imbalances[known] > _MOST_IMBALANCE).any():
            # It may only differ from another point without a counterpart, which is then at fault.
            off = known & (imbalances > _MOST_IMBALANCE)
            if off.any() and not off[~alone].any():
                point = int(off.argmax())
            return (
                f"{names[point]} has no counterpart, and the labels do not show it on the midline"
            )
    # Both eyes may be numbered from left to right. But names are evidence, so chance must not win.
    for point in np.flatnonzero(~alone).tolist():
        counts, imbalances = _imbalances(places, point)
        if ((imbalances > _MOST_IMBALANCE) & (imbalances * counts**0.5 > _BEYOND_CHANCE)).any():
            return "the labels show that some left and right points are no mirror images"
    return ""


def _places_across(poses: NDArray, skeleton: Skeleton) -> NDArray:
    """Where the middle of each point and its counterpart lies on the axis from left to right.

    Returns (N, J), in units of the pairs' mean width. It is NaN where a label is missing.
    """
    opposite = poses[:, skeleton.mirrored]
    spans = (poses - opposite)[:, np.array(skeleton.sides) > 0]
    with np.errstate(invalid="ignore", divide="ignore"):
        axis = np.nansum(spans, 1) / np.isfinite(spans).sum(1)
        return ((poses + opposite) / 2 * axis[:, None]).sum(-1) / (axis**2).sum(-1, keepdims=True)


def _imbalances(places: NDArray, point: int) -> tuple[NDArray, NDArray]:
    """Compares a point with each one: in how many poses, and how far one side prevails, up to 1."""
    offsets = places - places[:, [point]]
    counts = np.isfinite(offsets).sum(0)
    excess = (offsets > _TOLERANCE).sum(0) - (offsets < -_TOLERANCE).sum(0)
    return counts, abs(excess) / counts.clip(1)
