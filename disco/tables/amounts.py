"""Columns of numbers, which may have a currency, a per cent sign or another unit."""

import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api import types

from disco.errors import InputError
from disco.tables.cells import CONVERTED, TRUTH, Cells, Hints, Mask, is_numeric, locate
from disco.tables.numbers import MARKS, Mark, are_numbers, parse_numbers

_CODES = "usd|eur|gbp|chf|jpy|cny|inr|cad|aud|nzd|sek|nok|dkk|pln|czk|huf|brl|mxn|zar|rub|try|krw"
_CURRENCY = rf"[a-z]{{0,2}}[$£€¥₹₩₽₺]|(?:{_CODES}|kr|rs|fr|zł)\.?"
_MEASURES = (
    r"%|[kmc]?[gml][23²³]?|lbs?|oz|ft|in|mi|[kmgt]b?|bn|°[cf]|k?wh?|mph|km/h"
    r"|h|min|s|year|month|week|day|hour"
)
_UNIT = r"[\pL%‰°$£€¥₹₩₽₺][\pL%°/.²³]{0,11}(?: \pL{1,3})?[23]?"
_AMOUNT = (
    rf"^(?P<sign>[-−+(]?)\pZ*(?P<before>(?:{_CURRENCY})?)\pZ*"
    rf"(?P<digits>[-−+(]?[\d.,](?:[\d.,'’\pZ]*\d)?)\)?\pZ*(?P<after>(?:{_UNIT})?)\)?$"
)
_ASCII_AMOUNT = _AMOUNT.replace(r" \pL", " [A-Za-z]").replace(r"\pL", "A-Za-z").replace(r"\pZ", " ")
"""The same for ASCII text. Without all of Unicode's letters, it compiles in a tenth of the time."""
_ORDINALS = ("st", "nd", "rd", "th")
_WITH_A_POINT = ("$", "us$", "usd", "£", "gbp", "¥", "₹")

Readings = dict[Mark, NDArray]
"""A column's numbers under each decimal mark that fits all of its cells."""


def split_units(cells: Cells) -> tuple[pd.Series, NDArray]:
    """Each cell's number as text, and its unit: empty for a bare number, None for anything else."""
    numbers = cells.lower.replace(TRUTH)
    bare = are_numbers(numbers)
    units = np.where(bare, "", np.array(None))
    # The pattern takes long to compile, and most columns of labels have no cell that could fit it.
    if (rest := np.flatnonzero(cells.given & ~bare & cells.matches(r"[\d-]"))).size:
        # Accountants write a zero as a dash, and a negative amount in brackets.
        texts = numbers.iloc[rest].str.replace(rf"^({_CURRENCY})\s*-$", r"\1 0", regex=True)
        array = pa.array(texts, pa.large_string())
        is_ascii = pc.all(pc.string_is_ascii(array)).as_py()
        parts = pc.extract_regex(array, _ASCII_AMOUNT if is_ascii else _AMOUNT)
        sign, before, digits, after = (
            pd.Series(pd.arrays.ArrowStringArray(each.fill_null(""))) for each in parts.flatten()
        )
        digits = (sign + digits).str.replace("(", "-", regex=False)
        unit = before + after.str.replace(r"^(\w{3,})s$", r"\1", regex=True)
        balanced = numbers.iloc[rest].str.match(r"[^()]*$|[^()]*\([^()]*\)$").to_numpy(bool)
        fits = are_numbers(digits) & balanced & ~unit.isin(_ORDINALS).to_numpy(bool)
        numbers.iloc[rest[fits]], units[rest[fits]] = digits[fits].array, unit[fits].to_numpy()
    return numbers, units


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def is_known(unit: str) -> bool:
    """Whether it is surely a unit, rather than the end of a label such as 12B."""
    return is_currency(unit) or bool(re.fullmatch(_MEASURES, unit))


def read_numbers(column: pd.Series, unit: str, missing: Sequence[str], hints: Hints) -> Readings:
    """A bare number is taken to be in the `unit`, and a duration is taken in seconds."""
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if is_numeric(column):
        values = column.to_numpy(np.float64, na_value=np.nan)
        if unit == "%" and not column.attrs.get(CONVERTED):
            _refuse_fractions(column, values)
        return dict.fromkeys(MARKS, _without(missing, values))
    cells = Cells(column, missing)
    numbers, units = split_units(cells)
    if (odd := cells.given & (units != "") & (units != unit)).any():
        raise not_a_value(cells, odd, f"a number{f' in {unit}' * bool(unit)}", hints)
    numbers = numbers.where(cells.given, "")
    parsed = {mark: parse_numbers(numbers, mark) for mark in MARKS if hints.decimal in (None, mark)}
    if unit == "%":
        for values in parsed.values():
            _refuse_fractions(column, np.where(units == "", values, 0)[cells.codes])
    odds = {mark: np.isnan(values) & cells.given for mark, values in parsed.items()}
    if marks := [mark for mark in parsed if not odds[mark].any()]:
        return {mark: _without(missing, parsed[mark])[cells.codes] for mark in marks}
    mark = min(odds, key=lambda mark: cells.share(odds[mark]))
    raise InputError(f"{cells.first(odds[mark])} is not a number with the decimal mark {mark!r}")


def not_a_value(cells: Cells, odd: Mask, what: str, hints: Hints) -> InputError:
    advice = hints.advise(
        "Convert the column, with pd.to_numeric, pd.to_datetime or .astype('category'), or drop it",
        missing="If it stands for no value",
        categories="If the column holds labels",
        ignore="To leave the column out",
    )
    return InputError(f"{cells.first(odd)} is not {what}.{advice}")


def shown_mark(columns: Mapping[str, Readings]) -> Mark | None:
    """The decimal mark, if some columns allow only that one and none allows only the other."""
    marks = {mark for readings in columns.values() if len(readings) == 1 for mark in readings}
    return marks.pop() if len(marks) == 1 else None


def settle_mark(
    column: pd.Series, readings: Readings, unit: str, marks: Sequence[Mark | None], hints: Hints
) -> NDArray:
    """Picks a reading for a column such as `1,234`, which could have either mark.

    Args:
        marks: That which the other columns show, and that which the model learnt with.
    """
    (shown, learnt), (values, *others) = marks, readings.values()
    for row in np.flatnonzero((values != others[0]) & ~np.isnan(values))[:1] if others else ():
        # Where commas part the cells, a point is a decimal point, unless the file says otherwise.
        plain = column.attrs.get("delimiter", ",") == "," and "," not in str(column.iloc[row])
        usual: Mark | None = "." if plain else None
        if is_currency(unit):  # Money seldom has three decimals.
            usual = "." if unit in _WITH_A_POINT and "," in str(column.iloc[row]) else None
        if not (mark := shown or learnt or usual) or (plain and shown == "," != learnt):
            raise InputError(
                f"{locate(column, row)} may have a decimal mark or a thousands separator."
                + hints.advise(
                    "Convert the column with pd.to_numeric, or read_csv's `thousands`",
                    decimal="To say whether decimals follow '.' or ','",
                )
            )
        values = readings[mark]
    for row in np.flatnonzero(np.isinf(values))[:1]:
        raise InputError(f"{locate(column, row)} is infinite")
    return values


def _refuse_fractions(column: pd.Series, bare: NDArray) -> None:
    if (fractions := (abs(bare) < 1) & (bare != 0)).any():
        raise InputError(
            f"{locate(column, int(fractions.argmax()))} may be a fraction, where the model learnt "
            "per cent. Write it with %, such as 5% for 0.05"
        )


def _without(missing: Sequence[str], values: NDArray) -> NDArray:
    """A code such as -999 means the same as -999.0."""
    codes = parse_numbers([str(code).replace(",", ".") for code in missing])
    return np.where(np.isin(values, codes), np.nan, values)
