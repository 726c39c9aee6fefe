"""A depth camera's intrinsics, and conversion between image points and camera coordinates.

An image point is (u, v, d): column, row and depth in millimetres. Camera coordinates are (x, y, z)
in millimetres, with y up.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disco.errors import InputError

FrameSize = tuple[int, int]
"""The width and the height, in pixels."""

_SIZE_TOLERANCE = 2


class Camera(NamedTuple):
    """A pinhole camera's focal lengths and principal point, in pixels."""

    fx: float
    fy: float
    cx: float
    cy: float


NYU, NYU_FRAME = Camera(588.03, 587.07, 320.0, 240.0), (640, 480)
"""The frontal Kinect of the NYU Hand Pose data set, which is the default camera."""


def uvd_to_xyz(uvd: ArrayLike, *, camera: Camera = NYU) -> NDArray[np.float64]:
    """Converts image points (..., 3) to camera coordinates in millimetres."""
    (u, v, d), (fx, fy, cx, cy) = np.moveaxis(np.asarray(uvd, dtype=np.float64), -1, 0), camera
    return np.stack([(u - cx) * d / fx, (cy - v) * d / fy, d], axis=-1)


def xyz_to_uvd(xyz: ArrayLike, *, camera: Camera = NYU) -> NDArray[np.float64]:
    """Converts camera coordinates (..., 3) in millimetres to image points."""
    (x, y, z), (fx, fy, cx, cy) = np.moveaxis(np.asarray(xyz, dtype=np.float64), -1, 0), camera
    return np.stack([cx + x * fx / z, cy - y * fy / z, z], axis=-1)


def as_camera(values: ArrayLike) -> Camera:
    """Checks four numbers, and returns them as a camera."""
    numbers = np.asarray(values, dtype=np.float64)
    if numbers.shape != (4,) or not np.isfinite(numbers).all() or numbers[:2].min() <= 0:
        raise InputError(
            f"a camera is finite (fx, fy, cx, cy), with fx and fy above 0, not {numbers}"
        )
    return Camera(*numbers.tolist())


def is_same_size(one: FrameSize, other: FrameSize) -> bool:
    """Returns whether two frame sizes match within 2 pixels, as some recorders add a row."""
    return all(abs(a - b) <= _SIZE_TOLERANCE for a, b in zip(one, other, strict=True))


def check_frame(
    depth: ArrayLike, camera: Camera | None, default: Camera = NYU, size: FrameSize = NYU_FRAME
) -> tuple[NDArray, Camera]:
    """Validates a frame (H, W), and returns it with its camera.

    Without a `camera` it returns `default`, and the frame must then have that camera's `size`.
    """
    depth = np.asarray(depth)
    if depth.ndim != 2:
        raise InputError(f"depth must have shape (H, W), not {depth.shape}")
    height, width = depth.shape
    if camera is None and not is_same_size((width, height), size):
        raise InputError(
            f"the frame is {width} × {height}, but the known camera's are {size[0]} × {size[1]}. "
            "Give its own camera: --camera fx,fy,cx,cy, or in Python "
            "camera=disco.hands.Camera(fx, fy, cx, cy)"
        )
    return depth, default if camera is None else as_camera(camera)
