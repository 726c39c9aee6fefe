"""Finds the header and the rows among the lines of a CSV file, or the rows of a sheet."""

import csv
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any

import pandas as pd
import pyarrow as pa

from disco.errors import InputError
from disco.tables.limits import check_size
from disco.tables.names import fold, match_names

HEADER_WITHIN = 50
SHEET = "sheet"
"""What stands for the delimiter of a workbook's table."""

_DELIMITERS = ",;\t|"
_BLANK = f"{_DELIMITERS} \r\n\u00a0"
"""A file that a second program has saved may have cells of nothing but that one's delimiters."""
_CELLS_AT_ONCE = 200_000
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_BREAK = re.compile(r"\r\n?|\n")

Record = tuple[int, list[str]]
"""A row's first line, and its cells."""


def from_csv(lines: Iterator[str], wanted: Sequence[str]) -> pd.DataFrame:
    top, candidates = list(itertools.islice(lines, HEADER_WITHIN)), []
    for delimiter in _DELIMITERS:
        reader = _reader(top, delimiter)
        with suppress(csv.Error):
            for record in reader:
                candidates.append((reader.line_num, record, delimiter))
    above, header, delimiter, notes = _find_header(candidates, wanted)
    between = delimiter if len(header) > 1 else "\t"  # A lone column may have decimal commas.
    reader = _reader(itertools.chain(top[above:], lines), between, strict=True)
    padded, long = f"{between} " in top[above - 1], []

    def records() -> Iterator[Record]:
        line = above + 1
        try:
            for record in reader:
                if (last := above + reader.line_num) > line:
                    _check_quotes(record, line, last, len(header), between, padded=padded)
                    long.append(line)
                yield line, record
                line = last + 1
        except csv.Error as error:
            raise InputError(f"line {line} has a quotation mark out of place: {error}") from error

    cells = _to_frame(header, records(), wanted, "line")
    cells.attrs |= {"delimiter": delimiter, "notes": notes + cells.attrs["notes"]}
    if long:
        cells.attrs["notes"].append(
            f"{len(long):,} row(s), the first on line {long[0]}, have a cell of several lines "
            "within quotation marks"
        )
    return cells


def from_sheet(rows: Sequence[Sequence[object]], wanted: Sequence[str]) -> pd.DataFrame:
    records = ((at, list(map(_as_text, row))) for at, row in enumerate(rows, start=1))
    top = list(itertools.islice(records, HEADER_WITHIN))
    above, header, _, notes = _find_header([(*each, SHEET) for each in top], wanted)
    cells = _to_frame(header, itertools.chain(top[above:], records), wanted, "row")
    cells.attrs |= {"delimiter": SHEET, "notes": notes + cells.attrs["notes"]}
    return cells


def names_found(rows: Iterable[Sequence[object]], wanted: Sequence[str]) -> int:
    """The most of the wanted names that any one row has."""
    folded = set(map(fold, wanted))
    return max((len(folded & {fold(_as_text(cell)) for cell in row}) for row in rows), default=0)


def _as_text(cell: object) -> str:
    """A number gets a form in which its point cannot be taken to group thousands."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and text[-3:].isdigit() else text


def _reader(lines: Any, delimiter: str, *, strict: bool = False) -> Any:
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict)


def _find_header(
    candidates: list[tuple[int, list[str], str]], wanted: Sequence[str]
) -> tuple[int, list[str], str, list[str]]:
    """Each candidate is a record's last line, its cells and its delimiter. Adds any notes."""

    def likeness(candidate: tuple[int, list[str], str]) -> tuple[int, int, int]:
        line, record, _ = candidate
        worded = sum(any(map(str.isalpha, cell)) for cell in record)
        return names_found([record], wanted), worded, -line

    if not any("".join(record).strip() for _, record, _ in candidates):
        raise InputError("it holds no table")
    line, header, delimiter = max(candidates, key=likeness)
    above = [(n, r) for n, r, d in candidates if d == delimiter and n < line and "".join(r).strip()]
    for earlier, record in above[:-1]:
        if names_found([record], wanted) == len(wanted) < sum(map(bool, record)):
            raise InputError(f"lines {earlier} and {line} are both headers: keep one table a file")
    skipped = f"{len(above)} line(s) above the header, on line {line}, are skipped"
    return line, header, delimiter, [skipped] * bool(above)


def _check_quotes(
    record: list[str], first: int, last: int, width: int, delimiter: str, *, padded: bool
) -> None:
    """Two stray quotation marks make one cell of the rows between them, with their delimiters."""
    inside = "".join(cell for cell in record if _BREAK.search(cell))
    in_prose = 0 if padded else inside.count(f"{delimiter} ")
    pieces = (piece for line in _BREAK.split(inside) for piece in line.split(delimiter))
    if inside.count(delimiter) - in_prose >= width - 1 and any(map(_NUMBER.fullmatch, pieces)):
        raise InputError(
            f"line {first} opens a quotation mark that only line {last} closes, which would make "
            "one row of those lines. Remove both marks, or the line breaks if they are one cell"
        )


def _to_frame(
    header: list[str], records: Iterator[Record], wanted: Sequence[str], unit: str
) -> pd.DataFrame:
    names = [name.strip() if name.strip(_BLANK) else "" for name in header]
    match_names(filter(None, names), wanted)
    check_size(1, len(header))
    blank: list[int] = []
    rows, count, lines = _whole_rows(records, len(header), blank), 0, []
    chunks: list[list[pa.Array]] = [[] for _ in header]
    while chunk := list(itertools.islice(rows, _CELLS_AT_ONCE // len(header))):
        check_size(count := count + len(chunk), len(header))
        numbers, cells = zip(*chunk, strict=True)
        lines.append(pa.array(numbers))
        for column, values in zip(chunks, zip(*cells, strict=True), strict=True):
            column.append(pa.array(values, pa.large_string()))
    index = pd.Index(pa.chunked_array(lines, pa.int64()).to_numpy(), name=unit)
    columns = [
        pd.Series(pd.arrays.ArrowStringArray(pa.chunked_array(each, "large_string")), index)
        for each in chunks
    ]
    named = {at: column for at, column in enumerate(columns) if names[at]}
    frame = pd.DataFrame(named, copy=False).rename(columns=names.__getitem__)
    frame.attrs["notes"] = [
        f"column {at + 1} has no name, and is left out"
        for at, column in enumerate(columns)
        if not names[at] and (column.str.strip(_BLANK) != "").any()
    ]
    if between := [line for line in blank if count and line < index[-1]]:
        frame.attrs["notes"].append(
            f"{len(between):,} blank row(s), the first on {unit} {between[0]}, are skipped"
        )
    return frame


def _whole_rows(records: Iterator[Record], width: int, blank: list[int]) -> Iterator[Record]:
    """Adds the lines of blank rows to `blank`."""
    for line, record in records:
        if not "".join(record).strip(_BLANK) and not len(record) == width == 1:
            blank.append(line)
        elif len(record) == width:
            yield line, record
        elif len(record) < width or "".join(record[width:]).strip(_BLANK):
            raise InputError(f"line {line} has {len(record)} cell(s), but the header has {width}")
        else:
            yield line, record[:width]
