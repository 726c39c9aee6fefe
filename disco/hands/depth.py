"""NYU's depth files: RGB PNGs in which millimetres = 256 · green + blue."""

import io
from os import PathLike
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.hands.camera import HEIGHT, WIDTH

_MOST_RED = 0.001
_FARTHEST_MM = 12_000


def read_depth(path: str | PathLike[str]) -> NDArray[np.float32]:
    """A 640 × 480 depth PNG, in NYU's encoding or as 16-bit grey, as (H, W) millimetres."""
    try:
        content = Path(path).read_bytes()
    except OSError as error:
        raise InputError(f"{path}: {error.strerror}") from error
    pixels = _decode(content, str(path))
    if pixels.ndim == 3 and np.mean(pixels[..., 0] > 0) > _MOST_RED:
        swapped = np.mean(pixels[..., 2] > 0) <= _MOST_RED
        cause = "red and blue are swapped, as OpenCV's order does" if swapped else "it is a picture"
        raise InputError(
            f"{path} is no depth frame: it seems that {cause}. In NYU's encoding red is 0, and "
            "millimetres are 256 · green + blue; or save the millimetres as 16-bit grey"
        )
    depth = _millimetres(pixels).astype(np.float32)
    if np.sum(depth > _FARTHEST_MM) > np.count_nonzero(depth) / 2:
        raise InputError(
            f"{path} is no depth frame: most of it is over {_FARTHEST_MM / 1000:.0f} m away. It "
            "may have green and blue swapped, or another unit than millimetres"
        )
    return depth


def decode_depth(content: bytes, name: str) -> NDArray[np.uint16]:
    """A view of the decoded pixels, since a crop needs few of them."""
    return _millimetres(_decode(content, name))


def _millimetres(pixels: NDArray) -> NDArray[np.uint16]:
    return pixels if pixels.ndim == 2 else pixels[..., 1:3].view(">u2")[..., 0]


def _decode(content: bytes, name: str) -> NDArray:
    from PIL import Image  # Here, so that the models and the maths import without Pillow.

    try:
        # Decoding alone does not check the pixels' checksums, and a flipped bit can pass it.
        Image.open(io.BytesIO(content), formats=["PNG"]).verify()
        image = Image.open(io.BytesIO(content), formats=["PNG"])
        if image.size != (WIDTH, HEIGHT) or image.mode not in ("RGB", "RGBA", "I;16"):
            raise InputError(
                f"{name} is a {image.width} × {image.height} image of mode {image.mode}; "
                f"a depth frame is {WIDTH} × {HEIGHT}, in RGB or 16-bit grey"
            )
        return np.asarray(image)
    except (OSError, SyntaxError, Image.DecompressionBombError) as error:
        raise InputError(f"{name} is corrupt, or not a PNG file") from error
