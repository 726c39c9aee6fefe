"""Depth frames as PNGs: 16-bit grey, or NYU's RGB with millimetres = 256 · green + blue."""

import io
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError

MAX_SIDE, FARTHEST_MM = 4096, 12_000

_MOST_RED = 0.001


def read_depth(path: str | PathLike[str]) -> NDArray[np.float32]:
    """Reads a depth PNG, in 16-bit grey or in NYU's encoding, as (H, W) millimetres."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    pixels = _decode(content, str(path))
    if pixels.ndim == 3 and np.mean(pixels[..., 0] > 0) > _MOST_RED:
        swapped = np.mean(pixels[..., 2] > 0) <= _MOST_RED
        cause = "red and blue are swapped, as OpenCV's order does"
        cause = cause if swapped else "it is a picture, of 8 bits a channel"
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
    """Decodes a PNG's bytes, to a view of its pixels, since a crop needs few of them."""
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
