"""Decides what a column holds, and whether it is of use as an input."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from disco.tables.amounts import is_currency, is_known, not_a_value, split_units
from disco.tables.cells import Cells, Hints, Mask, fold_labels, is_numeric
from disco.tables.dates import COMPACT, are_dates, parse_times
from disco.tables.names import list_names, words_of

_FEW = 20
"""So few distinct values lose little as labels."""
_STRAY = 0.05
"""The share of a column's cells that may be words, and then count as missing."""

_INDEX = re.compile(r"unnamed \d+|level \d|row ?(names?|number|num|no)|(.* )?(id|uuid|guid|key)")
_COUNTER = re.compile(
    r"|1|index|idx|(row|order|obs|record|line|serial|case|s|sr|sl|) ?(no|nr|number|)"
)
_PROSE = re.compile(r"(.* )?(comment|note|remark|description|review)s?")
_DATED = re.compile(r"(.* )?(date|day|dt|datum)( .*)?")
_CODED = re.compile(
    r"(.* )?(code|number|no|nr|ref|sku|zip|postcode|phone|tel|version|address|street|invoice|order"
    r"|receipt|seat)"
)
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"


@dataclass(frozen=True)
class Kind:
    """How a column is read. `strays` are its cells that count as missing."""

    name: Literal["numbers", "dates", "times", "labels"]
    unit: str = ""
    strays: Sequence[str] = ()
    note: str = ""


def find_kind(column: pd.Series, hints: Hints, *, is_target: bool = False) -> Kind:
    if types.is_datetime64_any_dtype(column):
        return Kind("dates")
    if _DATED.fullmatch(words_of(str(column.name))) and _is_compact(Cells(column, hints.missing)):
        return Kind("dates")
    if is_numeric(column) or types.is_timedelta64_dtype(column):
        return Kind("numbers")
    cells = Cells(column, hints.missing)
    numbers, units = split_units(cells)
    if not (cells.given & (units != "")).any():
        return Kind("numbers")
    kind, readable = max(_candidates(cells, numbers, units), key=lambda each: cells.share(each[1]))
    odd = cells.given & ~readable
    if not odd.any():
        return kind
    if not is_target and _INDEX.fullmatch(words_of(str(column.name))):
        return Kind("labels")
    if cells.share(readable) < 0.5 and 2 * (readable & cells.given).sum() < cells.given.sum():
        return _labels_unless_mixed_units(cells, units, odd, hints)
    return _with_odd_cells(cells, kind, odd, hints, is_target=is_target)


def _is_compact(cells: Cells) -> bool:
    """Dates such as 20240131 pass for numbers, unless the column's name says otherwise."""
    compact = cells.lower.str.match(COMPACT).to_numpy(bool)[cells.given]
    return bool(len(compact) and compact.all() and are_dates(cells)[cells.given].all())


def _candidates(cells: Cells, numbers: pd.Series, units: NDArray) -> Iterator[tuple[Kind, Mask]]:
    """Each way to read the column, with the cells that it can."""
    yield Kind("numbers"), (bare := units == "")
    totals = pd.Series(cells.counts).groupby(units).sum().drop("", errors="ignore")
    if len(totals):
        unit = totals.idxmax()
        # Beside 5k or 5%, a bare 300 or 0.05 is on another scale.
        fitting = bare if is_currency(unit) else bare & (numbers == "0").to_numpy(bool)
        yield Kind("numbers", unit), (units == unit) | fitting
    if cells.share(cells.matches(r"\d") & ~bare):
        yield Kind("dates"), are_dates(cells) & ~bare
        yield Kind("times"), ~np.isnan(parse_times(cells.lower)) & ~bare


def _labels_unless_mixed_units(cells: Cells, units: NDArray, odd: Mask, hints: Hints) -> Kind:
    known = [unit for unit in pd.unique(units) if unit is not None and is_known(unit)]
    measured = pd.Series(units).isin(["", *known]).to_numpy(bool)
    if known and cells.share(measured) > 0.9 and measured.sum() > _FEW:
        raise not_a_value(
            cells, odd, f"in the unit of the others: {list_names(known)} occur", hints
        )
    if not _CODED.fullmatch(words_of(str(cells.column.name))) and (unread := _unread(cells)).any():
        raise not_a_value(cells, unread, "a number or a date in a spelling that is read", hints)
    return Kind("labels")


def _unread(cells: Cells) -> Mask:
    """Cells such as $18/hr, 120/80 or 01Jan2023, if the column has many, in a few forms.

    As labels they would lose their order, and nearly all of what they say.
    """
    dated = cells.lower.str.replace(rf"(\d)(?:{_MONTH})(\d)", r"\1/\2", regex=True)
    forms = dated.str.replace(r"\d+(?:[.,]\d+)*", "0", regex=True)
    # One or two numbers, or a year and a week or quarter. An identifier starts with letters.
    amounts = cells.given & forms.str.fullmatch(r"(?:[^\pL0#]*|q)0[^0]*(?:0[^0]*)?").to_numpy(bool)
    usual = amounts & forms.isin(forms[amounts].value_counts().index[:3]).to_numpy(bool)
    many = usual.sum() > min(_FEW, cells.counts[cells.given].sum() / 2) and usual.sum() > 5
    # Bands such as 30-34 recur, and serve as labels.
    lost = cells.share(cells.counts == 1) > _STRAY or cells.matches(r"[$£€¥₹%]")[usual].any()
    return usual & (many and lost and cells.share(usual) > 0.9)


def _with_odd_cells(cells: Cells, kind: Kind, odd: Mask, hints: Hints, *, is_target: bool) -> Kind:
    """Most cells are of the `kind`. A word among them is safe to pass over; <5 or 1O is not."""
    what = {"dates": "a date", "times": "a time of day"}.get(kind.name, "a number")
    what += f" in {kind.unit}" * bool(kind.unit)
    digits, rows = odd & cells.matches(r"\d"), int(cells.counts[odd].sum())
    few = cells.given.sum() <= min(_FEW, cells.counts[cells.given].sum() / 2)
    are_codes = cells.share(digits & cells.matches(r"^[a-z]")) > _STRAY
    unsure = bool(kind.unit) and not is_known(kind.unit) and (few or digits.any())
    if not is_target and (unsure or (kind.name == "numbers" and (few or are_codes))):
        note = f"{cells.first(odd)} is not {what}, so the whole column is read as labels"
        return Kind("labels", note="" if unsure and few else note)
    if is_target or digits.any() or cells.share(odd) > _STRAY:
        raise not_a_value(cells, odd, what, hints)
    note = f"{cells.first(odd)} is not {what}. It counts as missing, as do {rows - 1:,} more such"
    return Kind(kind.name, kind.unit, cells.texts[odd].tolist(), note.partition(", as do 0 ")[0])


def why_unused(values: pd.Series) -> str:
    """What a column is that could only teach a model its rows by heart, or else nothing."""
    name = words_of(str(values.name))
    if isinstance(values.dtype, pd.CategoricalDtype):
        counts = fold_labels(values).value_counts().drop("", errors="ignore")
        counts, words = counts[counts > 0], counts.index.str.count(" ").to_numpy() + 1
        kinds, length = (5, 3) if _PROSE.fullmatch(name) else (_FEW, 8)
        if len(counts) > kinds and words.mean() >= length:
            return "free text"
        named = _INDEX.fullmatch(name) and len(counts) > counts.sum() / 3
        unique = (counts == 1).sum() > counts.sum() / 2
        return "an identifier or free text, which few rows share" if named or unique else ""
    if not is_numeric(values) or not (
        _INDEX.fullmatch(name) or _is_counter(name) or values.name == "X"
    ):
        return ""
    known = values.dropna()
    if values.name == "X" and not np.array_equal(known, np.arange(len(known)) + 1):  # R's index.
        return ""
    if not len(known) or (known % 1).any() or known.nunique() < 0.95 * len(known):
        return ""
    if np.ptp(known) < 1.1 * len(known) and known.min() <= 1:
        return "a count of the rows"
    alike = max(10**4, known.max() / 10) <= known.min()
    return "an identifier" if _INDEX.fullmatch(name) or (alike and "id" in name) else ""


def _is_counter(name: str) -> bool:
    """Such a name marks an identifier only where the values look like one too."""
    return bool(_COUNTER.fullmatch(name) or re.fullmatch(r"[a-z]*(?<![ab])id", name))
