"""Reads a table's columns for the first time: what each is, and what its user should know."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from disco.errors import InputError
from disco.tables.cells import Faults, Hints, fold_labels
from disco.tables.codes import find_codes, without_codes
from disco.tables.columns import Columns
from disco.tables.kinds import Kind, find_kind, why_unused
from disco.tables.names import list_names, match_names

_MOST_NOTES = 20


@dataclass(frozen=True)
class Survey:
    """`values` has the inputs that are of use, and any targets, as `Columns.convert` makes them.

    `unused` has the other columns, in the same form.
    """

    values: pd.DataFrame
    columns: Columns
    notes: list[str]
    unused: pd.DataFrame


def survey(cells: pd.DataFrame, hints: Hints, targets: Sequence[str] = ()) -> Survey:
    match_names(cells.columns, list(cells))  # No two may share a name.
    cells = cells.drop(columns=match_names(cells.columns, hints.ignore))
    told, kept = (match_names(cells.columns, names) for names in (hints.categories, hints.keep))
    if hints.prefix is None:  # A data frame's owner has said so. In a file, it may be compression.
        told += list(cells.select_dtypes("category"))
    kinds, faults = {}, Faults()
    for name, column in cells.items():
        with faults.noted():
            kind = (
                Kind("labels")
                if name in told
                else find_kind(column, hints, is_target=name in targets)
            )
            if name in targets and kind.name not in ("numbers", "labels"):
                raise InputError(f"the target {name!r} holds {kind.name}, not numbers or labels")
            kinds[name] = kind
    values, columns = _columns(kinds, targets, told, hints).convert(
        cells[list(kinds)], hints, faults
    )
    for name in (name for name in targets if kinds[name].name == "labels" and name not in told):
        if why := why_unused(values[name]):
            advice = hints.advise("", categories="If they are labels")
            raise InputError(f"the target {name!r} is {why}.{advice}")
    codes, unsure = find_codes(
        values.drop(columns=kept, errors="ignore").select_dtypes(np.float64), targets
    )
    values, blanked = without_codes(values, codes, hints)
    unused = {name: why_unused(values[name]) for name in columns.inputs if name not in told + kept}
    unused |= {name: "empty" for name in unused if values[name].isna().all()}
    unused = {name: why for name, why in unused.items() if why}
    if len(unused) == len(columns.inputs):  # Then they are all that there is to learn from.
        unused = {}
    no_input = [*unused, *(name for name in targets if kinds[name].name == "labels")]
    used = {name: kind for name, kind in kinds.items() if name not in no_input}
    shown: dict[str, Any] = {
        "decimal": columns.decimal,
        "order": columns.order,
        "given": columns.inputs,
    }
    shown["target_codes"] = {name: codes.pop(name) for name in targets if name in codes}
    shown["codes"] = {name: each for name, each in codes.items() if name in used}
    values, left_out = values.drop(columns=list(unused)), values[list(unused)]
    advice = hints.advise("If it is an input, name it in `keep`", keep="If it is an input")
    notes = [*blanked, *unsure] + [
        f"{name!r} is left out: it is {why}.{'' if why == 'empty' else advice}"
        for name, why in unused.items()
    ]
    notes += [kind.note for kind in kinds.values() if kind.note]
    notes += _merged(values.drop(columns=told))
    columns = replace(_columns(used, targets, told, hints), **shown).fitted_to(values)
    return Survey(values, columns, notes, left_out)


def describe(columns: Columns, inputs: pd.DataFrame) -> Iterator[str]:
    """How each input was read."""
    idle = [name for name in inputs if inputs[name].nunique(dropna=False) == 1]
    idle += [name for name, known in columns.labels.items() if not known and name not in idle]
    bare = (name for name in inputs if name not in (*idle, *columns.labels, *columns.cycles))
    by_unit: dict[str, list[str]] = {}
    for name in bare:
        unit = columns.units.get(name)
        by_unit.setdefault(f"Numbers in {unit}" if unit else "Numbers", []).append(name)
    kinds = by_unit | {
        "Categories": [name for name in columns.labels if name not in idle],
        "Of no use, being constant or all different": idle,
    }
    yield from (f"{kind}: {list_names(names, 100)}" for kind, names in kinds.items() if names)
    for name, cycles in (each for each in columns.cycles.items() if each[0] not in idle):
        if name in columns.times:
            yield f"Times of day: {name!r}"
        else:
            span = f"{inputs[name].min():%Y-%m-%d} to {inputs[name].max():%Y-%m-%d}"
            parts = ", ".join(["the trend", *(f"the cycle of the {each}" for each in cycles)])
            yield f"Dates: {name!r}, from {span}; as {parts}"


def listed(notes: Sequence[str]) -> Iterator[str]:
    yield from (f"{note.removesuffix('.')}." for note in notes[:_MOST_NOTES])
    if more := notes[_MOST_NOTES:]:
        yield f"there are {len(more):,} more notes."


def _columns(
    kinds: dict[str, Kind], targets: Sequence[str], told: Sequence[str], hints: Hints
) -> Columns:
    return Columns(
        inputs=[name for name in kinds if name not in targets],
        labels={name: [] for name, kind in kinds.items() if kind.name == "labels"},
        missing=list(hints.missing),
        strays={name: list(kind.strays) for name, kind in kinds.items() if kind.strays},
        units={name: kind.unit for name, kind in kinds.items() if kind.unit},
        cycles={name: [] for name, kind in kinds.items() if kind.name in ("dates", "times")},
        times=[name for name, kind in kinds.items() if kind.name == "times"],
        any_case=[
            name for name, kind in kinds.items() if kind.name == "labels" and name not in told
        ],
    )


def _merged(values: pd.DataFrame) -> Iterator[str]:
    for name in values.select_dtypes("category"):
        spellings = pd.Series(values[name].cat.categories, dtype="category")
        folded = fold_labels(spellings)
        if len(twins := folded[folded.duplicated()]):
            same = list_names(spellings[folded == twins.iloc[0]].tolist())
            yield f"in {name!r}, labels that differ only in case or spaces are one, such as {same}"
