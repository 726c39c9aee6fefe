"""Uploads prepared datasets to shared storage, and caches a copy on each node."""

import os
import socket
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from disco.errors import InputError
from disco.training.split_files import hash_split
from disco_pipelines.evidence.splits import SPLITS
from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.storage import Place, copy, upload_once
from disco_pipelines.records.store import Store
from disco_pipelines.search.failures import SweepError


def node_cache() -> Path:
    return Path(os.environ.get("DISCO_CACHE") or "~/.cache/disco-nets").expanduser().resolve()


def file_name(name: str) -> str:
    """That of a split. Any other file of the prepared data has its own."""
    return f"{name}.h5" if name in SPLITS else name


def prepared(folder: Path, name: str) -> Path:
    return folder / file_name(name)


def hash_prepared(path: Path, name: str) -> str:
    return hash_split(path) if name.removesuffix(".h5") in SPLITS else hash_file(path)


def share(folder: Path, hashes: Mapping[str, str], store: Store) -> None:
    for name, sha256 in hashes.items():
        upload_once(prepared(folder, name), _in_store(store, sha256))


def fetch_once(store: Store, name: str, sha256: str) -> Path:
    """Returns this node's copy of a prepared file, after fetching and checking it if need be."""
    source, kept = _in_store(store, sha256), node_cache() / "data" / sha256
    kept.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(kept.with_suffix(".lock")):  # The system's own lock, which ends with its holder.
        try:
            source.stat()  # Also with a copy at hand: trials must not end up in a private folder.
        except FileNotFoundError:
            raise SweepError(
                f"The node {socket.gethostname()} cannot see {source}. "
                "Set DISCO_STORE to a folder that all nodes mount, or to s3://bucket/prefix."
            ) from None
        if not kept.exists():
            for leftover in kept.parent.glob(f".{sha256}.*.partial"):
                leftover.unlink()
            copy(source, unchecked := kept.with_suffix(".unchecked"))
            if not _matches(unchecked, name, sha256):
                unchecked.unlink()
                raise SweepError(f"{source} is damaged: delete it, and run again")
            unchecked.replace(kept)
    return kept


def _matches(path: Path, name: str, sha256: str) -> bool:
    try:
        return hash_prepared(path, name) == sha256
    except InputError:
        return False


def _in_store(store: Store, sha256: str) -> Place:
    return store.root / "data" / sha256
