"""Reads photographs as cameras and editors save them, with an error that names a bad file."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)

PADDING = (124, 116, 104)
"""ImageNet's mean colour, which a backbone sees as zero."""

_ORIENTATION = 0x0112
SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations under which width and height change places."""


def read_upright(path: Path) -> "Image":
    """Reads a photograph in RGB, rotated upright as a viewer shows it."""
    with open_image(path) as image:
        return to_upright_rgb(image, str(path))


def to_upright_rgb(image: "Image", name: str) -> "Image":
    """Applies an image's EXIF orientation, and converts it to RGB over white."""
    from PIL import Image, ImageOps

    _check_bit_depth(image, name)
    upright = ImageOps.exif_transpose(image)
    if upright.has_transparency_data:
        white = Image.new("RGBA", upright.size, "white")
        upright = Image.alpha_composite(white, upright.convert("RGBA"))
    return upright.convert("RGB")


def read_header(path: Path) -> tuple[tuple[int, int], int]:
    """Returns the upright width and height, and the EXIF orientation."""
    with open_image(path) as image:
        _check_bit_depth(image, str(path))
        orientation = image.getexif().get(_ORIENTATION, 1)
        orientation = orientation if orientation in range(1, 9) else 1
        width, height = image.size
        # Pillow rotates a TIFF as it opens it, and any other kind only when asked.
        sideways = orientation in SIDEWAYS and image.format != "TIFF"
    return (height, width) if sideways else (width, height), orientation


def upright_points(points: NDArray, size: tuple[int, int], orientation: int) -> NDArray:
    """Moves points (N, 2) from the stored pixels to the upright picture, which has that `size`."""
    swapped = points[:, ::-1] if orientation in SIDEWAYS else points
    flipped = orientation in (2, 3, 6, 7), orientation in (3, 4, 7, 8)
    return np.where(flipped, size - swapped, swapped)


def natural_sort_key(name: str) -> list[str | int]:
    """Returns a key that sorts names naturally, with 9.png before 10.png."""
    parts = re.split(r"([0-9]+)", name)
    return [int(part) if at % 2 else part for at, part in enumerate(parts)]


@contextmanager
def open_image(path: Path) -> Iterator["Image"]:
    from PIL import Image

    try:
        with Image.open(path) as image:
            yield image
    except FileNotFoundError as error:
        raise InputError(f"{path} is missing") from error
    except Image.DecompressionBombError as error:
        raise InputError(f"{path} is too large: {error}") from error
    except (OSError, SyntaxError) as error:  # Pillow raises the second for a broken PNG.
        raise InputError(f"{path} is not a whole image: {error}") from error


def _check_bit_depth(image: "Image", name: str) -> None:
    if image.mode.startswith(("I", "F")):  # Converting would clip it to white.
        raise InputError(f"{name} has more than 8 bits a channel: save it with 8")


def read_photograph(path: Path, mode: str) -> "Image":
    """Reads a photograph as it is stored, ignoring any EXIF orientation."""
    with open_image(path) as image:
        _check_bit_depth(image, str(path))
        return image.convert(mode)


def read_image(path: Path, mode: str, size: int) -> "Image":
    """Reads a photograph, stretched to a square."""
    from PIL import Image

    return read_photograph(path, mode).resize((size, size), Image.Resampling.BILINEAR)
