"""The metric cube around a hand, which is all that a network sees of a frame."""

import math
import zlib
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disco.errors import InputError
from disco.hands.camera import Camera, uvd_to_xyz, with_camera, xyz_to_uvd

Centre = Literal["labelled_palm", "label_free"]

NEAREST_MM = 10
"""Smaller depths count as missing."""

_FARTHEST_MM = 1500
_SPECK_PIXELS = 200
_HAND_RADIUS_MM = 110


def crop_cube(
    depth: ArrayLike,
    centre_uvd: ArrayLike,
    *,
    cube_mm: float = 300,
    size: int = 128,
    camera: Camera | None = None,
) -> NDArray[np.float32]:
    """Cut a cube out of a depth frame, as Oberweger, Wohlhart and Lepetit (2015) do.

    Args:
        depth: A frame, (H, W) in millimetres.
        centre_uvd: The cube's centre: column, row and depth.
        cube_mm: The cube's side.
        size: The output's side, in pixels. Resizing takes the nearest neighbour.
        camera: The frame's own. Without it, the frame must be NYU's, at 640 × 480.

    Returns:
        Depths (size, size), from −1 at the cube's front to 1 at its back. Nearer pixels are −1.
        Farther and missing ones, and those outside the frame, are 1.
    """
    depth, camera = with_camera(depth, camera)
    centre = np.asarray(centre_uvd, dtype=np.float64)
    if centre.shape != (3,) or not np.isfinite(centre).all() or centre[2] < NEAREST_MM:
        raise InputError(f"the centre must be finite (u, v, d), d in millimetres, not {centre}")
    if not (0 < cube_mm < math.inf and size > 0):
        raise InputError(f"cube_mm and size must be positive, not {cube_mm} and {size}")

    rows, columns = _source_pixels(centre, cube_mm, size, camera)
    inside = _inside(rows, depth.shape[0]), _inside(columns, depth.shape[1])
    values = depth[rows[inside[0], None], columns[inside[1]]].astype(np.float64)
    scaled = np.clip((values - centre[2]) / (cube_mm / 2), -1, 1)
    crop = np.ones((size, size), dtype=np.float32)
    np.copyto(crop[inside], scaled, where=values >= NEAREST_MM)
    return crop


def frame_key(depth: NDArray) -> int:
    """A number that stands for a frame's content. It picks the noise of that frame's samples."""
    return zlib.crc32(np.ascontiguousarray(depth, np.float32).data)


def _inside(indices: NDArray, length: int) -> slice:
    """The part of a crop's axis that falls within the frame."""
    (places,) = np.nonzero((indices >= 0) & (indices < length))
    return slice(places[0], places[-1] + 1) if len(places) else slice(0)


def _source_pixels(
    centre_uvd: NDArray, cube_mm: float, size: int, camera: Camera
) -> tuple[NDArray, NDArray]:
    """The frame's row for each row of a crop, and its column for each column; −1 for padding."""
    columns, rows = indices = np.full((2, size), -1)
    spans = _spans(centre_uvd, cube_mm, size, camera)
    for axis, (start, length, offset, resized) in zip(indices, spans, strict=True):
        axis[offset : offset + resized] = start + np.arange(resized) * length // resized
    return rows, columns


def crop_coordinates(
    uvd: NDArray, centre_uvd: NDArray, cube_mm: float, size: int, camera: Camera
) -> NDArray:
    """Where points (..., 3) of a frame fall in its crop: (..., 2), as column and row."""
    start, length, offset, resized = np.transpose(_spans(centre_uvd, cube_mm, size, camera))
    return offset + (uvd[..., :2] - start) * resized / length


def find_centre(depth: ArrayLike, *, camera: Camera | None = None) -> NDArray[np.float64]:
    """Returns the centre of mass (u, v, d) of the nearest object, which takes no training.

    It starts at the nearest surface and moves to the mean of the points within a hand's radius, a
    few times. So the hand must be the nearest thing in the frame, specks of noise aside.
    """
    depth, camera = with_camera(depth, camera)
    measured = (depth >= NEAREST_MM) & (depth <= _FARTHEST_MM)
    if not measured.any():
        raise InputError(f"the frame shows nothing between {NEAREST_MM} and {_FARTHEST_MM} mm")
    depths = depth[measured]
    rank = min(_SPECK_PIXELS, len(depths) // 2)
    front = float(np.partition(depths, rank)[rank])
    rows, columns = np.nonzero(measured & (depth < front + 3 * _HAND_RADIUS_MM))
    points = uvd_to_xyz(np.stack([columns, rows, depth[rows, columns]], axis=-1), camera=camera)

    nearest = points[points[:, 2] <= front + 10]
    centre = nearest[np.square(nearest - np.median(nearest, axis=0)).sum(-1).argmin()]
    for _ in range(4):
        centre = points[np.square(points - centre).sum(-1) <= _HAND_RADIUS_MM**2].mean(0)
    return xyz_to_uvd(centre, camera=camera)


def _spans(
    centre_uvd: NDArray, cube_mm: float, size: int, camera: Camera
) -> list[tuple[int, int, int, int]]:
    """For columns, then rows: the box's start and length in the frame, and the same in the crop."""
    u, v, d = centre_uvd
    starts, lengths = [], []
    for middle, half in ((u, cube_mm * camera.fx / (2 * d)), (v, cube_mm * camera.fy / (2 * d))):
        starts.append(math.floor(middle - half))
        lengths.append(max(1, math.floor(middle + half) - starts[-1]))
    resized = [max(1, length * size // max(lengths)) for length in lengths]
    offsets = [size // 2 - length // 2 for length in resized]
    return list(zip(starts, lengths, offsets, resized, strict=True))
