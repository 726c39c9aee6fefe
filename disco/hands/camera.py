"""NYU's frontal Kinect. Points are (u, v, d) in pixels and millimetres, or (x, y, z) with y up."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

WIDTH, HEIGHT = 640, 480
FX, FY = 588.03, 587.07
CX, CY = 320.0, 240.0


class Camera(NamedTuple):
    """A pinhole camera's focal lengths and principal point, in pixels."""

    fx: float
    fy: float
    cx: float
    cy: float


NYU = Camera(FX, FY, CX, CY)


def uvd_to_xyz(uvd: ArrayLike, *, camera: Camera = NYU) -> NDArray[np.float64]:
    """Image points (..., 3) to camera coordinates in millimetres."""
    (u, v, d), (fx, fy, cx, cy) = np.moveaxis(np.asarray(uvd, dtype=np.float64), -1, 0), camera
    return np.stack([(u - cx) * d / fx, (cy - v) * d / fy, d], axis=-1)


def xyz_to_uvd(xyz: ArrayLike, *, camera: Camera = NYU) -> NDArray[np.float64]:
    """Camera coordinates (..., 3) in millimetres to image points."""
    (x, y, z), (fx, fy, cx, cy) = np.moveaxis(np.asarray(xyz, dtype=np.float64), -1, 0), camera
    return np.stack([cx + x * fx / z, cy - y * fy / z, z], axis=-1)
