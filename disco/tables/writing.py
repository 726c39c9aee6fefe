"""Predictions as CSV or Parquet."""

import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow.csv import CSVWriter

from disco.files import atomic, no_formula
from disco.tables.reading import is_parquet

_ROWS_AT_ONCE = 50_000


def write_table(path: Path, names: Sequence[str], chunks: Iterator[Sequence[NDArray]]) -> None:
    """Write the chunks, each an array for every column, as they come."""
    names = names if is_parquet(path) else [str(no_formula(name)) for name in names]
    chunks = chunks if is_parquet(path) else (list(map(_as_text, chunk)) for chunk in chunks)
    # Copied to Arrow's memory, since small arrays that wait would pin large blocks of the heap.
    batches = (pa.concat_batches([pa.record_batch(list(chunk), names)]) for chunk in chunks)
    first = next(batches)
    kind = pq.ParquetWriter if is_parquet(path) else CSVWriter
    with atomic(path) as scratch, kind(scratch, first.schema) as writer:
        together = max(1, _ROWS_AT_ONCE // len(first))  # Each write is a row group in Parquet.
        pending = itertools.chain([first], batches)
        while group := list(itertools.islice(pending, together)):
            writer.write_table(pa.Table.from_batches(group))


def _as_text(values: NDArray) -> NDArray:
    return np.array(list(map(no_formula, values.tolist()))) if values.dtype.kind in "OU" else values
