"""Opens a data set that may be unpacked, or still in its archive."""

import shutil
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from disco.errors import InputError


@contextmanager
def unpacked(folder: Path, inside: str, archive: str) -> Iterator[Path]:
    """Yields `folder` if it holds the path `inside`, or else a temporary copy of its archive."""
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
    """Extracts plain files only. Python's own filters came with 3.11.4, after Debian 12's."""
    with tarfile.open(archive) as tar:
        for member in filter(tarfile.TarInfo.isfile, tar):
            path = (folder / member.name).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise tarfile.TarError(f"{member.name} leads out of its folder")
            path.parent.mkdir(parents=True, exist_ok=True)
            tar.makefile(member, path)
