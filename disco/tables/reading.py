"""Opens a table's file: CSV, plain or compressed; a workbook; or Parquet."""

import bz2
import codecs
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from disco import file_kinds
from disco.errors import InputError
from disco.tables.cells import Hints
from disco.tables.limits import MAX_CSV_BYTES, check_size
from disco.tables.names import list_names, match_names
from disco.tables.records import HEADER_WITHIN, from_csv, from_sheet, names_found

_WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
_COMPRESSED = (".gz", ".bz2", ".xz", ".zip")
_LONGEST_LINE = 2**24


def read_cells(path: Path, wanted: Sequence[str], hints: Hints) -> pd.DataFrame:
    """A table's named columns, without its blank rows. Only Parquet's cells are other than text.

    The index holds each row's line. `attrs` has `notes` on what was skipped, and the `delimiter`.

    Args:
        path: Its ending says what it is. Any that is unknown means CSV.
        wanted: Columns that it must have. The header is the line that names them.
    """
    is_workbook = path.suffix.lower() in _WORKBOOKS
    if hints.sheet and not is_workbook:
        raise InputError(f"it is no workbook, and so takes no {hints.prefix}sheet")
    try:
        if is_parquet(path):
            cells = _read_parquet(path)
        elif is_workbook and file_kinds.kind_of(path) not in (file_kinds.TEXT, file_kinds.UTF16):
            cells = _read_workbook(path, wanted, hints)
        else:
            cells = _read_csv(path, wanted, hints)
        match_names(cells.columns, wanted)
    except (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile) as error:
        raise InputError(getattr(error, "strerror", "") or f"it is damaged: {error}") from error
    if not len(cells):
        raise InputError("it has no rows below its header")
    return cells


def is_parquet(path: Path) -> bool:
    return path.suffix.lower() in (".parquet", ".pq")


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


def _read_workbook(path: Path, wanted: Sequence[str], hints: Hints) -> pd.DataFrame:
    from python_calamine import CalamineError, CalamineWorkbook

    _check_kind(path, file_kinds.WORKBOOK)
    _check_bytes(path.stat().st_size)
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zipped:
            _check_bytes(sum(each.file_size for each in zipped.infolist()))
    try:
        with CalamineWorkbook.from_path(path) as book:
            names = book.sheet_names
            if hints.sheet and hints.sheet not in names:
                raise InputError(f"it has no sheet {hints.sheet!r}, only {list_names(names)}")
            found, unread = {}, {}
            for name in [hints.sheet] if hints.sheet else names:
                try:
                    sheet = book.get_sheet_by_name(name)
                except CalamineError as error:  # One far-off cell makes a sheet too large.
                    unread[name] = f"the sheet {name!r} is damaged, or has a far-off cell: {error}"
                    continue
                if sheet.height:
                    top = sheet.to_python(skip_empty_area=False, nrows=HEADER_WITHIN)
                    found[name] = names_found(top, wanted)
                    if found[name] == max(found.values()):
                        chosen = sheet
    except CalamineError as error:
        raise InputError(f"it is not a whole workbook, or has a password: {error}") from error
    if unread and max(found.values(), default=0) < len(wanted):
        raise InputError(next(iter(unread.values())))
    if not (best := [name for name in found if found[name] == max(found.values())]):
        raise InputError("it holds no table")
    if len(best) > 1 and found[best[0]]:
        raise InputError(
            f"the sheets {list_names(best)} fit alike: pick one with {hints.prefix}sheet"
        )
    check_size(chosen.height, chosen.width)
    cells = from_sheet(chosen.to_python(skip_empty_area=False), wanted)
    cells.attrs["notes"] += [f"{why}. It is skipped" for why in unread.values()]
    return cells


def _read_csv(path: Path, wanted: Sequence[str], hints: Hints) -> pd.DataFrame:
    try:
        encoding = codecs.lookup(hints.encoding or "utf-8").name
        "".encode(encoding)  # Some codecs are not of text.
    except LookupError as error:
        raise InputError(f"{hints.encoding!r} is no encoding, such as cp1252 or utf-16") from error
    _check_bytes(path.stat().st_size)
    if path.suffix.lower() in _COMPRESSED and path.is_file():
        # Unpacking is far quicker than parsing, and only it shows the size.
        with _unpacked(path, hints) as unpacked:
            while unpacked.read(2**20):
                _check_bytes(unpacked.tell())
    try:
        with io.TextIOWrapper(_unpacked(path, hints), encoding, newline="") as file:
            return from_csv(_lines(file), wanted)
    except UnicodeError as error:
        raise InputError(
            f"it is not {encoding.upper()} text. Name its encoding with {hints.prefix}encoding, "
            "such as cp1252 for Excel's plain CSV in Western languages, or utf-16"
        ) from error


def _unpacked(path: Path, hints: Hints) -> Any:
    suffix = path.suffix.lower()
    if path.name.lower().endswith((".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")):
        raise InputError("it is a tar archive: unpack it first")
    if opener := {".gz": gzip.GzipFile, ".bz2": bz2.BZ2File, ".xz": lzma.LZMAFile}.get(suffix):
        return opener(path)
    if suffix == ".zip":
        if len(names := file_kinds.members(path)) != 1 or names[0].lower().endswith(_WORKBOOKS):
            raise InputError(f"it must hold one CSV file alone, but holds {list_names(names)}")
        try:
            return zipfile.Path(path, names[0]).open("rb")
        except RuntimeError as error:
            raise InputError("it has a password or a rare compression: unpack it first") from error
    wide = ["a binary file"] * bool(hints.encoding)  # UTF-16 and UTF-32 have zeros.
    _check_kind(path, file_kinds.TEXT, file_kinds.UTF16, *wide)
    return path.open("rb")


def _lines(file: IO[str]) -> Iterator[str]:
    """A pipe's size shows only as it is read."""
    size = 0
    while line := file.readline(_LONGEST_LINE):
        if len(line) == _LONGEST_LINE:
            raise InputError(f"it has a line of over {_LONGEST_LINE:,} characters")
        yield line if size else line.removeprefix("\ufeff")
        if (size := size + len(line)) > MAX_CSV_BYTES:
            _check_bytes(size)
