"""Reads depth frames, and crops the cube around a hand, which is all that a network sees.

A frame is a PNG: 16-bit grey, or NYU's RGB with millimetres = 256 · green + blue.
"""

import io
import math
import zlib
from os import PathLike
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disco.errors import InputError
from disco.hands.camera import Camera, check_frame, uvd_to_xyz, xyz_to_uvd

MAX_SIDE, FARTHEST_MM = 4096, 12_000

_MAX_RED_SHARE = 0.001
"""NYU's encoding leaves red at zero, so an image with more red pixels is something else."""

Centre = Literal["labelled_palm", "label_free"]

NEAREST_MM = 10
"""Smaller depths count as missing."""

_FARTHEST_HAND_MM = 1500
_SPECK_PIXELS = 200
_HAND_RADIUS_MM = 110


def read_depth(path: str | PathLike[str]) -> NDArray[np.float32]:
    """Reads a depth PNG, in 16-bit grey or in NYU's encoding, as (H, W) millimetres."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    pixels = _decode(content, str(path))
    if pixels.ndim == 3 and np.mean(pixels[..., 0] > 0) > _MAX_RED_SHARE:
        if np.mean(pixels[..., 2] > 0) <= _MAX_RED_SHARE:
            cause = "red and blue are swapped, as OpenCV's order does"
        else:
            cause = "it is a picture, of 8 bits a channel"
        raise InputError(
            f"{path} is no depth frame: it seems that {cause}. Save the millimetres as 16-bit "
            "grey; or as NYU does, with red at 0 and millimetres = 256 · green + blue"
        )
    depth = _millimetres(pixels).astype(np.float32)
    # Cameras fill the background with zero, or with one large value such as 32001.
    measured = depth[(depth > 0) & (depth < depth.max())]
    if np.sum(measured > FARTHEST_MM) > measured.size / 2:
        raise InputError(
            f"{path} is no depth frame: most of it is over {FARTHEST_MM / 1000:.0f} m away. It "
            "may have green and blue swapped, or another unit than millimetres"
        )
    return depth


def decode_depth(content: bytes, name: str) -> NDArray[np.uint16]:
    """Decodes a PNG's bytes to millimetres. It returns a view, since a crop reads few pixels."""
    return _millimetres(_decode(content, name))


def _millimetres(pixels: NDArray) -> NDArray[np.uint16]:
    return pixels if pixels.ndim == 2 else pixels[..., 1:3].view(">u2")[..., 0]


def _decode(content: bytes, name: str) -> NDArray:
    from PIL import Image  # Here, so that the models and the maths import without Pillow.

    try:
        # Decoding alone does not check the pixels' checksums, and a flipped bit can pass it.
        Image.open(io.BytesIO(content), formats=["PNG"]).verify()
        image = Image.open(io.BytesIO(content), formats=["PNG"])
        if image.mode not in ("RGB", "RGBA", "I;16"):
            raise InputError(
                f"{name} is an 8-bit image, of mode {image.mode}, which cannot hold millimetres. "
                "Save it as 16-bit grey"
            )
        if max(image.size) > MAX_SIDE:
            raise InputError(f"{name} has a side of over {MAX_SIDE:,} pixels")
        return np.asarray(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} is corrupt, or not a PNG file") from error


def crop_cube(
    depth: ArrayLike,
    centre_uvd: ArrayLike,
    *,
    cube_mm: float = 300,
    size: int = 128,
    camera: Camera | None = None,
) -> NDArray[np.float32]:
    """Cuts a cube out of a depth frame, as Oberweger, Wohlhart and Lepetit (2015) do.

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
    depth, camera = check_frame(depth, camera)
    centre = np.asarray(centre_uvd, dtype=np.float64)
    if centre.shape != (3,) or not np.isfinite(centre).all() or centre[2] < NEAREST_MM:
        raise InputError(f"the centre must be finite (u, v, d), d in millimetres, not {centre}")
    if not (0 < cube_mm < math.inf and size > 0):
        raise InputError(f"cube_mm and size must be positive, not {cube_mm} and {size}")

    across, down = _spans(centre, cube_mm, size, camera)
    rows, crop_rows = _within_frame(down, depth.shape[0])
    columns, crop_columns = _within_frame(across, depth.shape[1])
    values = depth[rows[:, None], columns].astype(np.float64)
    scaled = np.clip((values - centre[2]) / (cube_mm / 2), -1, 1)
    crop = np.ones((size, size), dtype=np.float32)
    np.copyto(crop[crop_rows, crop_columns], scaled, where=values >= NEAREST_MM)
    return crop


def frame_key(depth: NDArray) -> int:
    """Returns a checksum of the frame, which seeds the noise of its samples."""
    return zlib.crc32(np.ascontiguousarray(depth, np.float32).data)


def _within_frame(span: tuple[int, int, int, int], side: int) -> tuple[NDArray, slice]:
    """Returns the frame's pixels that a crop takes along one axis, and where it puts them."""
    start, length, offset, resized = span
    pixels = start + np.arange(resized) * length // resized
    first, end = np.searchsorted(pixels, [0, side])
    return pixels[first:end], slice(offset + first, offset + end)


def crop_pixels(
    uvd: NDArray, centre_uvd: NDArray, cube_mm: float, size: int, camera: Camera
) -> NDArray:
    """Returns the column and row (..., 2) at which a frame's points (..., 3) lie in its crop."""
    start, length, offset, resized = np.transpose(_spans(centre_uvd, cube_mm, size, camera))
    return offset + (uvd[..., :2] - start) * resized / length


def find_centre(depth: ArrayLike, *, camera: Camera | None = None) -> NDArray[np.float64]:
    """Returns the centre of mass (u, v, d) of the nearest object, which takes no training.

    It starts at the nearest surface and moves to the mean of the points within a hand's radius, a
    few times. So the hand must be the nearest thing in the frame, specks of noise aside.
    """
    depth, camera = check_frame(depth, camera)
    measured = (depth >= NEAREST_MM) & (depth <= _FARTHEST_HAND_MM)
    if not measured.any():
        raise InputError(f"the frame shows nothing between {NEAREST_MM} and {_FARTHEST_HAND_MM} mm")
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
    """Returns for columns, then rows: the cube's start and length in the frame, and in the crop."""
    u, v, d = centre_uvd
    starts, lengths = [], []
    for middle, half in ((u, cube_mm * camera.fx / (2 * d)), (v, cube_mm * camera.fy / (2 * d))):
        starts.append(math.floor(middle - half))
        lengths.append(max(1, math.floor(middle + half) - starts[-1]))
    resized = [max(1, length * size // max(lengths)) for length in lengths]
    offsets = [size // 2 - length // 2 for length in resized]
    return list(zip(starts, lengths, offsets, resized, strict=True))
