"""Which columns a model takes and predicts, and their cells as arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from disco.errors import InputError
from disco.files import blame
from disco.tables.cells import Hints, holds_labels, to_labels, to_numbers
from disco.tables.limits import check_size
from disco.tables.names import list_names, match_names
from disco.tables.reading import read_cells
from disco.training.splits import shuffle_with_copies

MIN_ROWS = 20
MAX_LABELS = 256
"""For one column. Those that are rarer, or are seen once or never, share the code zero."""


@dataclass(frozen=True)
class Columns:
    """What a model has to know of its table.

    Attributes:
        inputs: Their names, in order.
        labels: For those that are categories, the labels of the codes 1, 2, ….
        missing: The cells that its user has said stand for no value.
    """

    inputs: list[str]
    labels: dict[str, list[str]]
    missing: list[str]

    @classmethod
    def of(cls, inputs: pd.DataFrame, missing: Sequence[str] = ()) -> "Columns":
        """Describes the columns that `interpret` has made."""
        labels = {}
        for name in inputs.select_dtypes("category"):
            counts = inputs[name].value_counts().items()
            common = sorted((-count, label) for label, count in counts if count > 1)[:MAX_LABELS]
            labels[name] = [label for _, label in common]
        return cls(list(inputs), labels, list(missing))

    def select(self, cells: pd.DataFrame, hints: Hints) -> pd.DataFrame:
        """The inputs among new cells, as `interpret` made them before."""
        chosen = cells[match_names(cells.columns, self.inputs)].set_axis(self.inputs, axis=1)
        missing, fixed = [*self.missing, *hints.missing], ("categories", "ignore")
        return _convert(chosen, list(self.labels), replace(hints, missing=missing, fixed=fixed))

    def remarks(self, inputs: pd.DataFrame) -> Iterator[str]:
        if skipped := inputs.attrs.get("skipped"):
            yield "{:,} blank row(s), the first on line {}, get no row of output.".format(*skipped)
        for name, labels in self.labels.items():
            if labels and len(new := inputs[name][~inputs[name].isin(labels)]):
                yield (
                    f"in {len(new):,} row(s), {name!r} has a label that is unknown or was rare in "
                    f"training, such as {new.iloc[0]!r:.60}. All such labels count as one."
                )

    def encode(self, inputs: pd.DataFrame) -> dict[str, NDArray]:
        """`numbers` (N, P), with NaN where one is missing, and the codes of `categories` (N, Q)."""
        codes = np.empty((len(inputs), len(self.labels)), np.int16)
        for at, (name, labels) in enumerate(self.labels.items()):
            codes[:, at] = inputs[name].cat.set_categories(labels).cat.codes.astype(np.int16) + 1
        numbers = inputs[[name for name in self.inputs if name not in self.labels]]
        return {"numbers": numbers.to_numpy(np.float64, copy=True), "categories": codes}


@dataclass(frozen=True)
class Labelled:
    """A file's rows that have all their targets, and the count of those that do not."""

    inputs: pd.DataFrame
    targets: pd.DataFrame
    dropped: int

    def shuffled(self, seed: int) -> NDArray:
        """The rows in a random order, but for copies, which splitting it must not part."""
        arrays = (*Columns.of(self.inputs).encode(self.inputs).values(), self.targets.to_numpy())
        return shuffle_with_copies(np.random.default_rng(seed), *arrays)[0]

    def describe(self) -> str:
        labels = Columns.of(self.inputs).labels
        idle = [name for name in self.inputs if self.inputs[name].nunique(dropna=False) == 1]
        idle += [name for name, known in labels.items() if not known]
        kinds = {
            "Targets": list(self.targets),
            "Numbers": [name for name in self.inputs if name not in labels and name not in idle],
            "Categories": [name for name in labels if name not in idle],
            "Of no use, being constant or all different": idle,
        }
        left_out = f", without {self.dropped:,} that lack a target" if self.dropped else ""
        lines = (f"{kind}: {list_names(names)}" for kind, names in kinds.items() if names)
        return "\n".join([f"Rows: {len(self.targets):,}{left_out}", *lines])


def interpret(cells: pd.DataFrame, hints: Hints, numeric: Sequence[str] = ()) -> pd.DataFrame:
    """Each column as float64 or as a category of text. Those in `numeric` must be numbers."""
    match_names(cells.columns, list(cells))  # No two may share a name.
    cells = cells.drop(columns=match_names(cells.columns, hints.ignore))
    told = match_names(cells.columns, hints.categories)
    inputs = (name for name in cells if name not in numeric)
    labelled = [name for name in inputs if name in told or holds_labels(cells[name], hints)]
    return _convert(cells, labelled, hints)


def read_labelled(path: Path, targets: Sequence[str], hints: Hints) -> Labelled:
    with blame(path):
        if not targets:
            raise InputError("no target is named")
        check_size(0, 0, len(targets))
        cells = read_cells(path, targets)
        targets = match_names(cells.columns, targets)
        named = [*targets, *match_names(cells.columns, [*hints.categories, *hints.ignore])]
        if twice := [name for name in named if named.count(name) > 1]:
            raise InputError(f"the column {twice[0]!r} is given twice")
        for name in (name for name in targets if holds_labels(cells[name], hints)):
            raise InputError(f"the target {name!r} holds text, but targets must be numbers")
        table = interpret(cells, hints, targets)
        whole = table[targets].notna().all(axis=1)
        if len(table.columns) == len(targets):
            raise InputError("it has no column but the targets")
        if whole.sum() < MIN_ROWS:
            raise InputError(f"{whole.sum()} row(s) have all targets, and {MIN_ROWS} are needed")
    table = table if whole.all() else table[whole]
    return Labelled(table.drop(columns=targets), table[targets], int((~whole).sum()))


def read_inputs(path: Path, columns: Columns, hints: Hints) -> pd.DataFrame:
    with blame(path):
        return columns.select(read_cells(path, columns.inputs), hints)


def _convert(cells: pd.DataFrame, labelled: Sequence[str], hints: Hints) -> pd.DataFrame:
    numeric = [name for name in cells if name not in labelled]
    numbers = dict(zip(numeric, to_numbers(cells, numeric, hints).T, strict=True))
    columns = {
        name: numbers[name] if name in numbers else to_labels(cells[name], hints) for name in cells
    }
    converted = pd.DataFrame(columns, cells.index, copy=False)
    converted.attrs = cells.attrs
    return converted
