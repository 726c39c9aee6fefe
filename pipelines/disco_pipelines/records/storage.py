"""Shared storage: a mounted folder, or S3 behind the part of `Path` that the store uses."""

import os
import shutil
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

from pyarrow import fs

from disco.errors import InputError
from disco.files import atomic

_S3 = "s3://"
_CHUNK = 2**24


class _Stat(NamedTuple):
    st_size: int
    st_mtime_ns: int


@dataclass(frozen=True)
class S3Path:
    """An S3 key with the methods of `Path` that the store needs.

    It holds no credentials, since it is sent between nodes, each of which uses its own. It is built
    on PyArrow, which is needed anyway, and which caches no listings: other nodes write here too.
    """

    key: str

    def __str__(self) -> str:
        return _S3 + self.key

    def __truediv__(self, name: str) -> "S3Path":
        return S3Path(f"{self.key}/{name}")

    @property
    def name(self) -> str:
        return self.key.rpartition("/")[2]

    def glob(self, pattern: str) -> Iterator["S3Path"]:
        infos = _connect().get_file_info(fs.FileSelector(self.key, allow_not_found=True))
        return (S3Path(info.path) for info in infos if fnmatchcase(info.base_name, pattern))

    def stat(self) -> _Stat:
        info = _connect().get_file_info(self.key)
        if not info.is_file:
            raise FileNotFoundError(str(self))
        return _Stat(info.size, info.mtime_ns)

    def open(self, mode: str) -> Any:
        if mode == "rb":
            return _connect().open_input_file(self.key)
        return _connect().open_output_stream(self.key, compression=None)

    def read_bytes(self) -> bytes:
        with self.open("rb") as file:
            return file.read()

    def write_bytes(self, content: bytes) -> None:
        with self.open("wb") as file:
            file.write(content)

    def unlink(self, missing_ok: bool = False) -> None:
        try:
            _connect().delete_file(self.key)
        except FileNotFoundError:
            if not missing_ok:
                raise


Place = Path | S3Path
"""A path in the store."""


def locate(address: str, base: Path) -> Place:
    """Parses `s3://bucket/prefix`, or a folder, which may be relative to `base`."""
    if "://" not in address:
        return base / Path(address).expanduser()
    key = address.removeprefix(_S3).strip("/")
    if not address.startswith(_S3) or not key or set(key) & set("@?:"):
        raise InputError(  # Without the address, which may hold a secret.
            "DISCO_STORE must be a folder or s3://bucket/prefix. Give credentials and an endpoint "
            "as AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL."
        )
    return S3Path(key)


def copy(source: Place, target: Place) -> None:
    """Copies a file in pieces, since a data set may be larger than memory."""
    whole = atomic(target) if isinstance(target, Path) else nullcontext(target)  # S3 is atomic.
    with source.open("rb") as file, whole as scratch, scratch.open("wb") as out:
        shutil.copyfileobj(file, out, _CHUNK)


def upload_once(source: Path, target: Place) -> None:
    """Copies to a target that is named by its hash, unless it is there in full already."""
    with suppress(FileNotFoundError):
        if target.stat().st_size == source.stat().st_size:
            return
    copy(source, target)


@cache
def _connect() -> fs.S3FileSystem:
    return fs.S3FileSystem(
        endpoint_override=os.environ.get("AWS_ENDPOINT_URL"),
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=6),
        allow_delayed_open=True,  # One request for a small file, instead of three.
    )
