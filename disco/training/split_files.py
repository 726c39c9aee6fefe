"""Reads and writes a prepared split: an HDF5 file of ids, and arrays with a row for each."""

import hashlib
import io
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.files import atomic, check_format

FORMAT = 1
_BYTES_AT_ONCE = 2**24


class _DeferredErrors(io.FileIO):
    """A file that raises its write errors only when asked, since HDF5 crashes on meeting one."""

    error: OSError | None = None

    def write(self, content: Any) -> int:
        left = whole = memoryview(content).cast("B")
        with self._noting():
            while left:
                left = left[super().write(left) :]
        return len(whole)

    def truncate(self, size: int | None = None) -> int:
        with self._noting():
            super().truncate(size)
        return size or 0

    def raise_any(self) -> None:
        if self.error:
            raise self.error

    def __exit__(self, *_: object) -> None:
        self.close()
        self.raise_any()

    @contextmanager
    def _noting(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            self.error = self.error or error


def write_split(path: Path, ids: Sequence[str], chunks: Iterable[Mapping[str, NDArray]]) -> None:
    """Writes one split of a data set. The file appears only once it is whole.

    Args:
        path: Such as `out / "train.h5"`.
        ids: A name for each example, which no other split may have.
        chunks: Consecutive parts of the split, each a dict of arrays with one row an example.
            A generator keeps the memory small.
    """
    with (
        atomic(path) as scratch,
        _DeferredErrors(scratch, "w+") as raw,
        h5py.File(raw, "w") as file,
    ):
        file.attrs["format"] = FORMAT
        file["id"] = np.array([name.encode() for name in ids])
        written = 0
        for chunk in chunks:
            for name, rows in chunk.items():
                if name not in file:
                    file.create_dataset(name, (len(ids), *rows.shape[1:]), rows.dtype)
                file[name][written : written + len(rows)] = rows
            written += len(rows)
            raw.raise_any()
        if written != len(ids):
            raise ValueError(f"{path} was given {written} rows for {len(ids)} ids")


def read_split(
    path: Path, *, only: Sequence[str] | None = None
) -> tuple[list[str], dict[str, NDArray]]:
    """Reads a split's ids and its arrays into memory: all of them, or `only` the named ones."""
    with open_split(path) as file:
        arrays = {name: file[name][()] for name in (file if only is None else ("id", *only))}
    return [name.decode() for name in arrays.pop("id")], arrays


def hash_split(path: Path) -> str:
    """The SHA-256 of the content, which does not depend on how HDF5 lays it out."""
    sha256 = hashlib.sha256()
    with open_split(path) as file:
        for name in sorted(file):
            values = file[name]
            sha256.update(f"{name} {values.dtype.str} {values.shape}".encode())
            for rows in _slices(len(values), values.nbytes):
                sha256.update(values[rows].tobytes())
    return sha256.hexdigest()


def hash_examples(path: Path, *, but: Sequence[str] = ()) -> tuple[list[str], NDArray]:
    """Returns the ids, and a hash of 16 bytes for each example's content, as (N, 16)."""
    with open_split(path) as file:
        ids, hashes = [name.decode() for name in file["id"][()]], bytearray()
        arrays = [file[name] for name in sorted(file) if name not in ("id", *but)]
        for rows in _slices(len(ids), sum(array.nbytes for array in arrays)):
            for parts in zip(*(array[rows] for array in arrays), strict=True):
                hashes += hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()[:16]
    return ids, np.frombuffer(hashes, np.uint8).reshape(-1, 16)


@contextmanager
def open_split(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path) as file:
            check_format(path, file.attrs.get("format"), FORMAT)
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is missing or damaged: `dvc repro` prepares it") from error


def _slices(count: int, size: int) -> Iterator[slice]:
    """Cuts `count` rows, of `size` bytes in all, into parts that take little memory."""
    step = max(1, _BYTES_AT_ONCE * count // max(1, size))
    return (slice(start, start + step) for start in range(0, count, step))
