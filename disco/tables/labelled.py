"""A file's rows to learn from, or to predict for."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from disco.errors import InputError
from disco.files import blame
from disco.tables.cells import Cells, Hints, to_labels
from disco.tables.classes import as_classes, coded, lost_words, respelt
from disco.tables.codes import find_codes, without_codes
from disco.tables.columns import Columns
from disco.tables.limits import check_size
from disco.tables.names import list_names, match_names
from disco.tables.reading import read_cells
from disco.tables.roles import Roles, encode_roles
from disco.tables.survey import Survey, describe, listed, survey
from disco.tables.totals import find_totals, named_summaries
from disco.training.splits import shuffle_with_copies, take_turns

MIN_ROWS = 20

_MOST_SHOWN = 10
_FEWEST_UNITS = 5
"""The groups or times that training needs, one for each fold."""


@dataclass(frozen=True)
class Labelled:
    """Rows that have all their targets, and the count of those that do not.

    A target of dtype `category` is a label, and any other a number. `unused` has the columns
    that are no input because they look like identifiers.
    """

    inputs: pd.DataFrame
    targets: pd.DataFrame
    columns: Columns
    dropped: int = 0
    notes: Sequence[str] = field(default_factory=list)
    roles: Roles = field(default_factory=dict)
    unused: pd.DataFrame = field(default_factory=pd.DataFrame)

    @property
    def target_names(self) -> list[str]:
        return list(self.targets)

    @property
    def classes(self) -> dict[str, list[Any]]:
        labels = self.targets.select_dtypes("category")
        return {name: column.cat.categories.tolist() for name, column in labels.items()}

    @property
    def target(self) -> NDArray:
        """(N, D), with each label as its place among the classes."""
        codes = {name: self.targets[name].cat.codes for name in self.classes}
        return pd.DataFrame({**self.targets, **codes}).to_numpy(np.float64)

    def arrays(self, rows: NDArray | slice = slice(None)) -> dict[str, NDArray]:
        """Some rows as the networks take them."""
        roles = {role: values[rows] for role, values in self.roles.items()}
        return self.columns.encode(self.inputs.iloc[rows]) | {"target": self.target[rows]} | roles

    def take(self, rows: NDArray) -> Self:
        """With only the labels and cycles of those rows."""
        inputs, targets = self.inputs.iloc[rows], self.targets.iloc[rows]
        roles = {role: values[rows] for role, values in self.roles.items()}
        columns = self.columns.fitted_to(inputs)
        unused = self.unused.iloc[rows] if len(self.unused) else self.unused
        return replace(
            self, inputs=inputs, targets=targets, columns=columns, roles=roles, unused=unused
        )

    def without(self, name: str) -> Self:
        """Without this input, if it is one."""
        inputs = self.inputs.drop(columns=name, errors="ignore")
        return replace(self, inputs=inputs, columns=self.columns.without(name))

    def split(self, seed: int, sizes: Sequence[int]) -> list[NDArray]:
        """Holds out about so many rows, time after time, and ends with the rest.

        They are the latest if there are times, and otherwise random. Groups stay whole.
        """
        rng, groups, times = np.random.default_rng(seed), *map(self.roles.get, ("group", "time"))
        if groups is None and times is None:
            arrays = (*self.columns.encode(self.inputs).values(), self.target)
            return np.split(shuffle_with_copies(rng, *arrays), np.cumsum(sizes))
        turns = take_turns(rng, len(self.targets), groups, times)
        # From the last turn back, each part ends with the turn that comes nearest to its size.
        ends, taken = np.bincount(turns)[::-1].cumsum(), [-1]
        if len(ends) < (needed := len(sizes) + _FEWEST_UNITS):
            raise InputError(f"there are {len(ends)} group(s) or time(s), and {needed} are needed")
        for left, wanted in zip(range(needed, 0, -1), np.cumsum(sizes), strict=False):
            taken.append(np.clip(abs(ends - wanted).argmin(), taken[-1] + 1, len(ends) - left))
        return np.split(np.argsort(-turns, kind="stable"), ends[taken[1:]])

    def describe(self) -> str:
        left_out = f", without {self.dropped:,} that lack a target" if self.dropped else ""
        units = "".join(
            f"; {name!r} in {unit}"
            for name, unit in self.columns.units.items()
            if name in self.targets
        )
        lines = [f"Rows: {len(self.targets):,}{left_out}"]
        lines += [f"Targets: {list_names(list(self.targets))}{units}"]
        lines += [
            f"The target {name!r} is read as labels: {list_names(list(map(str, each)))}"
            for name, each in list(self.classes.items())[:_MOST_SHOWN]
        ]
        lines += describe(self.columns, self.inputs)
        return "\n".join([*lines, *(f"Note: {note}" for note in listed(self.notes))])


def read_labelled(
    path: Path,
    targets: Sequence[str],
    hints: Hints,
    roles: Mapping[str, str | None] | None = None,
    columns: Columns | None = None,
    classes: Mapping[str, Sequence[Any]] = {},
) -> Labelled:
    """Reads a file's rows with their targets.

    Args:
        path: The table.
        targets: The names of its targets.
        hints: What the user says of it.
        roles: The names of the columns that give any `weight`, `group` and `time`.
        columns: Those of a model, to read the file as that was taught to.
        classes: Those of that model's labels. Any other gets the code −1.
    """
    with blame(path):
        if hints.independent and any((roles or {}).get(role) for role in ("group", "time")):
            raise InputError(f"{hints.prefix}independent goes with neither a group nor a time")
        if not targets:
            raise InputError("no target is named")
        check_size(0, 0, len(targets))
        cells = read_cells(path, targets, hints)
        given = {role: name for role, name in (roles or {}).items() if name}
        given = dict(zip(given, match_names(cells.columns, list(given.values())), strict=True))
        own, ignored, told = (
            match_names(cells.columns, each) for each in (targets, hints.ignore, hints.categories)
        )
        for named in ([*own, *ignored], [*told, *ignored], [*own, *given.values()]):
            if twice := [name for name in named if named.count(name) > 1]:
                raise InputError(f"the column {twice[0]!r} is given twice")
        notes, unit = list(cells.attrs.get("notes", ())), cells.index.name
        if summaries := dict(named_summaries(cells)):
            notes += (
                f"{unit} {at} is left out: it says {word!r}" for at, word in summaries.items()
            )
            cells = cells.drop(index=list(summaries))
        # Before the columns are judged, since such a row may be a footnote.
        blank = cells[own].astype("string").fillna("").eq("").all(axis=1)
        cells = cells[~blank] if blank.any() else cells
        if columns:
            own, fewest = list(targets), 1
            wider: dict[str, Any] = {
                "inputs": [*columns.inputs, *own],
                "codes": columns.codes | columns.target_codes,
                "labels": {**columns.labels, **{name: [] for name in classes}},
            }
            chosen = replace(columns, **wider).select(cells, hints)
            found = Survey(chosen, columns, list(chosen.attrs["notes"]), chosen[[]])
        else:
            # A time may be an input too. New rows have no weight, and their groups are new.
            unused = [name for role, name in given.items() if role != "time"]
            told = [name for name in told if name not in unused]
            found = survey(cells, replace(hints, ignore=[*ignored, *unused], categories=told), own)
            fewest = MIN_ROWS
        table, labels = found.values, found.values[own].select_dtypes("category")
        for name, column in labels.items():
            spelt = column if columns or name in told else respelt(column)
            table = table.assign(**{name: as_classes(spelt, classes.get(name, ()))})
            notes += lost_words(column, table[name])
        whole = table[own].notna().all(axis=1)
        dropped = int(blank.sum() + (~whole).sum())
        if not found.columns.inputs:
            raise InputError("it has no column but the targets")
        if whole.sum() < fewest:
            raise InputError(f"{whole.sum()} row(s) have all targets, and {fewest} are needed")
        table = table if whole.all() else table[whole]
        totals, said = find_totals(
            cells.loc[table.index].drop(columns=match_names(cells.columns, hints.keep)),
            table[own].drop(columns=list(labels)).to_numpy(),
            table,
        )
        table, notes = table[~totals] if totals.any() else table, notes + said
        values = {
            role: _role(role, cells.loc[table.index, [name]], hints) for role, name in given.items()
        }
        encoded = encode_roles(len(table), **values)
    table = table.assign(**{name: coded(table[name], classes.get(name)) for name in labels})
    inputs = table.drop(columns=own)
    notes += found.notes
    notes += (
        f"in {name!r}, {count:,} row(s) have a class that the model lacks, and count as wrong"
        for name, count in table[list(labels)].isna().sum().items()
        if count
    )
    columns = columns or found.columns.fitted_to(inputs)
    return Labelled(
        inputs, table[own], columns, dropped, notes, encoded, found.unused.loc[table.index]
    )


def labelled_frames(
    cells: pd.DataFrame, targets: pd.DataFrame, hints: Hints, roles: Roles
) -> Labelled:
    """Reads a data frame of inputs by the rules of a file. The `targets` have their dtypes."""
    found = survey(cells, replace(hints, keep=[name for name in hints.keep if name in cells]))
    numbers = targets.select_dtypes("number").astype(np.float64)
    codes, unsure = find_codes(
        numbers.drop(columns=list(hints.keep), errors="ignore"), list(numbers)
    )
    numbers, notes = without_codes(numbers, codes, hints)
    known = np.flatnonzero(numbers.notna().all(axis=1))
    marks = cells.iloc[known].drop(columns=list(hints.keep), errors="ignore")
    totals, said = find_totals(marks, numbers.to_numpy()[known], found.values.iloc[known])
    if len(known) < len(cells):
        notes.append(
            f"{len(cells) - len(known):,} row(s) therefore lack a target, and are left out"
        )
    columns = replace(found.columns, target_codes=codes)
    notes += [*unsure, *said, *found.notes]
    rows = Labelled(found.values, targets, columns, 0, notes, roles, found.unused)
    return rows if (~totals).sum() == len(cells) else rows.take(known[~totals])


def _role(role: str, cells: pd.DataFrame, hints: Hints) -> pd.Series:
    (name,) = cells
    if role == "group":
        labels = pd.Series(to_labels(cells[name], ()), cells.index, name=name)
        return respelt(labels).where(Cells(labels, hints.missing).has_value)
    return survey(cells, replace(hints, categories=(), ignore=(), keep=[name])).values[name]


def read_inputs(path: Path, columns: Columns, hints: Hints) -> pd.DataFrame:
    with blame(path):
        return columns.select(read_cells(path, columns.inputs, hints), hints)
