"""Reads columns of dates and times, and makes a network's inputs from them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from disco.errors import InputError
from disco.tabular.data.cells import Cells, Mask, Order, ReadOptions, extract, locate

ORDERS: tuple[Order, ...] = ("dmy", "mdy", "ymd")
COMPACT = r"^((?:19|20)\d\d)(\d\d)(\d\d)(?:\.0)?$"

_DAY = 86400
_PERIODS = {"year": 365.2425 * _DAY, "day": _DAY}
_MONTHS = (
    *("jan(?:uary)?", "feb(?:ruary)?", "mar(?:ch)?", "apr(?:il)?", "may", "june?", "july?"),
    *("aug(?:ust)?", "sep(?:t|tember)?", "oct(?:ober)?", "nov(?:ember)?", "dec(?:ember)?"),
)
_PART = rf"\d{{1,4}}|{'|'.join(_MONTHS)}"
_GAP = r"(?:st|nd|rd|th)?(?:[-/. ]|[.,]+ )"
_CLOCK = (
    r"(?P<hour>\d{1,2})[:.](?P<minute>\d\d)(?:[:.](?P<second>\d\d(?:\.\d+)?))?\pZ?"
    r"(?P<half>[ap]?)(?:\.?m\.?)? ?(?:z|utc|gmt|[a-z]{1,2}[sd]t|cet)? ?(?:[+-]\d\d:?(?:\d\d)?)?"
)
_DATE = (
    r"^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    rf"(?P<a>{_PART})(?P<gap>{_GAP})(?P<b>{_PART})(?:{_GAP}(?P<c>\d{{1,4}}))?"
    rf"(?:(?:t|,? +| at ){_CLOCK})?$"
)

Readings = dict[Order, NDArray]
"""A column's seconds since 1970, by its own clock, in each order that fits all of its cells."""


def parse_dates(texts: pd.Series) -> Readings:
    """Parses in each order, with NaN for a failure. A cell that shows its own order keeps it."""
    parts = extract(texts.str.replace(COMPACT, r"\1-\2-\3", regex=True), _DATE)
    (a, a_named), (b, b_named), (c, _) = (_number(parts[name]) for name in "abc")
    a_size, b_size, c_size = (parts[name].str.len().to_numpy() for name in "abc")
    dotted = parts["gap"].str.startswith(".").to_numpy() & ~(a_named | b_named)
    year_first, no_day = (a_size == 4) & ~a_named, c_size == 0
    # Not 3-5, a version such as 1.2.10, or a decimal number such as 2020.10.
    plausible = np.where(
        no_day,
        (year_first & ((b_size == 2) | b_named) | (b_size == 4) & ~b_named) & ~dotted,
        year_first | (c_size == 4) | (c_size == 2) & (~dotted | (a_size + b_size == 4)),
    )
    clock, found = np.nan_to_num(_clock(parts), nan=0, posinf=np.nan), {}
    for order in ORDERS:
        # Which of `values` are the year, month and day, by the first condition that holds.
        cases = {
            (0, 1, 3): year_first & no_day,
            (1, 0, 3): no_day,
            (0, 1, 2): year_first | (order == "ymd") & (c_size == 2) & ~(a_named | b_named),
            (2, 0, 1): a_named | (order == "mdy") & ~b_named,
            (2, 1, 0): b_named | (order == "dmy"),
        }
        values, when = (a, b, c, np.ones_like(a)), list(cases.values())
        fields = (np.select(when, [values[case[at]] for case in cases], np.nan) for at in range(3))
        found[order] = np.where(plausible, _midnight(*fields) + clock, np.nan)
    return found


def parse_times(texts: pd.Series) -> NDArray:
    """Returns the seconds since midnight, or NaN."""
    return np.nan_to_num(_clock(extract(texts, f"^{_CLOCK}$")), nan=np.nan, posinf=np.nan)


def are_dates(cells: Cells) -> Mask:
    return np.logical_or.reduce(~np.isnan(list(parse_dates(cells.lower).values())))


def read_dates(
    column: pd.Series,
    missing: Sequence[str],
    options: ReadOptions,
    learnt: Order | None,
    times: bool,
) -> Readings:
    """Parses a column of dates, or of `times` of day. `learnt` is the training rows' order."""
    if types.is_datetime64_any_dtype(column) and not isinstance(column.dtype, pd.ArrowDtype):
        seconds = _seconds(column.dt.tz_localize(None))
        return dict.fromkeys(ORDERS, seconds % _DAY if times else seconds)
    cells = Cells(column, missing)
    texts = cells.lower.where(cells.given, "")
    parsed = dict.fromkeys(ORDERS, parse_times(texts)) if times else parse_dates(texts)
    failed = {o: np.isnan(parsed[o]) & cells.given for o in ORDERS if options.dates in (None, o)}
    orders = [order for order in failed if not failed[order].any()]
    if not orders:
        order = min(failed, key=lambda order: cells.share(failed[order]))
        expected = "a time of day" if times else "a date"
        if not np.array_equal(parsed["dmy"], parsed["mdy"], equal_nan=True):
            expected += f" in the order {order}"
        raise cells.error(failed[order], expected, options)
    if "dmy" in orders and learnt in (None, "dmy") and cells.given.any():
        if cells.matches(r"^\d+\.\d+\.")[cells.given].all():  # With points, the day is first.
            orders = ["dmy"]
        # 25/03/21 could start with the year, but then a few months' days spread over decades.
        elif np.ptp(parsed["ymd"][cells.given]) > 3 * np.ptp(parsed["dmy"][cells.given]):
            orders = [order for order in orders if order != "ymd"]
    if not times:
        _refuse_two_centuries(cells, [parsed[order] for order in orders], options)
    return {order: parsed[order][cells.codes] for order in orders}


def choose_order(
    column: pd.Series, readings: Readings, orders: Sequence[Order | None], options: ReadOptions
) -> NDArray[np.datetime64]:
    """Picks a reading. If the readings differ, it takes the first of the `orders` that fits."""
    seconds = next(iter(readings.values()))
    ambiguous = np.flatnonzero(np.ptp(list(readings.values()), axis=0) > 0)
    if len(ambiguous):
        known = [readings[order] for order in orders if order in readings]
        if not known:
            cell = locate(column, ambiguous[0])
            raise InputError(
                f"{cell} does not show which is the day and which the month."
                + options.advise(
                    "Convert the column with pd.to_datetime, and give its `format`",
                    dates=f"To say whether the order is {' or '.join(readings)}",
                )
            )
        seconds = known[0]
    return np.round(1000 * seconds).astype("datetime64[ms]")


def find_cycles(moments: pd.Series) -> list[str]:
    """Returns the cycles that the column spans, and is fine enough to show."""
    known = np.unique(moments.dropna().to_numpy("datetime64[s]").astype(np.int64))
    days = np.unique(known // _DAY)
    span = days[-1] - days[0] if len(days) else 0
    cycles = {
        "year": span >= 300 and np.diff(days).min() < 300,
        "week": span >= 13 and np.diff(days).min() < 7,
        "day": (known % _DAY != known[:1] % _DAY).any(),
    }
    return [name for name, shown in cycles.items() if shown]


def date_inputs(moments: pd.Series, cycles: Sequence[str]) -> tuple[list[NDArray], list[NDArray]]:
    """Returns numbers for the trend and for each cycle's phase, and codes for any weekday."""
    seconds = _seconds(moments)
    angles = [2 * np.pi * (seconds / _PERIODS[name] % 1) for name in cycles if name in _PERIODS]
    codes = [np.nan_to_num(seconds // _DAY % 7 + 1).astype(np.int16)] if "week" in cycles else []
    return [seconds, *map(np.cos, angles), *map(np.sin, angles)], codes


def _seconds(moments: pd.Series) -> NDArray:
    return (moments.to_numpy("datetime64[ms]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")


def _refuse_two_centuries(cells: Cells, readings: list[NDArray], options: ReadOptions) -> None:
    """Refuses short years on both sides of 69, since 68 and 69 would be read a century apart."""
    short = ~cells.matches(r"\d{4}")
    years = 1970 + np.array(readings) / _PERIODS["year"]
    late, early = short & (years >= 2059), short & (years < 1979)
    if (late.any(1) & early.any(1)).all():
        raise InputError(
            f"{cells.first(late[0])} does not show its century: write the years with four digits."
            + options.advise("Or drop the column", ignore="To leave the column out")
        )


def _number(part: pd.Series) -> tuple[NDArray, Mask]:
    """Returns each text's value or NaN, and whether it is a month's name."""
    codes, texts = part.factorize()
    months = {name[:3]: number for number, name in enumerate(_MONTHS, start=1)}
    values = [float(months.get(text[:3], text) or "nan") for text in texts]
    named = np.array([text[:1].isalpha() for text in texts], bool)
    return np.array(values)[codes], named[codes]


def _clock(parts: pd.DataFrame) -> NDArray:
    """Returns seconds since midnight: NaN where there is no time, and inf for an impossible one."""
    hour, minute, second = (_number(parts[name])[0] for name in ("hour", "minute", "second"))
    am, pm = ((parts["half"] == half).to_numpy() for half in "ap")
    wrong = (hour > np.where(am | pm, 12, 24)) | (minute > 59) | (second >= 61)
    hour = np.where(am | pm, hour % 12 + 12 * pm, hour)
    return np.where(wrong, np.inf, 3600 * hour + 60 * minute + np.nan_to_num(second))


def _midnight(year: NDArray, month: NDArray, day: NDArray) -> NDArray:
    year = np.select([year < 69, year < 100], [year + 2000, year + 1900], year)  # As POSIX does.
    valid = (year >= 1500) & (year < 2500) & (month >= 1) & (month <= 12) & (day >= 1)
    months = np.where(valid, 12 * (year - 1970) + month - 1, 0).astype(int).astype("datetime64[M]")
    first, following = ((months + n).astype("datetime64[D]").astype(int) for n in (0, 1))
    return np.where(valid & (day <= following - first), _DAY * (first + day - 1), np.nan)
