"""Raw data: read in place from `DISCO_DATA`, or else downloaded and verified."""

import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pooch
from filelock import FileLock
from tqdm import tqdm

from disco.errors import InputError
from disco_pipelines.engine.download import HopelessError, Resumable
from disco_pipelines.engine.project import cache_folder, home
from disco_pipelines.engine.schema import Document, digest, hash_file

_RETRIES = 3


@dataclass(frozen=True)
class Download:
    """`checksum` is a SHA-256, or `md5:…`, or None if none is published."""

    url: str
    checksum: str | None


@dataclass(frozen=True)
class Source:
    """One sub-folder of `DISCO_DATA`.

    Attributes:
        downloads: The files that can be fetched, by their path in the folder.
        size: About how many bytes they have.
        patterns: For an archive that may also lie unpacked, globs of the files that are read.
        advice: How to get it by hand.
        file: A user's own, which takes the place of all else; see `own_file`.
    """

    name: str
    downloads: Mapping[str, Download]
    size: int
    patterns: tuple[str, ...] = ()
    advice: str = ""
    file: Path | None = None


def own_file(name: str, path: str) -> Source:
    """A file that is read where it lies. A relative path starts at the project's folder."""
    return Source(name, {}, 0, file=home() / Path(path).expanduser())


class _KnownHashes(Document):
    """For each file, what `stat` said when it was hashed, and the hash."""

    files: dict[str, tuple[str, str]] = {}


def fetch(source: Source) -> Path:
    """The source's folder, with all of its files."""
    if folder := _local_folder(source):
        _files(source, folder)
        return folder
    folder = _download_folder(source)
    downloads = pooch.Pooch(
        folder,
        base_url="",
        registry={name: download.checksum for name, download in source.downloads.items()},
        urls={name: download.url for name, download in source.downloads.items()},
        retry_if_failed=_RETRIES,
    )
    for name, download in source.downloads.items():
        try:
            with FileLock(folder.with_name(f"{source.name}.lock")):  # Jobs share their downloads.
                downloads.fetch(name, downloader=Resumable(_partial(folder / name)))
        except (OSError, ValueError, HopelessError) as error:
            tries = "" if isinstance(error, HopelessError) else f" in {_RETRIES + 1} tries"
            cause = "its checksum is not the pinned one" if type(error) is ValueError else error
            advice = source.advice or f"Save it as $DISCO_DATA/{source.name}/{name}."
            raise InputError(
                f"Cannot download {download.url}{tries}: {cause}.\nTo supply it by hand: {advice}"
            ) from error
    return folder


def to_download(source: Source) -> int:
    """About how many bytes `fetch` would still have to get."""
    if folder := _local_folder(source):
        _files(source, folder)
        return 0
    paths = [_download_folder(source) / name for name in source.downloads]
    if all(path.exists() for path in paths):
        return 0
    begun = (each for path in paths for each in (path, _partial(path)) if each.exists())
    return max(1, source.size - sum(path.stat().st_size for path in begun))


def hash_source(source: Source) -> str:
    """A hash that tells when to fetch again, and so is the same before and after a download."""
    if folder := _local_folder(source):
        return hash_content(source, folder)
    return digest({name: each.checksum or each.url for name, each in source.downloads.items()})


def hash_content(source: Source, folder: Path) -> str:
    found = _hash_files(source, folder)
    for name, download in source.downloads.items():
        pinned = download.checksum
        if pinned and ":" not in pinned and found.get(name, pinned) != pinned:
            print(f"Warning: {folder / name} differs from the published file.", file=sys.stderr)
    return digest(found)


def _download_folder(source: Source) -> Path:
    return cache_folder() / "downloads" / source.name


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def _local_folder(source: Source) -> Path | None:
    if source.file:
        return source.file.parent
    if not (setting := os.environ.get("DISCO_DATA")):
        return None
    root = home() / Path(setting).expanduser()
    if not root.is_dir():
        raise InputError(f"DISCO_DATA is {setting}, which is not a folder")
    return root / source.name if (root / source.name).is_dir() else None


def _files(source: Source, folder: Path) -> list[Path]:
    if source.file:
        if not source.file.is_file():
            raise InputError(f"{source.file} is not a file")
        return [source.file]
    matches = (path for pattern in source.patterns for path in folder.glob(pattern))
    if unpacked := [path for path in matches if path.is_file()]:
        return unpacked
    expected = [folder / name for name in source.downloads]
    if missing := [path for path in expected if not path.is_file()]:
        raise InputError(
            f"{missing[0]} is missing. Put it there, or remove {folder} to have it downloaded."
        )
    return expected


def _hash_files(source: Source, folder: Path) -> dict[str, str]:
    """Read only the files that have changed since they were last hashed."""
    cache = cache_folder() / "hashes" / f"{source.name}.json"
    known = _KnownHashes.read(cache).files if cache.exists() else {}
    files = {}
    for path in tqdm(_files(source, folder), f"Hashing {source.name}", delay=5, disable=None):
        name, stat = path.relative_to(folder).as_posix(), path.stat()
        stamp = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        unchanged = name in known and known[name][0] == stamp
        if not unchanged and stat.st_size > 10**9:
            print(f"Hashing {path} ({stat.st_size / 1e9:.0f} GB), this once", flush=True)
        files[name] = known[name] if unchanged else (stamp, hash_file(path))
    if files != known:
        _KnownHashes(files=files).write(cache)
    return {name: sha256 for name, (_, sha256) in files.items()}
