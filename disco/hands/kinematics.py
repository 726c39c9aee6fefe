"""Random poses of an articulated hand, as NYU's 36 joints.

In the hand's own frame the palm is the origin, x points to the thumb's side, y to the fingers, and
z out of the back of the hand. Lengths are in millimetres, close to those of NYU's first subject.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.spatial.transform import Rotation

from disco.hands.camera import uvd_to_xyz

_PALM = np.array(
    [[-14, -80, -3], [21, -78, -3], [0, 0, 0], [-23, -11, -12], [1, -28, 0], [4, -85, 1]]
)
_KNUCKLES = np.array([[-44, 12, -13], [-22, 30, -5], [4, 30, -3], [27, 22, -2], [15, -54, -26]])
_SEGMENTS = np.array(  # From the knuckle out. Each of the first two bones has a joint half-way.
    [
        [21, 11, 13, 18, 13],
        [20, 19, 13, 21, 17],
        [25, 28, 15, 23, 19],
        [30, 25, 17, 20, 14],
        [33, 28, 21, 28, 25],
    ]
)
_BONE_OF_SEGMENT = [0, 0, 1, 1, 2]
_RESTING_SPREAD = np.radians([-18, -10, -3, 3, 48])
_FULL_CURL = np.radians([[80, 95, 60]] * 4 + [[30, 50, 65]])
_THUMB_TWIST = np.radians(55)


def sample_pose(rng: np.random.Generator) -> NDArray[np.float64]:
    """One hand in front of the camera: (36, 3) in camera coordinates."""
    # Fingers tend to be either open or closed, and to close together.
    grasp = rng.beta(0.6, 0.9)
    curl = np.where(rng.random(5) < 0.5, grasp, rng.beta(0.5, 0.8, size=5))
    bends = _FULL_CURL * np.clip(curl[:, None] + rng.normal(0, 0.12, (5, 3)), -0.1, 1.05)
    spread = _RESTING_SPREAD * rng.uniform(0.6, 1.4) + rng.normal(0, np.radians(4), 5)

    angles = np.cumsum(bends, axis=1)[:, _BONE_OF_SEGMENT]
    straight = np.stack([np.sin(spread), np.cos(spread), np.zeros(5)], axis=-1)
    inward = np.tile([0.0, 0.0, -1.0], (5, 1))
    inward[4] = Rotation.from_rotvec(_THUMB_TWIST * straight[4]).apply(inward[4])
    directions = (
        np.cos(angles)[..., None] * straight[:, None] + np.sin(angles)[..., None] * inward[:, None]
    )
    steps = np.concatenate([_KNUCKLES[:, None], _SEGMENTS[..., None] * directions], axis=1)
    joints = np.concatenate([np.cumsum(steps, axis=1)[:, ::-1].reshape(-1, 3), _PALM])

    turn = Rotation.from_euler("yxz", rng.normal([0, -15, 0], [40, 25, 30]), degrees=True)
    palm = uvd_to_xyz(rng.uniform([180, 160, 650], [460, 320, 1050]))
    return turn.apply(joints * rng.uniform(0.83, 1.05)) + palm
