"""Photographs as cameras and editors save them."""

from pathlib import Path
from typing import TYPE_CHECKING

from disco.datasets.archives import check_depth, open_image

if TYPE_CHECKING:
    from PIL.Image import Image

SUFFIXES = (
    *(".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg"),
    *(".pgm", ".png", ".ppm", ".tif", ".tiff", ".webp"),
)

_ORIENTATION = 0x0112
SIDEWAYS = (5, 6, 7, 8)
"""The EXIF orientations under which width and height change places."""


def read_upright(path: Path) -> "Image":
    """In RGB, as a viewer shows it."""
    with open_image(path) as image:
        return as_shown(image, str(path))


def as_shown(image: "Image", name: str) -> "Image":
    """Turned as its EXIF data say, with anything transparent laid over white."""
    from PIL import Image, ImageOps

    check_depth(image, name)
    upright = ImageOps.exif_transpose(image)
    if upright.has_transparency_data:
        white = Image.new("RGBA", upright.size, "white")
        upright = Image.alpha_composite(white, upright.convert("RGBA"))
    return upright.convert("RGB")


def read_header(path: Path) -> tuple[tuple[int, int], int]:
    """The upright width and height, and the EXIF orientation."""
    with open_image(path) as image:
        check_depth(image, str(path))
        orientation = image.getexif().get(_ORIENTATION, 1)
        width, height = image.size
        # Pillow turns a TIFF as it opens it, and any other kind only when asked.
        sideways = orientation in SIDEWAYS and image.format != "TIFF"
    return (height, width) if sideways else (width, height), orientation
