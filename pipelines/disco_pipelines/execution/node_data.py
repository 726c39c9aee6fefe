"""The files of the prepared data: their names and hashes, and their way to a cluster's nodes."""

import os
import socket
from collections.abc import Mapping
from pathlib import Path

from filelock import FileLock

from disco.errors import InputError
from disco.training.split_files import hash_split
from disco_pipelines.evidence.splits import SPLITS
from disco_pipelines.execution.jobs import SweepError
from disco_pipelines.records.documents import hash_file
from disco_pipelines.records.storage import Place, copy, upload_once
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import PRETRAINED


def node_cache() -> Path:
    return Path(os.environ.get("DISCO_CACHE") or "~/.cache/disco-nets").expanduser().resolve()


def file_name(name: str) -> str:
    """Returns `train.h5` for the split `train`, and any other name as it is."""
    return f"{name}.h5" if name in SPLITS else name


def prepared(folder: Path, name: str) -> Path:
    return folder / file_name(name)


def pretrained_in(folder: Path) -> Path | None:
    """Returns the weights that trials start from, if `prepare` has written any."""
    return folder / PRETRAINED if (folder / PRETRAINED).exists() else None


def hash_prepared(path: Path, name: str) -> str:
    return hash_split(path) if name.removesuffix(".h5") in SPLITS else hash_file(path)


def share(folder: Path, hashes: Mapping[str, str], store: Store) -> None:
    """Uploads the files that the store lacks."""
    for name, sha256 in hashes.items():
        upload_once(prepared(folder, name), _in_store(store, sha256))


def fetch_once(store: Store, name: str, sha256: str) -> Path:
    """Returns this node's copy of a prepared file, after fetching and checking it if need be."""
    source, kept = _in_store(store, sha256), node_cache() / "data" / sha256
    kept.parent.mkdir(parents=True, exist_ok=True)
    with FileLock(kept.with_suffix(".lock")):  # The system's own lock, which ends with its holder.
        try:
            source.stat()  # Even with a copy at hand, since the trial must end up in this store.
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
