"""Raw data: read in place from `DISCO_DATA`, or else downloaded and verified."""

import os
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import pooch
from filelock import FileLock
from tqdm import tqdm

from disco.errors import InputError
from disco_pipelines.definition import hub, watch
from disco_pipelines.definition.download import HopelessError, NoRoomError, Resumable
from disco_pipelines.records.documents import Document
from disco_pipelines.records.folders import cache_folder, home
from disco_pipelines.records.hashes import digest, hash_file
from disco_pipelines.records.trials import Dataset

_RETRIES = 3


@dataclass(frozen=True)
class Download:
    """A file to fetch.

    Attributes:
        checksum: Its SHA-256, or `md5:…`, or None if none is published.
        mirrors: Other addresses of the same file, which are tried in turn if `url` fails.
    """

    url: str
    checksum: str | None
    mirrors: tuple[str, ...] = ()


@dataclass(frozen=True)
class Source:
    """Raw data. It is read from `$DISCO_DATA/<name>` if that exists, and otherwise downloaded.

    Attributes:
        downloads: The files that can be fetched, by their path in the folder.
        size: About how many bytes they have.
        patterns: For an archive that may also lie unpacked, globs of the files that are read.
        advice: How to get it by hand.
        file: A user's own, which takes the place of all else; see `own_file`.
        refers_to: Lists the other files that this one names.
        folder: The same for a whole folder, of which `suffixes` may pick some; see `own_folder`.
        repository: Where Hugging Face hosts the files; see `hub_file`.
    """

    name: str
    downloads: Mapping[str, Download]
    size: int
    patterns: tuple[str, ...] = ()
    advice: str = ""
    file: Path | None = None
    folder: Path | None = None
    suffixes: tuple[str, ...] = ()
    repository: str | None = None
    refers_to: Callable[[Path], Iterable[Path]] | None = None


def own_file(
    name: str, path: str, *, refers_to: Callable[[Path], Iterable[Path]] | None = None
) -> Source:
    """A source that is a file on your disk. A relative path starts at the project's folder.

    If the file names others, as a list of images does, let `refers_to(file)` return their paths.
    The stages then run again when one of those changes.
    """
    return Source(name, {}, 0, file=home() / Path(path).expanduser(), refers_to=refers_to)


def own_folder(name: str, path: str, suffixes: Collection[str] = ()) -> Source:
    """As `own_file`, for the files at any depth of a folder, or those with a suffix such as `.jpg`.

    The stages run again when one of them is changed, added, renamed or removed.
    """
    lower = tuple(suffix.lower() for suffix in suffixes)
    return Source(name, {}, 0, folder=home() / Path(path).expanduser(), suffixes=lower)


def hub_file(name: str, repository: str, file: str, sha256: str, size: int) -> Source:
    """A file on Hugging Face. It comes through that library's cache, and so obeys its settings."""
    download = Download(f"https://huggingface.co/{repository}/resolve/main/{file}", sha256)
    return Source(name, {file: download}, size, repository=repository)


class _KnownHashes(Document):
    """For each file, what `stat` said when it was hashed, and the hash.

    Attributes:
        own: For a user's own source, its folder.
        suffixes: For `own_folder`, those that it was given.
    """

    files: dict[str, tuple[str, str]] = {}
    own: Path | None = None
    suffixes: tuple[str, ...] | None = None


def fetch(source: Source) -> Path:
    """The source's folder, with all of its files."""
    if folder := _local_folder(source):
        _files(source, folder)
        return folder
    if repository := _on_the_hub(source):
        ((name, download),) = source.downloads.items()
        return hub.fetch(repository, name, download.checksum, _advice(source, name))
    folder = _download_folder(source)
    folder.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(folder.with_name(f"{source.name}.lock")):  # Jobs share their downloads.
        for name in source.downloads:
            _download(source, name, folder)
    return folder


def to_download(source: Source) -> int:
    """About how many bytes `fetch` would still have to get."""
    if folder := _local_folder(source):
        _files(source, folder)
        return 0
    if repository := _on_the_hub(source):
        return 0 if hub.cached(repository, *source.downloads) else source.size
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
    return digest(_hash_files(source, folder))


def mark_copies(dataset: Dataset, sources: Iterable[Source], raw: Mapping[str, Path]) -> Dataset:
    """Records the copies in `DISCO_DATA` that differ from their checksums, or have none to meet.

    Data that come from one that differs are never the original ones.
    """
    altered, unpacked = [], []
    for source in filter(_local_folder, sources):
        found = _hash_files(source, folder := raw[source.name])
        pins = {name: each.checksum for name, each in source.downloads.items() if each.checksum}
        if pins.keys() - found.keys():
            unpacked.append(source.name)
        for name in (name for name in pins if name in found):
            algorithm, _, pinned = pins[name].lower().rpartition(":")
            actual = pooch.file_hash(folder / name, algorithm) if algorithm else found[name]
            if actual != pinned:
                print(f"Warning: {folder / name} differs from the published file.", file=sys.stderr)
                altered.append(f"{source.name}/{name}")
    kind = "substitute" if altered and dataset.kind == "original" else dataset.kind
    return dataset.model_copy(update={"kind": kind, "altered": altered, "unpacked": unpacked})


def hash_again(name: str) -> str | None:
    """The present hash of a user's own source that was hashed here before, without its code."""
    known = _KnownHashes.find(_hashes_path(name)) if Path(name).name == name else None
    if not known or not known.own:
        return None
    if known.suffixes is not None:
        source = own_folder(name, str(known.own), known.suffixes)
    else:
        first, *others = (known.own / file for file in known.files)
        source = own_file(name, str(first), refers_to=lambda _: others)
    try:
        return digest(_hash_files(source, known.own))
    except (InputError, OSError):
        return "missing"


def hashed_paths(source: Source, folder: Path) -> list[Path]:
    """The files, or the folder, that the source's hash stands for."""
    return _files(source, folder) if source.file or source.folder else [folder]


def _download(source: Source, name: str, folder: Path) -> None:
    download, failures = source.downloads[name], []
    for url in (download.url, *download.mirrors):
        registry, urls = {name: download.checksum}, {name: url}
        host = pooch.Pooch(folder, "", registry, urls, retry_if_failed=_RETRIES)
        try:
            host.fetch(name, downloader=Resumable(_partial(folder / name)))
            return
        except (OSError, ValueError, HopelessError) as error:
            tries = "" if isinstance(error, HopelessError) else f" in {_RETRIES + 1} tries"
            cause = "its checksum is not the pinned one" if type(error) is ValueError else error
            failures.append(f"Cannot download {url}{tries}: {cause}.")
            if isinstance(error, NoRoomError):
                break
    raise InputError("\n".join([*failures, _advice(source, name)]))


def _advice(source: Source, name: str) -> str:
    advice = source.advice or f"Save it as $DISCO_DATA/{source.name}/{name}."
    return f"To supply it by hand: {advice}"


def _on_the_hub(source: Source) -> str | None:
    """Its repository, unless the project's own downloads have a copy already."""
    here = all((_download_folder(source) / name).exists() for name in source.downloads)
    return None if here else source.repository


def _download_folder(source: Source) -> Path:
    return cache_folder() / "downloads" / source.name


def _partial(path: Path) -> Path:
    return path.with_name(f"{path.name}.partial")


def _local_folder(source: Source) -> Path | None:
    if source.file:
        return source.file.parent
    if source.folder:
        return source.folder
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
        with watch.ignoring(folder):
            return [source.file, *(source.refers_to(source.file) if source.refers_to else ())]
    if source.folder:
        if not folder.is_dir():
            raise InputError(f"{folder} is not a folder")
        found = _walk(folder, {home() / "results", home() / "mlruns"})
        return [p for p in found if not source.suffixes or p.suffix.lower() in source.suffixes]
    matches = (path for pattern in source.patterns for path in folder.glob(pattern))
    if unpacked := [path for path in matches if path.is_file()]:
        return unpacked
    expected = [folder / name for name in source.downloads]
    if missing := [path for path in expected if not path.is_file()]:
        raise InputError(
            f"{missing[0]} is missing. Put it there, or remove {folder} to have it downloaded."
        )
    return expected


def _walk(folder: Path, skipped: set[Path]) -> Iterator[Path]:
    """Its files, but for hidden ones. It follows links, and enters no folder twice."""
    skipped.add(folder.resolve())
    for path in sorted(folder.glob("[!.]*")):
        if path.is_file():
            yield path
        elif path.is_dir() and path.resolve() not in skipped:
            yield from _walk(path, skipped)


def _hashes_path(name: str) -> Path:
    return cache_folder() / "hashes" / f"{name}.json"


def _hash_files(source: Source, folder: Path) -> dict[str, str]:
    """Read only the files that have changed since they were last hashed."""
    cache = _hashes_path(source.name)
    before = _KnownHashes.find(cache) or _KnownHashes()
    known, files = before.files, {}
    for path in tqdm(_files(source, folder), f"Hashing {source.name}", delay=5, disable=None):
        name, stat = Path(os.path.relpath(path, folder)).as_posix(), path.stat()
        stamp = f"{stat.st_ino} {stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}"
        unchanged = name in known and known[name][0] == stamp
        if not unchanged and stat.st_size > 10**9:
            print(f"Hashing {path} ({stat.st_size / 1e9:.0f} GB), this once", flush=True)
        files[name] = known[name] if unchanged else (stamp, hash_file(path))
    own = folder if source.file or source.folder else None
    now = _KnownHashes(files=files, own=own, suffixes=source.suffixes if source.folder else None)
    if now != before:
        now.write(cache)
    return {name: sha256 for name, (_, sha256) in files.items()}
