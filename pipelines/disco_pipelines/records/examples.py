"""Per-example results, in Parquet."""

import hashlib
import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from disco.errors import InputError
from disco.files import atomic, check_format
from disco.scoring.bootstrap import consecutive_blocks, interval
from disco.scoring.uncertainty import BLOCK, CONFUSION, resample, summarise
from disco_pipelines.records.trials import DataKind

FORMAT = 1

_MOST_REMEMBERED = 1000
_SMALL_FILE = 2**18
_ALWAYS_READ, _MOST_EXPANSION = 10**8, 1000
_RESAMPLED: dict[bytes, dict[str, NDArray]] = {}


@dataclass(frozen=True)
class Cell:
    """A mean over `n` examples, its standard error, its 95% interval, and the file behind it."""

    mean: float
    sem: float | None = None
    n: int | None = None
    interval: tuple[float, float] | None = None
    source: Path | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Examples:
    """Results for each example, which are stored as a Parquet file.

    Attributes:
        columns: Arrays with one row an example. Those with a single axis are metrics, and
            `weight_<metric>` weighs that metric's mean.
        video: Whether the examples are consecutive frames, which widens the intervals.
    """

    ids: list[str]
    columns: dict[str, NDArray]
    data: DataKind
    video: bool = False
    source: Path | None = None

    def blocks(self, among: NDArray | slice = slice(None)) -> NDArray:
        """The groups of examples that a bootstrap draws together."""
        if BLOCK in self.columns:
            return self.columns[BLOCK][among]
        return consecutive_blocks(len(np.arange(len(self.ids))[among]), video=self.video)

    def cells(self, among: NDArray | slice = slice(None)) -> dict[str, Cell]:
        """Each metric's mean with its error bars, over all examples or those `among` picks."""
        columns = {name: each[among] for name, each in self.columns.items()}
        resampled = resample_once(columns, blocks := self.blocks(among))
        return {
            name: Cell(*pair, len(blocks), interval(resampled[name], blocks), self.source)
            for name, pair in summarise(columns).items()
        }

    def write(self, path: Path) -> None:
        columns = {name: _to_arrow(values) for name, values in self.columns.items()}
        about = json.dumps({"format": FORMAT, "data": self.data, "video": self.video})
        with atomic(path) as scratch:
            pq.write_table(
                pa.table({"id": self.ids, **columns}, metadata={"disco": about}), scratch
            )

    @classmethod
    def read(cls, path: Path) -> "Examples":
        try:
            content = path.read_bytes()
            about, ids, columns = (_decode_once if len(content) < _SMALL_FILE else _decode)(content)
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"{path} is missing or damaged: run `dvc repro`") from error
        check_format(path, about.get("format"), FORMAT)
        columns = {name: values.copy() for name, values in columns.items()}
        return cls(list(ids), columns, about["data"], about["video"], path)


def _decode(content: bytes) -> tuple[dict[str, Any], list[str], dict[str, NDArray]]:
    file = pq.ParquetFile(pa.BufferReader(content))
    groups = map(file.metadata.row_group, range(file.num_row_groups))
    chunks = (group.column(at) for group in groups for at in range(group.num_columns))
    size = sum(chunk.num_values + chunk.total_uncompressed_size for chunk in chunks)
    if size > max(_ALWAYS_READ, _MOST_EXPANSION * len(content)):
        raise ValueError("it unpacks to far more than any results do")
    table = file.read(use_threads=len(content) >= _SMALL_FILE)
    about = json.loads((table.schema.metadata or {})[b"disco"])
    arrays = {name: table[name].combine_chunks() for name in table.column_names}
    ids = arrays.pop("id").to_pylist()
    return about, ids, {name: _from_arrow(array) for name, array in arrays.items()}


_decode_once = lru_cache(maxsize=256)(_decode)
"""Tables and claims read each file many times. By its content, no edit can go unseen."""


def resample_once(columns: Mapping[str, NDArray], blocks: NDArray) -> dict[str, NDArray]:
    """`resample`, remembered by content: tables and claims ask for the same file many times."""
    used = {name: each for name, each in columns.items() if each.ndim == 1 or name == CONFUSION}
    content = hashlib.sha256()
    for name, values in (("", blocks), *used.items()):
        content.update(f"{name} {values.dtype} {values.shape}".encode() + values.tobytes())
    if (key := content.digest()) not in _RESAMPLED:
        if len(_RESAMPLED) >= _MOST_REMEMBERED:
            _RESAMPLED.clear()
        _RESAMPLED[key] = resample(used, blocks)
    return _RESAMPLED[key]


def _to_arrow(values: NDArray) -> pa.Array:
    """Further axes become nested lists of fixed size."""
    array = pa.array(values.ravel())
    for size in reversed(values.shape[1:]):
        array = pa.FixedSizeListArray.from_arrays(array, size)
    return array


def _from_arrow(array: pa.Array) -> NDArray:
    shape = [len(array)]
    while pa.types.is_fixed_size_list(array.type):
        shape.append(array.type.list_size)
        array = array.flatten()
    return np.asarray(array).reshape(shape)
