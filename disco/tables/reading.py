"""CSV and Parquet files, as people save them."""

import csv
import itertools
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from disco.errors import InputError
from disco.tables.limits import MAX_CSV_BYTES, check_size
from disco.tables.names import fold, match_names

_DELIMITERS = ",;\t|"
_HEADER_WITHIN_LINES = 50
_CELLS_AT_ONCE = 200_000


def read_cells(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    """A table's named columns, without its blank rows. All cells of a CSV file are text.

    The index holds each row's line. For CSV, `attrs` has the `delimiter`, and if blank rows were
    `skipped` between others, their count and the first one's line.

    Args:
        path: Parquet if it ends in `.parquet` or `.pq`, and otherwise CSV.
        wanted: Columns that it must have. The header is the line that names them.
    """
    try:
        size = path.stat().st_size
        if is_parquet(path):
            cells = _read_parquet(path)
        elif size > MAX_CSV_BYTES:
            raise InputError(f"it is over the limit of {MAX_CSV_BYTES / 1e9:.0f} GB for CSV")
        else:
            cells = _read_csv(path, wanted)
        match_names(cells.columns, wanted)
    except UnicodeError as error:
        raise InputError("it is not UTF-8 text: save it as CSV UTF-8, or as Parquet") from error
    except pa.ArrowException as error:
        raise InputError(f"it is not a whole Parquet file: {error}") from error
    except OSError as error:
        raise InputError(error.strerror or str(error)) from error
    if not len(cells):
        raise InputError("it has no rows below its header")
    return cells


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


def _read_parquet(path: Path) -> pd.DataFrame:
    with pq.ParquetFile(path) as file:
        check_size(file.metadata.num_rows, file.metadata.num_columns)
        names = [name for name in file.schema_arrow.names if not name.startswith("__index_level_")]
        cells = file.read(names).to_pandas(ignore_metadata=True)
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="row"))


def _read_csv(path: Path, wanted: Sequence[str]) -> pd.DataFrame:
    with path.open(encoding="utf-8-sig", newline="") as file:
        delimiter, above, header = _find_header(
            list(itertools.islice(file, _HEADER_WITHIN_LINES)), wanted
        )
        file.seek(0)
        match_names([name for name in header if name.strip()], wanted)
        check_size(1, len(header))
        between = delimiter if len(header) > 1 else "\t"  # A lone column may have decimal commas.
        reader = _reader(itertools.islice(file, above, None), between, strict=True)
        blank: list[int] = []
        rows, count = _rows(reader, above, len(header), blank), 0
        chunks: list[list[pa.Array]] = [[] for _ in header]
        lines = []
        while chunk := list(itertools.islice(rows, _CELLS_AT_ONCE // len(header))):
            check_size(count := count + len(chunk), len(header))
            numbers, records = zip(*chunk, strict=True)
            lines.append(pa.array(numbers))
            for column, values in zip(chunks, zip(*records, strict=True), strict=True):
                column.append(pa.array(values, pa.large_string()))
    index = pd.Index(pa.chunked_array(lines, pa.int64()).to_numpy(), name="line")
    named = {
        at: pd.Series(pd.arrays.ArrowStringArray(pa.chunked_array(column, "large_string")), index)
        for at, column in enumerate(chunks)
        if header[at].strip()
    }
    cells = pd.DataFrame(named, copy=False).rename(columns=lambda at: header[at].strip())
    cells.attrs["delimiter"] = delimiter
    if between_rows := [line for line in blank if count and line < index[-1]]:
        cells.attrs["skipped"] = len(between_rows), between_rows[0]
    return cells


def _reader(lines: Any, delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(lines: list[str], wanted: Sequence[str]) -> tuple[str, int, list[str]]:
    """The delimiter, the count of lines down to the header's end, and the header's cells."""
    candidates = []
    for delimiter in _DELIMITERS:
        reader = _reader(lines, delimiter)
        with suppress(csv.Error):
            for record in reader:
                candidates.append((delimiter, reader.line_num, record))
    folded = set(map(fold, wanted))

    def likeness(candidate: tuple[str, int, list[str]]) -> tuple[int, int, int]:
        _, line, record = candidate
        worded = sum(any(map(str.isalpha, cell)) for cell in record)
        return len(folded.intersection(map(fold, record))), worded, -line

    if not any(line.strip() for line in lines) or not candidates:
        raise InputError("it holds no table")
    return max(candidates, key=likeness)


def _rows(reader: Any, above: int, width: int, blank: list[int]) -> Iterator[tuple[int, list[str]]]:
    """Yields each row with its line number, and adds those of blank rows to `blank`."""
    line = above + 1
    try:
        for record in reader:
            if "".join(record).strip() or len(record) == width == 1:
                if len(record) < width or "".join(record[width:]).strip():
                    raise InputError(
                        f"line {line} has {len(record)} cell(s), but the header has {width}"
                    )
                yield line, record[:width]
            else:
                blank.append(line)
            line = above + reader.line_num + 1
    except csv.Error as error:
        raise InputError(f"line {line} has a quotation mark out of place: {error}") from error
