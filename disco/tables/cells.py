"""What a table's cells mean: numbers, categories, or nothing."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from disco.errors import InputError
from disco.tables.numbers import MARKS, Mark, parse_numbers

_NO_NUMBER = ("", "na", "n/a", "n.a.", "nan", "null", "none", "?", "#n/a", "#na", "<na>")
_TRUTH = {"true": "1", "false": "0"}
_CURRENCY = r"[A-Z]{3} |[A-Z]{1,2}\$ ?|(?i:kr|rs|fr|zł)\.? ?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.? \d+,? "
_LIKE_A_NUMBER = rf"(?:[^\pL\pN]{{0,3}}|{_CURRENCY}|{_MONTH})\d"
_RANGE = r"(?:\d{1,3} ?(?:-|–|to) ?\d+|\d+ ?(?:-|–|to) ?\d{3,})\D*"  # But not 2020-01.


@dataclass(frozen=True)
class Hints:
    """What a user says of a table, where it could be read in several ways.

    Attributes:
        categories: Columns that hold labels, although these look like numbers.
        ignore: Columns that are no input.
        missing: Further cells that stand for no value.
        prefix: What messages put before these options' names. With None, they advise on pandas.
        fixed: Options that are no longer open, and so are not advised.
    """

    categories: Sequence[str] = ()
    ignore: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: Mark | None = None
    prefix: str | None = None
    fixed: Sequence[str] = ()

    def advise(self, **cases: str) -> str:
        if self.prefix is None:
            return "Convert the column, with pd.to_numeric or .astype('category'), or drop it."
        options = (option for option in cases if option not in self.fixed)
        return " ".join(f"{cases[option]}, use {self.prefix}{option}." for option in options)


def holds_labels(column: pd.Series, hints: Hints) -> bool:
    """Text is labels unless half of it looks like numbers, by its rows or by its distinct cells."""
    if isinstance(column.dtype, pd.CategoricalDtype) and hints.prefix is None:
        return True  # A data frame's owner has said so. In a file, it may be mere compression.
    if _is_numeric(column):
        return False
    codes, cells = _distinct(column)
    given = ~_is_missing(cells, hints)
    numeric = cells.str.match(_LIKE_A_NUMBER) & ~cells.str.fullmatch(_RANGE)
    numeric = (numeric | cells.str.lower().isin(_TRUTH)).to_numpy(bool) & given
    return bool(2 * numeric.sum() < given.sum() and 2 * numeric[codes].sum() < given[codes].sum())


def to_labels(column: pd.Series, hints: Hints) -> pd.Categorical:
    """Each cell as text that is the same from CSV as from Parquet. A missing one is empty."""
    codes, cells = _distinct(column)
    cells = cells.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).str.normalize("NFC")
    cells = cells.mask(cells.str.lower().isin(_TRUTH), cells.str.lower())
    merged, labels = pd.factorize(cells.mask(cells.isin(hints.missing), ""))
    return pd.Categorical.from_codes(merged[codes], labels)


def to_numbers(cells: pd.DataFrame, names: Sequence[str], hints: Hints) -> NDArray[np.float64]:
    """Some columns as (N, len(names)), with NaN where a cell is missing.

    A column such as `1,234` that could have either decimal mark takes that of the others.
    """
    numbers = np.empty((len(cells), len(names)))
    marks, unclear = set(), {}
    for at, name in enumerate(names):
        readings = _readings(cells[name], hints)
        mark, numbers[:, at] = next(iter(readings.items()))
        if len(readings) == 1:
            marks.add(mark)
        elif not np.array_equal(readings["."], readings[","], equal_nan=True):
            unclear[at] = int(np.flatnonzero(abs(readings["."] - readings[","]) > 0)[0])
    for at, row in unclear.items():
        column = cells[names[at]]
        plain = cells.attrs.get("delimiter", ",") == "," and "," not in str(column.iloc[row])
        if len(marks) == 1 and not plain:
            numbers[:, at] = _readings(column, hints)[next(iter(marks))]
        elif not plain or marks == {","}:
            raise InputError(
                f"{_cell(column, row)} may have a decimal mark or a thousands separator. "
                + hints.advise(decimal="To say whether decimals follow '.' or ','")
            )
    for row, at in np.argwhere(np.isinf(numbers))[:1]:
        raise InputError(f"{_cell(cells[names[at]], row)} is infinite")
    return numbers


def _readings(column: pd.Series, hints: Hints) -> dict[str, NDArray]:
    """The numbers under each decimal mark that fits every cell."""
    if _is_numeric(column):
        values = column.to_numpy(np.float64, na_value=np.nan)
        return dict.fromkeys(".,", _without_missing(values, hints))
    codes, cells = _distinct(column)
    given = ~_is_missing(cells, hints)
    cells = cells.str.lower().replace(_TRUTH).where(given, "")
    marks = [hints.decimal] if hints.decimal else MARKS
    parsed = {mark: parse_numbers(cells, mark) for mark in marks}
    fits = {mark: ~np.isnan(values) | ~given for mark, values in parsed.items()}
    readings: dict[str, NDArray] = {
        mark: _without_missing(parsed[mark], hints)[codes] for mark in marks if fits[mark].all()
    }
    if readings:
        return readings
    mark = max(fits, key=lambda mark: fits[mark][codes].sum())
    row = int(fits[mark][codes].argmin())
    if not np.isnan([parse_numbers([cells.iloc[codes[row]]], each) for each in MARKS]).all():
        raise InputError(f"{_cell(column, row)} is not a number with the decimal mark {mark!r}")
    raise InputError(
        f"{_cell(column, row)} is not a number. "
        + hints.advise(
            missing="If it stands for no value",
            categories="If the column holds labels",
            ignore="To leave the column out",
        )
    )


def _is_numeric(column: pd.Series) -> bool:
    return types.is_numeric_dtype(column) and not types.is_complex_dtype(column)


def _distinct(column: pd.Series) -> tuple[NDArray, pd.Series]:
    """The distinct cells as stripped text, and which of them each row has."""
    try:
        codes, cells = pd.factorize(column.astype("string[pyarrow]").fillna(""))
    except ValueError as error:
        raise InputError(f"the column {column.name!r} holds neither numbers nor text") from error
    return codes, pd.Series(cells).str.strip()


def _is_missing(cells: pd.Series, hints: Hints) -> NDArray[np.bool_]:
    return (cells.str.lower().isin(_NO_NUMBER) | cells.isin(hints.missing)).to_numpy(bool)


def _without_missing(values: NDArray, hints: Hints) -> NDArray:
    """A code such as -999 means the same as -999.0."""
    codes = parse_numbers([str(code).replace(",", ".") for code in hints.missing])
    return np.where(np.isin(values, codes), np.nan, values)


def _cell(column: pd.Series, row: int) -> str:
    place = f"{column.index.name or 'row'} {column.index[row]}"
    return f"{place}, column {column.name!r}: {str(column.iloc[row])!r:.60}"
