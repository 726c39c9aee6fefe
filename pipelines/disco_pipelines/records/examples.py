"""Per-example results, in Parquet."""

import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from disco.errors import InputError
from disco.files import atomic, check_format
from disco.scoring.uncertainty import (
    TOO_FEW,
    WEIGHT,
    Dependence,
    ErrorBar,
    Statistic,
    estimate,
    statistics,
)
from disco_pipelines.records.trials import DataKind

FORMAT = 1

_MOST_NAMED = 3
_SMALL_FILE = 2**18
_ALWAYS_READ, _MOST_EXPANSION = 10**8, 1000

Measure = Callable[[Mapping[str, NDArray]], Mapping[str, Statistic]]
"""Computes metrics from the columns of a per-example file."""


@dataclass(frozen=True)
class Cell:
    """A mean over `n` examples, its standard error, its 95% interval, and the file behind it.

    Attributes:
        seeds: How many seeds it is the mean of. Its errors count their spread too.
        independent_sem: The standard error over examples alone, taken as independent.
        note: Why it lacks its error bars, or why its mean is not finite.
        other_sources: The files of the seeds after the first.
    """

    mean: float
    sem: float | None = None
    n: int | None = None
    interval: tuple[float, float] | None = None
    source: Path | None = field(default=None, compare=False)
    seeds: int = 1
    independent_sem: float | None = None
    note: str = ""
    other_sources: tuple[Path, ...] = field(default=(), compare=False)

    @classmethod
    def of(cls, bar: ErrorBar, count: int) -> "Cell":
        note = TOO_FEW if bar.too_few else ""
        return cls(
            bar.mean, bar.sem, count, bar.interval, independent_sem=bar.independent_sem, note=note
        )

    @property
    def failed(self) -> bool:
        return not math.isfinite(self.mean)

    @property
    def sources(self) -> tuple[Path, ...]:
        return (self.source, *self.other_sources) if self.source else ()

    def with_sources(self, paths: Sequence[Path]) -> "Cell":
        return replace(self, source=next(iter(paths), None), other_sources=tuple(paths[1:]))


@dataclass(frozen=True)
class Examples:
    """Results for each example, which are stored as a Parquet file.

    Attributes:
        columns: Arrays with one row an example. Those with a single axis are metrics, and
            `weight_<metric>` weighs that metric's mean.
        video: Whether the examples stand in time order, as frames or days do.
    """

    ids: list[str]
    columns: dict[str, NDArray]
    data: DataKind
    video: bool = False
    source: Path | None = None

    def take(self, among: NDArray | slice) -> "Examples":
        """Some of the examples, by a mask, their places or a slice."""
        ids = [self.ids[at] for at in np.arange(len(self.ids))[among]]
        return replace(self, ids=ids, columns={k: v[among] for k, v in self.columns.items()})

    def not_finite(self) -> list[str]:
        """The ids of the examples that count towards a metric, and on which it is not finite."""
        odd = np.zeros(len(self.ids), bool)
        for name, values in self.columns.items():
            if values.ndim == 1 and values.dtype.kind == "f":
                odd |= ~np.isfinite(values) & (self.columns.get(WEIGHT + name, 1) != 0)
        return [self.ids[at] for at in np.flatnonzero(odd)]

    def cells(self, among: NDArray | slice = slice(None)) -> dict[str, Cell]:
        """Each metric's mean with its error bars, over all examples or those `among` picks."""
        return mean_cells([self.take(among)])

    def write(self, path: Path) -> None:
        if "id" in self.columns:
            raise InputError("the name `id` is kept for the examples' ids: rename that result")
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


def mean_cells(seeds: Sequence[Examples], measure: Measure = statistics) -> dict[str, Cell]:
    """Each metric's mean over some seeds' results on the same examples, with its error bars."""
    first, cells = seeds[0], {}
    sources = [seed.source for seed in seeds if seed.source]
    for name, found in _by_metric(seeds, measure).items():
        cell = Cell.of(estimate(found, _dependence(first)), len(first.ids))
        note = _why_not_finite(seeds, name) if cell.failed else cell.note
        cells[name] = replace(cell, seeds=len(seeds), note=note).with_sources(sources)
    return cells


def differences(ones: Sequence[Examples], others: Sequence[Examples]) -> dict[str, Cell]:
    """The paired difference of two means over seeds, in each metric that is finite in both.

    There is none unless they are of the same examples. Results of the same trials are paired
    seed by seed too.
    """
    first = ones[0]
    if (first.ids, first.data) != (others[0].ids, others[0].data):
        return {}
    ours, theirs = (_by_metric(side, statistics) for side in (ones, others))
    trials = [[seed.source and seed.source.name for seed in side] for side in (ones, others)]
    cells = {}
    for name in (name for name in ours if name in theirs):
        seeds, minus = ours[name], theirs[name]
        if all(trials[0]) and trials[0] == trials[1]:
            seeds, minus = [a - b for a, b in zip(seeds, minus, strict=True)], []
        cells[name] = Cell.of(estimate(seeds, _dependence(first), minus), len(first.ids))
    return {name: cell for name, cell in cells.items() if not cell.failed}


def _by_metric(seeds: Sequence[Examples], measure: Measure) -> dict[str, list[Statistic]]:
    found = [measure(seed.columns) for seed in seeds]
    names = (name for name in found[0] if all(name in metrics for metrics in found))
    return {name: [metrics[name] for metrics in found] for name in names}


def _dependence(examples: Examples) -> Dependence:
    return Dependence.of(examples.columns, ordered=examples.video)


def _why_not_finite(seeds: Sequence[Examples], metric: str) -> str:
    ids = seeds[0].ids
    odd = np.zeros((len(seeds), len(ids)), bool)
    for row, seed in zip(odd, seeds, strict=True):
        weights = seed.columns.get(WEIGHT + metric, 1)
        row |= ~np.isfinite(seed.columns.get(metric, 0)) & (weights != 0) | ~np.isfinite(weights)
    if not (places := np.flatnonzero(odd.any(0))).size:
        return "undefined, as no example counts towards it"
    # A table gets shared, and an id may name a person.
    named = ", ".join(f"number {at + 1}" for at in places[:_MOST_NAMED])
    if len(places) > _MOST_NAMED:
        named += f" and {len(places) - _MOST_NAMED:,} more"
    among = f", with {odd.any(1).sum()} of {len(seeds)} seeds" if len(seeds) > 1 else ""
    return f"not finite on {len(places):,} of {len(ids):,} examples ({named}){among}"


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
