"""Sources that may lie packed or unpacked."""

import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from disco.errors import InputError

if TYPE_CHECKING:
    from PIL import Image


@contextmanager
def unpacked(folder: Path, inside: str, archive: str) -> Iterator[Path]:
    """`folder` if it holds the path `inside`, and else a temporary one with its archive's files."""
    if (folder / inside).exists():
        yield folder
        return
    if not (folder / archive).is_file():
        raise InputError(f"{folder} holds neither {inside} nor {archive}")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            if archive.endswith(".zip"):
                shutil.unpack_archive(folder / archive, scratch)
            else:
                _untar(folder / archive, Path(scratch))
        except (OSError, EOFError, tarfile.TarError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"Cannot unpack {folder / archive}: {error}") from error
        yield Path(scratch)


def _untar(archive: Path, folder: Path) -> None:
    """Plain files only. Python's own filters for this came with 3.11.4, after Debian 12's."""
    with tarfile.open(archive) as tar:
        for member in (member for member in tar if member.isfile()):
            path = (folder / member.name).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise tarfile.TarError(f"{member.name} leads out of its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            tar.makefile(member, path)


@contextmanager
def open_image(path: Path) -> Iterator["Image.Image"]:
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


def check_depth(image: "Image.Image", name: str) -> None:
    if image.mode.startswith(("I", "F")):  # Converting would clip it to white.
        raise InputError(f"{name} has more than 8 bits a channel: save it with 8")


def read_photograph(path: Path, mode: str) -> "Image.Image":
    with open_image(path) as image:
        check_depth(image, str(path))
        return image.convert(mode)


def read_image(path: Path, mode: str, size: int) -> "Image.Image":
    """The whole picture, stretched to a square."""
    from PIL import Image

    return read_photograph(path, mode).resize((size, size), Image.Resampling.BILINEAR)
