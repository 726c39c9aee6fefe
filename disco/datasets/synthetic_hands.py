"""Synthetic hands: random poses of NYU's 36 joints, and their depth frames in NYU's camera.

In the hand's own frame the palm is the origin, x points to the thumb's side, y to the fingers, and
z out of the back of the hand. Lengths are in millimetres, close to those of NYU's first subject.
"""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation

from disco.errors import InputError
from disco.hands import skeleton
from disco.hands.camera import NYU, NYU_FRAME, uvd_to_xyz, xyz_to_uvd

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

BACKGROUND_MM = 2001
"""What NYU's frames hold where nothing is in range. Missing pixels are zero."""

Capsule = tuple[NDArray, NDArray, float]
"""The points within a radius of the segment between two ends."""

_FINGER_RADII = ([7, 7.5, 8, 9, 10], *[[8, 8.5, 9, 10, 11]] * 3, [9.5, 10.5, 12, 15, 18])
_PALM_BONES = (
    (5, skeleton.WRIST_PINKY_SIDE, 16),
    (11, skeleton.WRIST_PINKY_SIDE, 15),
    (17, skeleton.WRIST, 15),
    (23, skeleton.WRIST_THUMB_SIDE, 15),
    (23, 28, 11),
    (5, 11, 12),
    (11, 23, 12),
)
_PALM_LENGTH_MM = 85
_FOREARM_MM = 260
_NEAREST_JOINT_MM = 350
_WIDEST_HOLE = 10
"""Its radius, in pixels."""


def sample_pose(rng: np.random.Generator) -> NDArray[np.float64]:
    """Draws one hand in front of the camera: (36, 3) in camera coordinates."""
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

    rotation = Rotation.from_euler("yxz", rng.normal([0, -15, 0], [40, 25, 30]), degrees=True)
    palm = uvd_to_xyz(rng.uniform([180, 160, 650], [460, 320, 1050]))
    return rotation.apply(joints * rng.uniform(0.83, 1.05)) + palm


def render_depth(joints: NDArray, rng: np.random.Generator) -> NDArray[np.float32]:
    """Renders a noisy frame (H, W), in millimetres, of a hand's 36 joints (x, y, z)."""
    if not (np.isfinite(joints).all() and joints[:, 2].min() >= _NEAREST_JOINT_MM):
        raise InputError(f"to be rendered, joints must be {_NEAREST_JOINT_MM} mm or more away")
    return _add_sensor_noise(cast_rays(_capsules(joints, rng)), rng)


def cast_rays(capsules: list[Capsule]) -> NDArray[np.float32]:
    """Returns the exact depth of the nearest surface at each pixel, or infinity."""
    from disco.datasets.rays import draw_capsule  # Here, so that the rest needs no Numba.

    width, height = NYU_FRAME
    depth = np.full((height, width), np.inf, dtype=np.float32)
    x, y = (np.arange(width) - NYU.cx) / NYU.fx, (NYU.cy - np.arange(height)) / NYU.fy
    starts, ends, radii = (np.array(part, np.float64) for part in zip(*capsules, strict=True))
    parts = starts.tolist(), ends.tolist(), radii.tolist(), _boxes(starts, ends, radii)
    for start, end, radius, box in zip(*parts, strict=True):
        draw_capsule(depth, x, y, tuple(start), tuple(end), radius, tuple(box))
    return depth


def _capsules(joints: NDArray, rng: np.random.Generator) -> list[Capsule]:
    """Models the hand and its forearm as capsules, with a random thickness and arm direction."""
    wrist = joints[skeleton.WRIST]
    down = wrist - joints[skeleton.PALM]
    girth = np.linalg.norm(down) / _PALM_LENGTH_MM * rng.uniform(0.9, 1.2)
    bones = [
        (6 * finger + segment, 6 * finger + segment + 1, radius)
        for finger, radii in enumerate(_FINGER_RADII)
        for segment, radius in enumerate(radii)
    ]
    capsules = [(joints[a], joints[b], girth * radius) for a, b, radius in (*bones, *_PALM_BONES)]

    # The arm carries on from the palm, bent at the wrist, to an elbow that lies behind the hand.
    arm = down / np.linalg.norm(down) + rng.normal([0, -0.1, 0.35], 0.25)
    arm[2] = max(arm[2], 0.25)
    arm *= _FOREARM_MM / np.linalg.norm(arm)
    capsules.append((wrist + 0.05 * arm, wrist + 0.4 * arm, girth * 27))
    capsules.append((wrist + 0.35 * arm, wrist + arm, girth * 32))
    return capsules


def _boxes(starts: NDArray, ends: NDArray, radii: NDArray) -> list[list[int]]:
    """Returns the left, top, right and bottom of the pixels that each capsule can cover."""
    signs = np.array([[-1, -1, -1], [-1, -1, 1], [1, 1, -1], [1, 1, 1]])
    offsets = radii[:, None, None] * signs
    corners = np.concatenate([starts[:, None] + offsets, ends[:, None] + offsets], axis=1)
    pixels = xyz_to_uvd(corners)[..., :2]
    boxes = np.concatenate([pixels.min(1), pixels.max(1) + 1], axis=1)
    return boxes.clip(0, NYU_FRAME * 2).astype(int).tolist()


def _add_sensor_noise(exact: NDArray, rng: np.random.Generator) -> NDArray[np.float32]:
    """Adds the artefacts of a structured-light sensor to exact depths."""
    frame = np.full(exact.shape, BACKGROUND_MM, dtype=np.float32)
    seen = np.isfinite(exact)
    if not seen.any():
        return frame
    rows, columns = np.flatnonzero(seen.any(1)), np.flatnonzero(seen.any(0))
    box = np.s_[max(rows[0] - 3, 0) : rows[-1] + 4, max(columns[0] - 3, 0) : columns[-1] + 4]
    clean = np.minimum(exact[box], BACKGROUND_MM)
    height, width = clean.shape

    def patches(side: int) -> NDArray:
        coarse = rng.standard_normal((height // side + 1, width // side + 1), dtype=np.float32)
        return coarse.repeat(side, axis=0).repeat(side, axis=1)[:height, :width]

    # Ragged outlines: small patches report a neighbour's depth.
    v = np.arange(height)[:, None] + np.rint(0.7 * patches(2)).astype(int)
    u = np.arange(width) + np.rint(0.7 * patches(2)).astype(int)
    depth = clean.take(v.clip(0, height - 1) * width + u.clip(0, width - 1))
    surface = depth < BACKGROUND_MM

    # Pixels go missing on steep surfaces, beside nearer ones, and in a few holes anywhere.
    missing = (depth - ndimage.minimum_filter(depth, 3)) * (1 + 0.5 * patches(3)) > 20
    candidates = np.flatnonzero(seen[box])
    for pixel in rng.choice(candidates, size=rng.poisson(3)):
        row, column = divmod(pixel, width)
        near = np.s_[max(row - _WIDEST_HOLE, 0) : row + _WIDEST_HOLE]
        squared = (np.arange(height)[near, None] - row) ** 2 + (np.arange(width) - column) ** 2
        missing[near] |= squared < rng.uniform(2, _WIDEST_HOLE) ** 2

    # The error of a triangulated depth grows with its square: 1.5 mm at 750 mm.
    noisy = np.rint(depth + 1.5 * (depth / 750) ** 2 * patches(2))
    frame[box] = np.where(surface, np.where(missing, 0, noisy), BACKGROUND_MM)
    return frame
