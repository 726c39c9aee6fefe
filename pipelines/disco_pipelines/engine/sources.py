"""Raw data: read in place from `DISCO_DATA`, or else downloaded and verified."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

import pooch

from disco.errors import InputError
from disco_pipelines.engine.project import home, store_folder
from disco_pipelines.engine.schema import Document, digest, hash_file

_RETRIES = 3


@dataclass(frozen=True)
class Download:
    url: str
    sha256: str


@dataclass(frozen=True)
class Source:
    """One sub-folder of `DISCO_DATA`.

    Attributes:
        downloads: The files that can be fetched, by their path in the folder.
        patterns: For a source that cannot be fetched, globs of the files that are read.
        advice: How to get such a source.
    """

    name: str
    downloads: Mapping[str, Download] = field(default_factory=dict)
    patterns: tuple[str, ...] = ()
    advice: str = ""


class _KnownHashes(Document):
    """For each file, what `stat` said when it was hashed, and the hash."""

    files: dict[str, tuple[str, str]] = {}


def fetch(source: Source) -> Path:
    """The source's folder, with all of its files."""
    if folder := _local_folder(source):
        _local_files(source, folder)
        return folder
    if not source.downloads:
        raise InputError(f"The data set {source.name} is not in DISCO_DATA. {source.advice}")
    folder = store_folder() / "downloads" / source.name
    downloads = pooch.Pooch(
        folder,
        base_url="",
        registry={name: download.sha256 for name, download in source.downloads.items()},
        urls={name: download.url for name, download in source.downloads.items()},
        retry_if_failed=_RETRIES,
    )
    for name, download in source.downloads.items():
        try:
            downloads.fetch(name, progressbar=True)
        except (OSError, ValueError) as error:
            wrong = isinstance(error, ValueError)
            cause = "its checksum is not the pinned one" if wrong else str(error)
            raise InputError(
                f"Cannot download {download.url} in {_RETRIES + 1} tries: {cause}. "
                f"To supply it by hand, save it as $DISCO_DATA/{source.name}/{name}."
            ) from error
    return folder


def hash_source(source: Source) -> str:
    """A hash of the content, which is the same before and after a download."""
    pinned = {name: download.sha256 for name, download in source.downloads.items()}
    if not (folder := _local_folder(source)):
        return digest(pinned)
    found = _hash_files(source, folder)
    for name in (name for name in pinned if found[name] != pinned[name]):
        print(f"Warning: {folder / name} differs from the published file.", file=sys.stderr)
    return digest(found)


def _local_folder(source: Source) -> Path | None:
    if not (setting := os.environ.get("DISCO_DATA")):
        return None
    root = home() / Path(setting).expanduser()
    if not root.is_dir():
        raise InputError(f"DISCO_DATA is {setting}, which is not a folder")
    return root / source.name if (root / source.name).is_dir() else None


def _local_files(source: Source, folder: Path) -> list[Path]:
    expected = [folder / name for name in source.downloads]
    if missing := [path for path in expected if not path.is_file()]:
        raise InputError(
            f"{missing[0]} is missing. Put it there, or remove {folder} to have it downloaded."
        )
    matches = (path for pattern in source.patterns for path in folder.glob(pattern))
    return [*expected, *filter(Path.is_file, matches)]


def _hash_files(source: Source, folder: Path) -> dict[str, str]:
    """Read only the files that have changed since they were last hashed."""
    cache = store_folder() / "hashes" / f"{source.name}.json"
    known = _KnownHashes.read(cache).files if cache.exists() else {}
    files = {}
    for path in _local_files(source, folder):
        name, stat = path.relative_to(folder).as_posix(), path.stat()
        stamp = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        unchanged = name in known and known[name][0] == stamp
        files[name] = known[name] if unchanged else (stamp, hash_file(path))
    if files != known:
        _KnownHashes(files=files).write(cache)
    return {name: sha256 for name, (_, sha256) in files.items()}
