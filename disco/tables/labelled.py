"""A file's rows to learn from, or to predict for."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from disco.errors import InputError
from disco.files import blame
from disco.tables.cells import Hints
from disco.tables.columns import Columns
from disco.tables.limits import check_size
from disco.tables.names import list_names, match_names
from disco.tables.reading import read_cells
from disco.tables.survey import describe, listed, survey
from disco.training.splits import shuffle_with_copies

MIN_ROWS = 20

_SUMS = r"(?:grand |sub-? ?)?totals?|sum|summe|(?:ins)?gesamt"
_SUMMARY = rf"(?i)\s*(?:{_SUMS}|mean|average|avg|median|min|max|count|std)\s*:?\s*"
_AT_THE_ENDS = [0, -5, -4, -3, -2, -1]


@dataclass(frozen=True)
class Labelled:
    """A file's rows that have all their targets, and the count of those that do not."""

    inputs: pd.DataFrame
    targets: pd.DataFrame
    columns: Columns
    dropped: int = 0
    notes: Sequence[str] = field(default_factory=list)

    def shuffled(self, seed: int) -> NDArray:
        """The rows in a random order, but for copies, which splitting it must not part."""
        arrays = (*self.columns.encode(self.inputs).values(), self.targets.to_numpy())
        return shuffle_with_copies(np.random.default_rng(seed), *arrays)[0]

    def describe(self) -> str:
        left_out = f", without {self.dropped:,} that lack a target" if self.dropped else ""
        units = "".join(
            f"; {name!r} in {unit}"
            for name, unit in self.columns.units.items()
            if name in self.targets
        )
        lines = [f"Rows: {len(self.targets):,}{left_out}"]
        lines += [f"Targets: {list_names(list(self.targets))}{units}"]
        lines += describe(self.columns, self.inputs)
        return "\n".join([*lines, *(f"Note: {note}" for note in listed(self.notes))])


def read_labelled(path: Path, targets: Sequence[str], hints: Hints) -> Labelled:
    with blame(path):
        if not targets:
            raise InputError("no target is named")
        check_size(0, 0, len(targets))
        cells = read_cells(path, targets, hints)
        targets = match_names(cells.columns, targets)
        named = [*targets, *match_names(cells.columns, [*hints.categories, *hints.ignore])]
        if twice := [name for name in named if named.count(name) > 1]:
            raise InputError(f"the column {twice[0]!r} is given twice")
        notes, unit = list(cells.attrs.get("notes", ())), cells.index.name
        if summaries := dict(_summaries(cells)):
            notes += (
                f"{unit} {at} is left out: it says {word!r}" for at, word in summaries.items()
            )
            cells = cells.drop(index=list(summaries))
        # Before the columns are judged, since such a row may be a footnote.
        blank = cells[targets].astype("string").fillna("").eq("").all(axis=1)
        found = survey(cells[~blank] if blank.any() else cells, hints, targets)
        table, whole = found.values, found.values[targets].notna().all(axis=1)
        dropped = int(blank.sum() + (~whole).sum())
        if not found.columns.inputs:
            raise InputError("it has no column but the targets")
        if whole.sum() < MIN_ROWS:
            raise InputError(f"{whole.sum()} row(s) have all targets, and {MIN_ROWS} are needed")
    table = table if whole.all() else table[whole]
    if len(sums := table.index[_sums(table[targets].to_numpy())]):
        below = f", as are the {len(sums) - 1} below it" * (len(sums) > 1)
        notes.append(f"{unit} {sums[0]} is left out{below}: it is the sum of the other rows")
        table = table.drop(index=sums)
    notes += [*found.notes, *_subtotals(table)]
    inputs = table.drop(columns=targets)
    return Labelled(inputs, table[targets], found.columns.fitted_to(inputs), dropped, notes)


def read_inputs(path: Path, columns: Columns, hints: Hints) -> pd.DataFrame:
    with blame(path):
        return columns.select(read_cells(path, columns.inputs, hints), hints)


def _summaries(cells: pd.DataFrame) -> Iterator[tuple[int, str]]:
    """The rows at either end that call themselves a total or a mean, as no row between does."""
    if len(cells) < MIN_ROWS:
        return
    for _, column in cells.select_dtypes("string").items():
        ends = column.iloc[_AT_THE_ENDS].astype("string").fillna("")
        for at, word in ends[ends.str.fullmatch(_SUMMARY)].items():
            # Among labels such as Good and Average, a rare one may happen to come last.
            filled = cells.loc[at].astype("string").fillna("").str.contains(r"\pL").sum()
            if (column == word).sum() == 1 and filled <= 2:
                yield at, word.strip()


def _sums(targets: NDArray) -> slice:
    """A row at either end whose target is the sum of the others, with any below it at the foot."""
    cases = [(0, targets[1:], slice(1))]
    cases += [(at, targets[:at], slice(at, None)) for at in _AT_THE_ENDS[1:]]
    for at, others, rows in cases:
        beyond = abs(targets[at]) > 1.5 * abs(others).max(0)
        if (beyond & np.isclose(targets[at], others.sum(0), rtol=1e-3)).any():
            return rows
    return slice(0)


def _subtotals(table: pd.DataFrame) -> Iterator[str]:
    for name in table.select_dtypes("category"):
        labels = table[name].cat.categories
        sums = table[name].isin(labels[labels.str.contains(rf"(?i)\b(?:{_SUMS})\b")])
        if sums.any():
            first = sums.idxmax()
            yield (
                f"{sums.sum():,} row(s) may be totals, but are trained on: the first is "
                f"{table.index.name} {first}, where {name!r} is {table[name][first]!r:.60}"
            )
