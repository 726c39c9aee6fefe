"""NYU's frontal Kinect. Points are (u, v, d) in pixels and millimetres, or (x, y, z) with y up."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

WIDTH, HEIGHT = 640, 480
FX, FY = 588.03, 587.07
CX, CY = 320.0, 240.0


def uvd_to_xyz(uvd: ArrayLike) -> NDArray[np.float64]:
    """Image points (..., 3) to camera coordinates in millimetres."""
    u, v, d = np.moveaxis(np.asarray(uvd, dtype=np.float64), -1, 0)
    return np.stack([(u - CX) * d / FX, (CY - v) * d / FY, d], axis=-1)


def xyz_to_uvd(xyz: ArrayLike) -> NDArray[np.float64]:
    """Camera coordinates (..., 3) in millimetres to image points."""
    x, y, z = np.moveaxis(np.asarray(xyz, dtype=np.float64), -1, 0)
    return np.stack([CX + x * FX / z, CY - y * FY / z, z], axis=-1)
