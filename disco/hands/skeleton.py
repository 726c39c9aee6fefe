"""NYU's hand skeleton, and a way to infer one from labelled poses.

NYU labels 36 joints: six for each finger, tip first, in the order of `FINGERS`; then six on the
palm. Fourteen of them are scored.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from disco.skeleton import Skeleton

FINGERS = ("pinky", "ring", "middle", "index", "thumb")
NUM_LABELLED = 36
WRIST_PINKY_SIDE, WRIST_THUMB_SIDE, PALM, WRIST = 30, 31, 32, 35

SCORED = {
    "pinky tip": 0,
    "pinky mid": 3,
    "ring tip": 6,
    "ring mid": 9,
    "middle tip": 12,
    "middle mid": 15,
    "index tip": 18,
    "index mid": 21,
    "thumb tip": 24,
    "thumb mid": 25,
    "thumb root": 27,
    "palm left": 30,
    "palm right": 31,
    "palm": 32,
}
SCORED_JOINTS = list(SCORED.values())

POSE_SCALE = 0.2
"""About the standard deviation of a joint's coordinates in its cube, which runs from −1 to 1."""


def skeleton_from_chains(names: Sequence[str], chains: Sequence[Sequence[int]]) -> Skeleton:
    """Returns the skeleton whose bones join the neighbours in each chain of joints."""
    return Skeleton(list(names), [list(bone) for chain in chains for bone in pairwise(chain)])


NYU_SKELETON = skeleton_from_chains(
    list(SCORED), [(0, 1, 13), (2, 3, 13), (4, 5, 13), (6, 7, 13), (8, 9, 10, 13), (11, 13, 12)]
)


def infer_skeleton(poses: NDArray, names: Sequence[str] | None = None) -> Skeleton:
    """Finds the bones of poses (N, J, 3): the tree of joints that always stay close together."""
    from scipy.sparse.csgraph import minimum_spanning_tree

    subset = poses[:: max(1, len(poses) // 500)]
    distances = np.linalg.norm(subset[:, :, None] - subset[:, None], axis=-1)
    # Two fingers may lie closer than a bone is long, but their distance varies.
    tree = minimum_spanning_tree(distances.mean(0) + 5 * distances.std(0))
    names = names or numbered_joints(poses.shape[1])
    return Skeleton(list(names), np.transpose(tree.nonzero()).tolist() or [[0, 0]])


def numbered_joints(count: int) -> list[str]:
    return [f"joint {number + 1}" for number in range(count)]
