"""Reads columns of numbers: their units, their decimal mark, and sentinels such as -999.

A sentinel is a number that stands for a missing value.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from disco.errors import InputError
from disco.parsing import MARKS, Mark, are_numbers, parse_numbers
from disco.tabular.data.cells import BOOLEANS, Cells, Mask, ReadOptions, extract, is_numeric, locate
from disco.tabular.data.checks import list_names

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

_USUAL_SENTINELS = (
    *(-99, -999, -9999, -99_999, -999_999, -99.9, -99.99, -999.9, -999.99, -9999.9, -32_768),
    *(-998, -9998, 998, 9998),
    *(99, 999, 9999, 99_999, 999_999, 9_999_999, 999.9, 9999.9, 32_767, 65_535),
)
_DOUBTFUL_SENTINELS = (-1, -9, -100, -200, -500, -1000)
"""These may be a real loss, so in a target they count only if other columns share them."""
_FEWEST_SHARING = 3
_FEWEST_VALUES = 4
"""Among fewer distinct values, a large one may be a price or a payout."""

Readings = dict[Mark, NDArray]
"""A column's numbers under each decimal mark that fits all of its cells."""


def split_units(cells: Cells) -> tuple[pd.Series, NDArray]:
    """Returns each cell's number as text, and its unit: empty if bare, None if it is no number."""
    numbers = cells.lower.replace(BOOLEANS)
    bare = are_numbers(numbers)
    units = np.where(bare, "", np.array(None))
    # The pattern takes long to compile, and most columns of labels have no cell that could fit it.
    rest = np.flatnonzero(cells.given & ~bare & cells.matches(r"[\d-]"))
    if rest.size:
        # Accountants write a zero as a dash, and a negative amount in brackets.
        texts = numbers.iloc[rest].str.replace(rf"^({_CURRENCY})\s*-$", r"\1 0", regex=True)
        parts = extract(texts, _ASCII_AMOUNT if texts.str.isascii().all() else _AMOUNT)
        digits = (parts["sign"] + parts["digits"]).str.replace("(", "-", regex=False)
        unit = parts["before"] + parts["after"].str.replace(r"^(\w{3,})s$", r"\1", regex=True)
        balanced = numbers.iloc[rest].str.match(r"[^()]*$|[^()]*\([^()]*\)$").to_numpy(bool)
        fits = are_numbers(digits) & balanced & ~unit.isin(_ORDINALS).to_numpy(bool)
        numbers.iloc[rest[fits]], units[rest[fits]] = digits[fits].array, unit[fits].to_numpy()
    return numbers, units


def is_currency(unit: str) -> bool:
    return bool(re.fullmatch(_CURRENCY, unit))


def is_known_unit(unit: str) -> bool:
    """Whether it is surely a unit, rather than the end of a label such as 12B."""
    return is_currency(unit) or bool(re.fullmatch(_MEASURES, unit))


def describe_number(unit: str) -> str:
    return f"a number in {unit}" if unit else "a number"


def read_numbers(
    column: pd.Series, unit: str, missing: Sequence[str], options: ReadOptions
) -> Readings:
    """Parses a column. A bare number is taken to be in the `unit`, and a duration in seconds."""
    if types.is_timedelta64_dtype(column):
        column = column.dt.total_seconds()
    if is_numeric(column):
        values = column.to_numpy(np.float64, na_value=np.nan)
        if unit == "%":
            _refuse_fractions(column, values)
        return dict.fromkeys(MARKS, _mask_missing(values, missing))
    cells = Cells(column, missing)
    numbers, units = split_units(cells)
    in_another_unit = cells.given & (units != "") & (units != unit)
    if in_another_unit.any():
        raise cells.error(in_another_unit, describe_number(unit), options)
    numbers = numbers.where(cells.given, "")
    parsed = {m: parse_numbers(numbers, m) for m in MARKS if options.decimal in (None, m)}
    if unit == "%":
        for values in parsed.values():
            _refuse_fractions(column, np.where(units == "", values, 0)[cells.codes])
    failed = {mark: np.isnan(values) & cells.given for mark, values in parsed.items()}
    if marks := [mark for mark in parsed if not failed[mark].any()]:
        return {mark: _mask_missing(parsed[mark], missing)[cells.codes] for mark in marks}
    mark = min(failed, key=lambda mark: cells.share(failed[mark]))
    raise InputError(f"{cells.first(failed[mark])} is not a number with the decimal mark {mark!r}")


def choose_mark(
    column: pd.Series,
    readings: Readings,
    unit: str,
    shown: Mark | None,
    learnt: Mark | None,
    options: ReadOptions,
) -> NDArray:
    """Picks a reading for a column such as `1,234`, which could have either decimal mark.

    It follows the mark that the other columns have `shown`, or else the one that was `learnt`.
    """
    candidates = list(readings.values())
    values = candidates[0]
    ambiguous = np.flatnonzero((values != candidates[-1]) & ~np.isnan(values))
    if len(ambiguous):
        has_comma = "," in str(column.iloc[ambiguous[0]])
        # Where commas part the cells, a point is a decimal point, unless the file says otherwise.
        plain = column.attrs.get("delimiter", ",") == "," and not has_comma
        usual: Mark | None = "." if plain else None
        if is_currency(unit):  # Money seldom has three decimals.
            usual = "." if unit in _WITH_A_POINT and has_comma else None
        mark = shown or learnt or usual
        if not mark or (plain and shown == "," and learnt != ","):
            raise InputError(
                f"{locate(column, ambiguous[0])} may have a decimal mark or a thousands separator."
                + options.advise(
                    "Convert the column with pd.to_numeric, or read_csv's `thousands`",
                    decimal="To say whether decimals follow '.' or ','",
                )
            )
        values = readings[mark]
    if np.isinf(values).any():
        raise InputError(f"{locate(column, int(np.isinf(values).argmax()))} is infinite")
    return values


def _refuse_fractions(column: pd.Series, bare: NDArray) -> None:
    if (fractions := (abs(bare) < 1) & (bare != 0)).any():
        raise InputError(
            f"{locate(column, int(fractions.argmax()))} may be a fraction, where the model learnt "
            "per cent. Write it with %, such as 5% for 0.05"
        )


def _mask_missing(values: NDArray, missing: Sequence[str]) -> NDArray:
    """Puts NaN for the user's markers. They are compared as numbers, so -999 matches -999.0."""
    markers = parse_numbers([str(marker).replace(",", ".") for marker in missing])
    return np.where(np.isin(values, markers), np.nan, values)


def find_sentinels(
    numbers: pd.DataFrame, targets: Collection[str]
) -> tuple[dict[str, list[float]], list[str]]:
    """Returns each column's sentinels, and a note on each value that may or may not be one.

    A sentinel must lie far outside the column's other values, so a cap is none. It need not occur,
    since new rows may have it.
    """
    doubtful = {name: _doubtful_sentinel(column.to_numpy()) for name, column in numbers.items()}
    counts = Counter(value for value, _ in doubtful.values())
    shared = {value for value, far in doubtful.values() if far and counts[value] >= _FEWEST_SHARING}
    found, notes = {}, []
    for name, column in numbers.items():
        values, (value, far) = column.to_numpy(), doubtful[name]
        # A missing input is learnt from, whereas a missing target loses the row.
        own = [value] if value in shared or (far and name not in targets) else []
        if sentinels := _far_sentinels(values[~np.isnan(values) & ~are_among(values, own)]) + own:
            found[name] = sentinels
        if value and not own:
            notes.append(
                f"{value:g} lies apart from the other values of {name!r}, but is read as a number. "
                "If it stands for no value, say that it is missing"
            )
    return found, notes


def mask_sentinels(
    values: pd.DataFrame, sentinels: Mapping[str, Sequence[float]], options: ReadOptions
) -> tuple[pd.DataFrame, list[str]]:
    """Puts NaN in place of each column's sentinels, and returns a note for each that occurred."""
    values, columns_with = values.copy(deep=False), defaultdict(list)
    for name in [name for name in values if name in sentinels]:
        found = are_among(values[name].to_numpy(), sentinels[name])
        if found.any():
            for sentinel in values[name][found].unique():
                columns_with[f"{sentinel:.7g}"].append(name)
            values[name] = values[name].mask(found)
    advice = options.advise(
        "If it is a value, name the column in the estimator's `keep`", keep="If it is a value"
    )
    return values, [
        f"{sentinel} lies far from the other values of {list_names(names)}, and counts as missing."
        + advice
        for sentinel, names in columns_with.items()
    ]


def are_among(values: NDArray, sentinels: Sequence[float]) -> Mask:
    """As `np.isin`, in single precision, in which a file may have stored -999.9."""
    with np.errstate(over="ignore"):
        return np.isin(values.astype(np.float32), np.array(sentinels, np.float32))


def _far_sentinels(values: NDArray) -> list[float]:
    others = values[~are_among(values, _USUAL_SENTINELS)]
    if not len(others):
        return []
    low, high = others.min(), others.max()
    span, varied = high - low, len(pd.unique(others)) >= _FEWEST_VALUES
    below = [s for s in _USUAL_SENTINELS if s < 0 and (low >= 0 or low - s > span / 2)]
    # A long upper tail is common, so a sentinel must clear it by far, and by more than its level.
    above = [s for s in _USUAL_SENTINELS if s > 0 and s - high > max(10 * span, abs(high))]
    return below + above if varied else below


def _doubtful_sentinel(values: NDArray) -> tuple[float, bool]:
    """Returns the least value if it is round, recurs and lies apart, or 0; and if it lies far."""
    known = values[~np.isnan(values) & ~are_among(values, _USUAL_SENTINELS)]
    least = float(known.min(initial=0))
    if least not in _DOUBTFUL_SENTINELS or (known == least).sum() < 2:
        return 0, False
    others = known[known != least]
    if len(pd.unique(others)) < _FEWEST_VALUES:
        return 0, False
    far = bool(others.min() - least > np.ptp(others))
    only_negative = others.min() >= 0 and others.min() - least > 1  # A count may start at -1.
    return least if far or only_negative else 0, far
