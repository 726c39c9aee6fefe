"""Reads a table's file into cells, and writes predictions. It knows CSV, workbooks and Parquet."""

import bz2
import codecs
import csv
import gzip
import io
import itertools
import lzma
import re
import zipfile
import zlib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray
from pyarrow.csv import CSVWriter

from disco import file_kinds
from disco.errors import InputError
from disco.files import atomic, no_formula
from disco.tabular.data.cells import ReadOptions
from disco.tabular.data.checks import check_size, list_names, match_names, normalise_name

MAX_CSV_BYTES = 2 * 10**9

_PARQUET = (".parquet", ".pq")
_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_OPENERS = {".gz": gzip.GzipFile, ".bz2": bz2.BZ2File, ".xz": lzma.LZMAFile}
_DELIMITERS = ",;\t|"
_SHEET = "sheet"
"""Stands for the delimiter of a workbook's table."""
_BLANK = f"{_DELIMITERS} \r\n\u00a0"
"""A file that a second program has saved may have cells of nothing but that one's delimiters."""
_HEADER_WITHIN, _LONGEST_LINE = 50, 2**24
_CELLS_READ_AT_ONCE, _ROWS_WRITTEN_AT_ONCE = 200_000, 50_000
_NUMBER = re.compile(r"\W*\d[\d\W]*")
_BREAK = re.compile(r"\r\n?|\n")

Record = tuple[int, list[str]]
"""A row's first line, and its cells."""


def read_cells(path: Path, wanted: Sequence[str], options: ReadOptions) -> pd.DataFrame:
    """Reads a table's named columns, without its blank rows. Cells are text, except in Parquet.

    The index holds each row's line. `attrs` has `notes` on what was skipped, and the `delimiter`.

    Args:
        path: Its suffix gives its format. An unknown suffix means CSV.
        wanted: Columns that it must have. The header is the line that names them.
    """
    is_workbook = path.suffix.lower() in _WORKBOOKS
    if options.sheet and not is_workbook:
        raise InputError(f"it is no workbook, and so takes no {options.prefix}sheet")
    try:
        if path.suffix.lower() in _PARQUET:
            cells = _read_parquet(path)
        elif is_workbook and file_kinds.kind_of(path) not in (file_kinds.TEXT, file_kinds.UTF16):
            cells = _read_workbook(path, wanted, options)
        else:
            cells = _read_csv(path, wanted, options)
        match_names(cells.columns, wanted)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(getattr(error, "strerror", "") or f"it is damaged: {error}") from error
    if not len(cells):
        raise InputError("it has no rows below its header")
    return cells


def write_table(path: Path, names: Sequence[str], chunks: Iterator[Sequence[NDArray]]) -> None:
    """Writes CSV or Parquet as the chunks come. A chunk has an array for each column."""
    is_parquet = path.suffix.lower() in _PARQUET
    if not is_parquet:
        names = [str(no_formula(name)) for name in names]
        chunks = (list(map(_without_formulas, chunk)) for chunk in chunks)
    # Copied to Arrow's memory, since small arrays that wait would pin large blocks of the heap.
    batches = (pa.concat_batches([pa.record_batch(list(chunk), names)]) for chunk in chunks)
    first = next(batches)
    kind = pq.ParquetWriter if is_parquet else CSVWriter
    with atomic(path) as scratch, kind(scratch, first.schema) as writer:
        together = max(1, _ROWS_WRITTEN_AT_ONCE // len(first))  # A row group, in Parquet.
        pending = itertools.chain([first], batches)
        while group := list(itertools.islice(pending, together)):
            writer.write_table(pa.Table.from_batches(group))


def _without_formulas(values: NDArray) -> NDArray:
    return np.array(list(map(no_formula, values.tolist()))) if values.dtype.kind in "OU" else values


def _check_kind(path: Path, *expected: str) -> None:
    if path.is_file() and (kind := file_kinds.kind_of(path)) not in expected:
        raise InputError(
            f"it is {kind}. A table is CSV, which may end in .gz, .bz2, .xz or .zip; a workbook "
            "that ends in .xlsx, .xls or .ods; or Parquet that ends in .parquet"
        )


def _check_bytes(count: int) -> None:
    if count > MAX_CSV_BYTES:
        raise InputError(f"it is over the limit of {MAX_CSV_BYTES / 1e9:.0f} GB: use Parquet")


def _read_parquet(path: Path) -> pd.DataFrame:
    _check_kind(path, file_kinds.PARQUET)
    try:
        with pq.ParquetFile(path) as file:
            check_size(file.metadata.num_rows, file.metadata.num_columns)
            names = [n for n in file.schema_arrow.names if not n.startswith("__index_level_")]
            cells = file.read(names).to_pandas(ignore_metadata=True)
    except pa.ArrowException as error:
        raise InputError(f"it is not a whole Parquet file: {error}") from error
    return cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="row"))


def _read_workbook(path: Path, wanted: Sequence[str], options: ReadOptions) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    _check_kind(path, file_kinds.WORKBOOK)
    _check_bytes(path.stat().st_size)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            _check_bytes(sum(member.file_size for member in zipped.infolist()))
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if options.sheet and options.sheet not in names:
                raise InputError(f"it has no sheet {options.sheet!r}, only {list_names(names)}")
            found, unread = {}, []
            for name in [options.sheet] if options.sheet else names:
                try:
                    sheet = book.get_sheet_by_name(name)
                except CalamineError as error:  # One far-off cell makes a sheet too large.
                    unread.append(f"the sheet {name!r} is damaged, or has a far-off cell: {error}")
                    continue
                if sheet.height:
                    top = sheet.to_python(skip_empty_area=False, nrows=_HEADER_WITHIN)
                    found[name] = max((_names_found(row, wanted) for row in top), default=0)
                    if found[name] == max(found.values()):
                        chosen = sheet
    except CalamineError as error:
        raise InputError(f"it is not a whole workbook, or has a password: {error}") from error
    most = max(found.values(), default=0)
    if unread and most < len(wanted):
        raise InputError(unread[0])
    if not found:
        raise InputError("it holds no table")
    best = [name for name in found if found[name] == most]
    if most and len(best) > 1:
        raise InputError(
            f"the sheets {list_names(best)} fit alike: pick one with {options.prefix}sheet"
        )
    check_size(chosen.height, chosen.width)
    rows = chosen.to_python(skip_empty_area=False)
    records = ((line, list(map(_as_text, row))) for line, row in enumerate(rows, start=1))
    first = list(itertools.islice(records, _HEADER_WITHIN))
    line, header, _, notes = _find_header([(*record, _SHEET) for record in first], wanted)
    cells = _to_frame(header, itertools.chain(first[line:], records), wanted, "row", notes)
    notes += [f"{why}. It is skipped" for why in unread]
    cells.attrs = {"delimiter": _SHEET, "notes": notes}
    return cells


def _as_text(cell: object) -> str:
    """Spells a workbook's cell so that a number's point cannot be taken to group thousands."""
    if not isinstance(cell, float):
        return str(cell)
    text = repr(cell).removesuffix(".0")
    return f"{text}0" if text[-4:-3] == "." and text[-3:].isdigit() else text


def _read_csv(path: Path, wanted: Sequence[str], options: ReadOptions) -> pd.DataFrame:
    try:
        encoding = codecs.lookup(options.encoding or "utf-8").name
        "".encode(encoding)  # Some codecs are not of text.
    except LookupError as error:
        raise InputError(
            f"{options.encoding!r} is no encoding, such as cp1252 or utf-16"
        ) from error
    _check_bytes(path.stat().st_size)
    if path.suffix.lower() in (*_OPENERS, ".zip") and path.is_file():
        # Unpacking is far quicker than parsing, and only it shows the size.
        with _open_unpacked(path, options) as unpacked:
            while unpacked.read(2**20):
                _check_bytes(unpacked.tell())
    try:
        with io.TextIOWrapper(_open_unpacked(path, options), encoding, newline="") as file:
            return _parse_csv(_lines(file), wanted)
    except UnicodeError as error:
        raise InputError(
            f"it is not {encoding.upper()} text. Name its encoding with {options.prefix}encoding, "
            "such as cp1252 for Excel's plain CSV in Western languages, or utf-16"
        ) from error


def _open_unpacked(path: Path, options: ReadOptions) -> Any:
    suffix = path.suffix.lower()
    if path.name.lower().endswith((".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")):
        raise InputError("it is a tar archive: unpack it first")
    if suffix in _OPENERS:
        return _OPENERS[suffix](path)
    if suffix == ".zip":
        names = file_kinds.members(path)
        if len(names) != 1 or names[0].lower().endswith(_WORKBOOKS):
            raise InputError(f"it must hold one CSV file alone, but holds {list_names(names)}")
        try:
            return zipfile.Path(path, names[0]).open("rb")
        except RuntimeError as error:
            raise InputError("it has a password or a rare compression: unpack it first") from error
    binary = ["a binary file"] if options.encoding else []  # UTF-16 and UTF-32 have zeros.
    _check_kind(path, file_kinds.TEXT, file_kinds.UTF16, *binary)
    return path.open("rb")


def _lines(file: IO[str]) -> Iterator[str]:
    """Yields the lines and checks their size, which for a pipe shows only as it is read."""
    size = 0
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InputError(f"it has a line of over {_LONGEST_LINE:,} characters")
        yield line if size else line.removeprefix("\ufeff")
        size += len(line)
        if size > MAX_CSV_BYTES:
            _check_bytes(size)


def _parse_csv(lines: Iterator[str], wanted: Sequence[str]) -> pd.DataFrame:
    top, candidates = list(itertools.islice(lines, _HEADER_WITHIN)), []
    for delimiter in _DELIMITERS:
        reader = csv.reader(top, delimiter=delimiter, skipinitialspace=True)
        with suppress(csv.Error):
            for record in reader:
                candidates.append((reader.line_num, record, delimiter))
    above, header, delimiter, notes = _find_header(candidates, wanted)
    between = delimiter if len(header) > 1 else "\t"  # A lone column may have decimal commas.
    rest = itertools.chain(top[above:], lines)
    reader = csv.reader(rest, delimiter=between, skipinitialspace=True, strict=True)
    padded, multiline = f"{between} " in top[above - 1], []

    def records() -> Iterator[Record]:
        line = above + 1
        try:
            for record in reader:
                last = above + reader.line_num
                if last > line:
                    _check_quotes(record, line, last, len(header), between, padded=padded)
                    multiline.append(line)
                yield line, record
                line = last + 1
        except csv.Error as error:
            raise InputError(f"line {line} has a quotation mark out of place: {error}") from error

    cells = _to_frame(header, records(), wanted, "line", notes)
    if multiline:
        notes.append(
            f"{len(multiline):,} row(s), the first on line {multiline[0]}, have a cell of several "
            "lines within quotation marks"
        )
    cells.attrs = {"delimiter": delimiter, "notes": notes}
    return cells


def _check_quotes(
    record: list[str], first: int, last: int, width: int, delimiter: str, *, padded: bool
) -> None:
    """Refuses a cell that holds whole rows, as two stray quotation marks make one."""
    inside = "".join(cell for cell in record if _BREAK.search(cell))
    in_prose = 0 if padded else inside.count(f"{delimiter} ")
    pieces = (piece for line in _BREAK.split(inside) for piece in line.split(delimiter))
    if inside.count(delimiter) - in_prose >= width - 1 and any(map(_NUMBER.fullmatch, pieces)):
        raise InputError(
            f"line {first} opens a quotation mark that only line {last} closes, which would make "
            "one row of those lines. Remove both marks, or the line breaks if they are one cell"
        )


def _names_found(row: Iterable[object], wanted: Sequence[str]) -> int:
    return len(set(map(normalise_name, wanted)) & {normalise_name(_as_text(cell)) for cell in row})


def _find_header(
    candidates: list[tuple[int, list[str], str]], wanted: Sequence[str]
) -> tuple[int, list[str], str, list[str]]:
    """Picks the header among candidates (last line, cells, delimiter), and adds a list of notes."""

    def likeness(candidate: tuple[int, list[str], str]) -> tuple[int, int, int]:
        line, record, _ = candidate
        with_letters = sum(any(map(str.isalpha, cell)) for cell in record)
        return _names_found(record, wanted), with_letters, -line

    if not any("".join(record).strip() for _, record, _ in candidates):
        raise InputError("it holds no table")
    line, header, delimiter = max(candidates, key=likeness)
    above = [(n, r) for n, r, d in candidates if d == delimiter and n < line and "".join(r).strip()]
    for earlier, record in above[:-1]:
        if _names_found(record, wanted) == len(wanted) < sum(map(bool, record)):
            raise InputError(f"lines {earlier} and {line} are both headers: keep one table a file")
    skipped = f"{len(above)} line(s) above the header, on line {line}, are skipped"
    return line, header, delimiter, [skipped] if above else []


def _to_frame(
    header: list[str], records: Iterator[Record], wanted: Sequence[str], unit: str, notes: list[str]
) -> pd.DataFrame:
    """Gathers the records into columns of text, and adds to `notes` what it skips."""
    names = [name.strip() if name.strip(_BLANK) else "" for name in header]
    match_names(filter(None, names), wanted)
    check_size(1, len(header))
    blank: list[int] = []
    rows, count, lines = _whole_rows(records, len(header), blank), 0, []
    columns: list[list[pa.Array]] = [[] for _ in header]
    while chunk := list(itertools.islice(rows, _CELLS_READ_AT_ONCE // len(header))):
        count += len(chunk)
        check_size(count, len(header))
        numbers, cells = zip(*chunk, strict=True)
        lines.append(pa.array(numbers))
        for parts, values in zip(columns, zip(*cells, strict=True), strict=True):
            parts.append(pa.array(values, pa.large_string()))
    index, named = pd.Index(pa.chunked_array(lines, pa.int64()).to_numpy(), name=unit), {}
    for at, parts in enumerate(columns):
        column = pd.Series(pd.arrays.ArrowStringArray(pa.chunked_array(parts, "large_string")))
        if names[at]:
            named[at] = column.set_axis(index)
        elif (column.str.strip(_BLANK) != "").any():
            notes.append(f"column {at + 1} has no name, and is left out")
    if inner := [line for line in blank if count and line < index[-1]]:
        notes.append(f"{len(inner):,} blank row(s), the first on {unit} {inner[0]}, are skipped")
    return pd.DataFrame(named, copy=False).rename(columns=names.__getitem__)


def _whole_rows(records: Iterator[Record], width: int, blank: list[int]) -> Iterator[Record]:
    """Yields the records at the header's width, and adds the lines of blank ones to `blank`."""
    for line, record in records:
        if not "".join(record).strip(_BLANK) and not len(record) == width == 1:
            blank.append(line)
        elif len(record) == width:
            yield line, record
        elif len(record) < width or "".join(record[width:]).strip(_BLANK):
            raise InputError(f"line {line} has {len(record)} cell(s), but the header has {width}")
        else:
            yield line, record[:width]
