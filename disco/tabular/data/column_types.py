"""Infers what each column of a training table holds, and whether it is of use as an input."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from disco.errors import InputError
from disco.tabular.data.cells import Cells, Mask, ReadOptions, casefold_labels, is_numeric
from disco.tabular.data.checks import ColumnErrors, list_names, match_names, words_of
from disco.tabular.data.columns import Columns
from disco.tabular.data.dates import COMPACT, are_dates, parse_times
from disco.tabular.data.numbers import (
    describe_number,
    find_sentinels,
    is_currency,
    is_known_unit,
    mask_sentinels,
    split_units,
)

_FEW = 20
"""So few distinct values lose little as labels."""
_STRAY = 0.05
"""The share of a column's cells that may be words, and then count as missing."""

_INDEX = re.compile(r"unnamed \d+|level \d|row ?(names?|number|num|no)|(.* )?(id|uuid|guid|key)")
_COUNTER = re.compile(
    r"|1|index|idx|(row|order|obs|record|line|serial|case|s|sr|sl|) ?(no|nr|number|)"
    r"|[a-z]*(?<![ab])id"
)
"""Such a name marks an identifier only where the values look like one too."""
_PROSE = re.compile(r"(.* )?(comment|note|remark|description|review)s?")
_DATED = re.compile(r"(.* )?(date|day|dt|datum)( .*)?")
_CODED = re.compile(
    r"(.* )?(code|number|no|nr|ref|sku|zip|postcode|phone|tel|version|address|street|invoice|order"
    r"|receipt|seat)"
)
_MONTH = "jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec"


class ColumnType(NamedTuple):
    """How a column is read. `strays` are its cells that count as missing."""

    name: Literal["numbers", "dates", "times", "labels"]
    unit: str = ""
    strays: Sequence[str] = ()
    note: str = ""


def infer_columns(
    cells: pd.DataFrame, options: ReadOptions, targets: Sequence[str] = ()
) -> tuple[pd.DataFrame, pd.DataFrame, Columns, list[str]]:
    """Infers each column's type, and converts it.

    Returns:
        The useful inputs with any targets; the columns that are left out; how to read new rows;
        and notes for the user.
    """
    match_names(cells.columns, list(cells))  # No two may share a name.
    cells = cells.drop(columns=match_names(cells.columns, options.ignore))
    declared = match_names(cells.columns, options.categories)
    kept = match_names(cells.columns, options.keep)
    if options.prefix is None:  # In a file, this dtype may be mere compression.
        declared += list(cells.select_dtypes("category"))
    found, errors = {}, ColumnErrors()
    for name, column in cells.items():
        with errors.collect():
            own = ColumnType("labels") if name in declared else _infer(column, options, targets)
            if name in targets and own.name not in ("numbers", "labels"):
                raise InputError(f"the target {name!r} holds {own.name}, not numbers or labels")
            found[name] = own
    everything = _columns(found, targets, declared, options)
    values, everything = everything.convert(cells[list(found)], options, errors)
    label_targets = [name for name in targets if found[name].name == "labels"]
    for name in label_targets:
        if name not in declared and (why := _why_useless(values[name])):
            advice = options.advise("", categories="If they are labels")
            raise InputError(f"the target {name!r} is {why}.{advice}")

    numbers = values.drop(columns=kept, errors="ignore").select_dtypes(np.float64)
    sentinels, doubts = find_sentinels(numbers, targets)
    values, notes = mask_sentinels(values, sentinels, options)
    notes += doubts

    unused = {}
    for name in everything.inputs:
        if name in declared or name in kept:
            continue
        why = "empty" if values[name].isna().all() else _why_useless(values[name])
        if why:
            unused[name] = why
    if len(unused) == len(everything.inputs):  # Then they are all that there is to learn from.
        unused = {}
    advice = options.advise("If it is an input, name it in `keep`", keep="If it is an input")
    for name, why in unused.items():
        notes.append(f"{name!r} is left out: it is {why}.{'' if why == 'empty' else advice}")
    values, left_out = values.drop(columns=list(unused)), values[list(unused)]
    notes += [own.note for own in found.values() if own.note]
    notes += _notes_on_merged_labels(values.drop(columns=declared))

    used = {name: own for name, own in found.items() if name not in (*unused, *label_targets)}
    columns = replace(
        _columns(used, targets, declared, options),
        decimal=everything.decimal,
        order=everything.order,
        given=everything.inputs,
        target_sentinels={name: sentinels.pop(name) for name in targets if name in sentinels},
        sentinels={name: own for name, own in sentinels.items() if name in used},
    )
    return values, left_out, columns.fitted_to(values), notes


def _columns(
    found: dict[str, ColumnType], targets: Sequence[str], declared: list[str], options: ReadOptions
) -> Columns:
    labels = [name for name, own in found.items() if own.name == "labels"]
    return Columns(
        inputs=[name for name in found if name not in targets],
        labels={name: [] for name in labels},
        missing=list(options.missing),
        strays={name: list(own.strays) for name, own in found.items() if own.strays},
        units={name: own.unit for name, own in found.items() if own.unit},
        cycles={name: [] for name, own in found.items() if own.name in ("dates", "times")},
        times=[name for name, own in found.items() if own.name == "times"],
        any_case=[name for name in labels if name not in declared],
    )


def _notes_on_merged_labels(values: pd.DataFrame) -> Iterator[str]:
    for name in values.select_dtypes("category"):
        spellings = pd.Series(values[name].cat.categories, dtype="category")
        folded = casefold_labels(spellings)
        if len(twins := folded[folded.duplicated()]):
            same = list_names(spellings[folded == twins.iloc[0]].tolist())
            yield f"in {name!r}, labels that differ only in case or spaces are one, such as {same}"


def _infer(column: pd.Series, options: ReadOptions, targets: Sequence[str]) -> ColumnType:
    name, is_target = words_of(column.name), column.name in targets
    if types.is_datetime64_any_dtype(column):
        return ColumnType("dates")
    # A date such as 20240131 passes for a number, unless the column's name says otherwise.
    if _DATED.fullmatch(name) and _are_compact_dates(Cells(column, options.missing)):
        return ColumnType("dates")
    if is_numeric(column) or types.is_timedelta64_dtype(column):
        return ColumnType("numbers")
    cells = Cells(column, options.missing)
    numbers, units = split_units(cells)
    if not (cells.given & (units != "")).any():
        return ColumnType("numbers")
    best, readable = max(_candidates(cells, numbers, units), key=lambda pair: cells.share(pair[1]))
    odd = cells.given & ~readable
    if not odd.any():
        return best
    if not is_target and _INDEX.fullmatch(name):
        return ColumnType("labels")
    if cells.share(readable) < 0.5 and 2 * (readable & cells.given).sum() < cells.given.sum():
        _check_labels(cells, units, odd, options)
        return ColumnType("labels")
    return _with_odd_cells(cells, best, odd, options, is_target)


def _are_compact_dates(cells: Cells) -> bool:
    compact = cells.lower.str.match(COMPACT).to_numpy(bool)[cells.given]
    return bool(len(compact) and compact.all() and are_dates(cells)[cells.given].all())


def _candidates(
    cells: Cells, numbers: pd.Series, units: NDArray
) -> Iterator[tuple[ColumnType, Mask]]:
    """Yields each type that the column could have, with the cells that fit it."""
    bare = units == ""
    yield ColumnType("numbers"), bare
    totals = pd.Series(cells.counts).groupby(units).sum().drop("", errors="ignore")
    if len(totals):
        unit = totals.idxmax()
        # Beside 5k or 5%, a bare 300 or 0.05 is on another scale.
        fitting = bare if is_currency(unit) else bare & (numbers == "0").to_numpy(bool)
        yield ColumnType("numbers", unit), (units == unit) | fitting
    if cells.share(cells.matches(r"\d") & ~bare):
        yield ColumnType("dates"), are_dates(cells) & ~bare
        yield ColumnType("times"), ~np.isnan(parse_times(cells.lower)) & ~bare


def _check_labels(cells: Cells, units: NDArray, odd: Mask, options: ReadOptions) -> None:
    """Refuses numbers in mixed units, or in spellings such as $18/hr, 120/80 or 01Jan2023.

    As labels they would lose their order, and nearly all of what they say.
    """
    known = [unit for unit in pd.unique(units) if unit is not None and is_known_unit(unit)]
    measured = pd.Series(units).isin(["", *known]).to_numpy(bool)
    if known and cells.share(measured) > 0.9 and measured.sum() > _FEW:
        raise cells.error(odd, f"in the unit of the others: {list_names(known)} occur", options)
    if _CODED.fullmatch(words_of(cells.column.name)):
        return
    dated = cells.lower.str.replace(rf"(\d)(?:{_MONTH})(\d)", r"\1/\2", regex=True)
    forms = dated.str.replace(r"\d+(?:[.,]\d+)*", "0", regex=True)
    # One or two numbers, or a year and a week or quarter. An identifier starts with letters.
    amounts = cells.given & forms.str.fullmatch(r"(?:[^\pL0#]*|q)0[^0]*(?:0[^0]*)?").to_numpy(bool)
    usual = amounts & forms.isin(forms[amounts].value_counts().index[:3]).to_numpy(bool)
    many = usual.sum() > min(_FEW, cells.counts[cells.given].sum() / 2) and usual.sum() > 5
    # Bands such as 30-34 recur, and serve as labels.
    lost = cells.share(cells.counts == 1) > _STRAY or cells.matches(r"[$£€¥₹%]")[usual].any()
    if many and lost and cells.share(usual) > 0.9:
        raise cells.error(usual, "a number or a date in a spelling that is read", options)


def _with_odd_cells(
    cells: Cells, most: ColumnType, odd: Mask, options: ReadOptions, is_target: bool
) -> ColumnType:
    """Decides on a column whose `odd` cells are not of the type of `most` others.

    A few words can count as missing. A cell such as <5 or 1O holds a value, and is refused.
    """
    expected = {"dates": "a date", "times": "a time of day"}.get(most.name)
    expected = expected or describe_number(most.unit)
    digits, fault = odd & cells.matches(r"\d"), f"{cells.first(odd)} is not {expected}"
    few = cells.given.sum() <= min(_FEW, cells.counts[cells.given].sum() / 2)
    are_codes = cells.share(digits & cells.matches(r"^[a-z]")) > _STRAY
    unsure = bool(most.unit) and not is_known_unit(most.unit) and (few or digits.any())
    if not is_target and (unsure or (most.name == "numbers" and (few or are_codes))):
        note = "" if unsure and few else f"{fault}, so the whole column is read as labels"
        return ColumnType("labels", note=note)
    if is_target or digits.any() or cells.share(odd) > _STRAY:
        raise cells.error(odd, expected, options)
    note = f"{fault}. It counts as missing"
    if more := cells.counts[odd].sum() - 1:
        note += f", as do {more:,} more such"
    return ColumnType(most.name, most.unit, cells.texts[odd].tolist(), note)


def _why_useless(values: pd.Series) -> str:
    """Says what a column is if it could only help a model to memorise rows, or else returns ""."""
    name = words_of(values.name)
    if isinstance(values.dtype, pd.CategoricalDtype):
        counts = casefold_labels(values).value_counts().drop("", errors="ignore")
        counts, words = counts[counts > 0], counts.index.str.count(" ").to_numpy() + 1
        most_labels, fewest_words = (5, 3) if _PROSE.fullmatch(name) else (_FEW, 8)
        if len(counts) > most_labels and words.mean() >= fewest_words:
            return "free text"
        named = _INDEX.fullmatch(name) and len(counts) > counts.sum() / 3
        unique = (counts == 1).sum() > counts.sum() / 2
        return "an identifier or free text, which few rows share" if named or unique else ""
    named = _INDEX.fullmatch(name) or _COUNTER.fullmatch(name) or values.name == "X"
    if not (named and is_numeric(values)):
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
