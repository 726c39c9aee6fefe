"""A prepared split in HDF5: an `id` for each example, and arrays with one row an example."""

import hashlib
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.files import atomic, check_format

FORMAT = 1
_ROWS_AT_ONCE = 1024


def write_split(path: Path, ids: Sequence[str], chunks: Iterable[Mapping[str, NDArray]]) -> None:
    """Write consecutive chunks of rows as they come. The file appears only once it is whole."""
    with atomic(path) as scratch, h5py.File(scratch, "w") as file:
        file.attrs["format"] = FORMAT
        file["id"] = np.array([name.encode() for name in ids])
        written = 0
        for chunk in chunks:
            for name, rows in chunk.items():
                if name not in file:
                    file.create_dataset(name, (len(ids), *rows.shape[1:]), rows.dtype)
                file[name][written : written + len(rows)] = rows
            written += len(rows)
        if written != len(ids):
            raise ValueError(f"{path} was given {written} rows for {len(ids)} ids")


def read_split(path: Path) -> tuple[list[str], dict[str, NDArray]]:
    """The ids and the arrays, in memory."""
    with _open(path) as file:
        arrays = {name: file[name][()] for name in file}
    return [name.decode() for name in arrays.pop("id")], arrays


def hash_split(path: Path) -> str:
    """The SHA-256 of the content, which does not depend on how HDF5 lays it out."""
    sha256 = hashlib.sha256()
    with _open(path) as file:
        for name in sorted(file):
            values = file[name]
            sha256.update(f"{name} {values.dtype.str} {values.shape}".encode())
            for start in range(0, len(values), _ROWS_AT_ONCE):
                sha256.update(values[start : start + _ROWS_AT_ONCE].tobytes())
    return sha256.hexdigest()


def hash_examples(path: Path, *, but: Sequence[str] = ()) -> tuple[list[str], NDArray]:
    """The ids, and (N, 16) bytes that tell each example's content from any other's."""
    with _open(path) as file:
        ids, hashes = [name.decode() for name in file["id"][()]], bytearray()
        arrays = [file[name] for name in sorted(file) if name not in ("id", *but)]
        for start in range(0, len(ids), _ROWS_AT_ONCE):
            for parts in zip(
                *(each[start : start + _ROWS_AT_ONCE] for each in arrays), strict=True
            ):
                hashes += hashlib.sha256(b"".join(part.tobytes() for part in parts)).digest()[:16]
    return ids, np.frombuffer(hashes, np.uint8).reshape(-1, 16)


@contextmanager
def _open(path: Path) -> Iterator[h5py.File]:
    try:
        with h5py.File(path) as file:
            check_format(path, file.attrs.get("format"), FORMAT)
            yield file
    except (OSError, KeyError, RuntimeError) as error:
        raise InputError(f"{path} is missing or damaged: `dvc repro` prepares it") from error
