"""Per-example results in Parquet, and the cells of a table that are computed from them."""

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

from disco.error_bars import (
    TOO_FEW,
    WEIGHT,
    Dependence,
    Statistic,
    estimate,
    statistics,
)
from disco.errors import InputError
from disco.files import atomic, check_format
from disco_pipelines.records.messages import some
from disco_pipelines.records.trials import DataKind

FORMAT = 1

_SMALL_FILE = 2**18
_ALWAYS_READ, _MOST_EXPANSION = 10**8, 1000
"""A file that unpacks to over so many bytes, and over so many times its size, is refused."""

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
        """Returns some of the examples, picked by a mask, by indices or by a slice."""
        ids = [self.ids[at] for at in np.arange(len(self.ids))[among]]
        return replace(self, ids=ids, columns={k: v[among] for k, v in self.columns.items()})

    def not_finite(self) -> list[str]:
        """Returns the ids of the examples on which a metric counts, and is not finite."""
        metrics = [k for k, v in self.columns.items() if v.ndim == 1 and v.dtype.kind == "f"]
        masks = [_not_finite(self, metric) for metric in metrics]
        return [self.ids[at] for at in np.flatnonzero(np.any(masks, 0))]

    def cells(self, among: NDArray | slice = slice(None)) -> dict[str, Cell]:
        """Returns each metric's mean and error bars, over all examples or those `among` picks."""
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
            decode = _decode_cached if len(content) < _SMALL_FILE else _decode
            about, ids, columns = decode(content)
        except (OSError, KeyError, ValueError) as error:
            raise InputError(f"{path} is missing or damaged: run `dvc repro`") from error
        check_format(path, about.get("format"), FORMAT)
        columns = {name: values.copy() for name, values in columns.items()}
        return cls(list(ids), columns, about["data"], about["video"], path)


def mean_cells(seeds: Sequence[Examples], measure: Measure = statistics) -> dict[str, Cell]:
    """Returns each metric's mean over seeds' results on the same examples, with its error bars."""
    cells = {}
    sources = [seed.source for seed in seeds if seed.source]
    for name, by_seed in _by_metric(seeds, measure).items():
        cell = _estimate(seeds[0], by_seed)
        note = _why_not_finite(seeds, name) if cell.failed else cell.note
        cells[name] = replace(cell, seeds=len(seeds), note=note).with_sources(sources)
    return cells


def differences(ones: Sequence[Examples], others: Sequence[Examples]) -> dict[str, Cell]:
    """Returns the paired difference of two means over seeds, in each metric where it is finite.

    The result is empty unless both are of the same examples. Results of the same trials are paired
    seed by seed too.
    """
    first = ones[0]
    if (first.ids, first.data) != (others[0].ids, others[0].data):
        return {}
    ours, theirs = (_by_metric(side, statistics) for side in (ones, others))
    trials = [[seed.source and seed.source.name for seed in side] for side in (ones, others)]
    same_trials = all(trials[0]) and trials[0] == trials[1]
    cells = {}
    for name, seeds in ours.items():
        if name in theirs and same_trials:
            cells[name] = _estimate(
                first, [a - b for a, b in zip(seeds, theirs[name], strict=True)]
            )
        elif name in theirs:
            cells[name] = _estimate(first, seeds, minus=theirs[name])
    return {name: cell for name, cell in cells.items() if not cell.failed}


def _by_metric(seeds: Sequence[Examples], measure: Measure) -> dict[str, list[Statistic]]:
    """Returns each seed's statistic, for the metrics that all seeds have."""
    by_seed = [measure(seed.columns) for seed in seeds]
    names = (name for name in by_seed[0] if all(name in metrics for metrics in by_seed))
    return {name: [metrics[name] for metrics in by_seed] for name in names}


def _estimate(
    examples: Examples, seeds: Sequence[Statistic], minus: Sequence[Statistic] = ()
) -> Cell:
    bar = estimate(seeds, Dependence.of(examples.columns, ordered=examples.video), minus)
    cell = Cell(bar.mean, bar.sem, len(examples.ids), bar.interval)
    return replace(cell, independent_sem=bar.independent_sem, note=TOO_FEW if bar.too_few else "")


def _not_finite(examples: Examples, metric: str) -> NDArray:
    """Returns a mask of the examples that keep a metric's mean from being finite."""
    values = examples.columns.get(metric, np.zeros(len(examples.ids)))
    weights = examples.columns.get(WEIGHT + metric, 1)
    return ~np.isfinite(values) & (weights != 0) | ~np.isfinite(weights)


def _why_not_finite(seeds: Sequence[Examples], metric: str) -> str:
    masks = np.array([_not_finite(seed, metric) for seed in seeds])
    # By number, since a table gets shared, and an id may name a person.
    numbers = [f"number {at + 1}" for at in np.flatnonzero(masks.any(0))]
    if not numbers:
        return "undefined, as no example counts towards it"
    text = f"not finite on {len(numbers):,} of {masks.shape[1]:,} examples ({some(numbers, 3)})"
    return f"{text}, with {masks.any(1).sum()} of {len(seeds)} seeds" if len(seeds) > 1 else text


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


_decode_cached = lru_cache(maxsize=256)(_decode)
"""Tables and claims read each file many times. The key is its content, so no edit goes unseen."""


def _to_arrow(values: NDArray) -> pa.Array:
    """Turns the axes after the first into nested lists of fixed size."""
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
