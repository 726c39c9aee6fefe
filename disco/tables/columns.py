"""Which columns a model takes, how it reads them, and their cells as arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from disco.tables import amounts, dates
from disco.tables.cells import CONVERTED, Faults, Hints, Order, fold_labels, to_labels
from disco.tables.codes import without_codes
from disco.tables.limits import check_size
from disco.tables.names import match_names
from disco.tables.numbers import Mark

MAX_LABELS = 256
"""For one column. Those that are rarer, or are seen once or never, share the code zero."""


@dataclass(frozen=True)
class Columns:
    """What a model has to know of its table. Those of the first release have only three fields.

    Attributes:
        inputs: Their names, in order. Those that no other field names are bare numbers.
        labels: For those that are categories, the labels of the codes 1, 2, ….
        missing: The cells that its user has said stand for no value.
        strays: For some columns, further cells that count as missing.
        units: For numbers that had one.
        cycles: For dates and times, those of `year`, `week` and `day` that are inputs.
        times: Those among them that are the time of day alone.
        any_case: Those whose labels match whatever their case.
        decimal: The decimal mark, by the delimiter of the file that showed it.
        order: That of day, month and year, if the file showed one.
        given: All columns that it was given, with those that it leaves out.
        codes: For numbers, those such as -999 that stand for no value.
        target_codes: The same for the targets, which in Python may share an input's name.
    """

    inputs: list[str]
    labels: dict[str, list[str]]
    missing: list[str]
    strays: dict[str, list[str]] = field(default_factory=dict)
    units: dict[str, str] = field(default_factory=dict)
    cycles: dict[str, list[str]] = field(default_factory=dict)
    times: list[str] = field(default_factory=list)
    any_case: list[str] = field(default_factory=list)
    decimal: dict[str, Mark] = field(default_factory=dict)
    order: Order | None = None
    given: list[str] = field(default_factory=list)
    codes: dict[str, list[float]] = field(default_factory=dict)
    target_codes: dict[str, list[float]] = field(default_factory=dict)

    def __setstate__(self, state: dict[str, Any]) -> None:
        """An estimator that the first release pickled lacks the later fields."""
        vars(self).update(vars(Columns(**state)))

    def fitted_to(self, inputs: pd.DataFrame) -> Self:
        """With the labels and cycles of these rows, which `convert` has made."""
        labels = {}
        for name in self.labels:
            counts = self._labels(inputs, name).value_counts().items()
            common = sorted((-count, label) for label, count in counts if count > 1)[:MAX_LABELS]
            labels[name] = [label for _, label in common]
        check_size(0, 0, codes=sum(map(len, labels.values())))
        cycles = {name: dates.find_cycles(inputs[name]) for name in self.cycles}
        return replace(self, labels=labels, cycles=cycles)

    def select(self, cells: pd.DataFrame, hints: Hints) -> pd.DataFrame:
        """The inputs among new cells, read as those of the training rows were.

        Their `attrs` have the `notes` that the user should see.
        """
        chosen = cells[match_names(cells.columns, self.inputs)].set_axis(self.inputs, axis=1)
        hints = replace(hints, fixed=("categories", "ignore", "keep"))
        inputs, notes = without_codes(self.convert(chosen, hints, Faults())[0], self.codes, hints)
        inputs.attrs["notes"] = [*cells.attrs.get("notes", ()), *notes, *self._unknown(inputs)]
        return inputs

    def without(self, name: str) -> Self:
        """Without this input, if it is one."""
        labels = {other: each for other, each in self.labels.items() if other != name}
        inputs = [other for other in self.inputs if other != name]
        return replace(self, inputs=inputs, labels=labels, given=self.given or self.inputs)

    def convert(
        self, cells: pd.DataFrame, hints: Hints, faults: Faults
    ) -> tuple[pd.DataFrame, Self]:
        """Each column as float64, datetime64 or a category of text; and what the cells showed.

        A column that could have either decimal mark, or several orders of a date, follows the
        others, or else the training rows. Any faults, also those that are passed in, are raised.
        """
        values: dict[str, Any] = {}
        numbers, moments, delimiter = {}, {}, cells.attrs.get("delimiter", ",")
        for name, column in cells.items():
            missing = [*self.missing, *hints.missing, *self.strays.get(name, ())]
            with faults.noted():
                if name in self.labels:
                    values[name] = to_labels(column, missing)
                elif name in self.cycles:
                    moments[name] = dates.read_dates(
                        column, missing, hints, self.order, times=name in self.times
                    )
                else:
                    unit = self.units.get(name, "")
                    numbers[name] = amounts.read_numbers(column, unit, missing, hints)
        mark, order = amounts.shown_mark(numbers), dates.shown_order(moments)
        for name in list(numbers):
            marks, unit = (mark, self.decimal.get(delimiter)), self.units.get(name, "")
            with faults.noted():
                values[name] = amounts.settle_mark(
                    cells[name], numbers.pop(name), unit, marks, hints
                )
        for name, readings in moments.items():
            with faults.noted():
                values[name] = dates.settle_order(cells[name], readings, (order, self.order), hints)
        faults.refuse()
        converted = pd.DataFrame({name: values[name] for name in cells}, cells.index, copy=False)
        converted.attrs = cells.attrs | {CONVERTED: True}
        return converted, replace(self, decimal={delimiter: mark} if mark else {}, order=order)

    def _unknown(self, inputs: pd.DataFrame) -> Iterator[str]:
        for name, labels in self.labels.items():
            if labels and len(new := inputs[name][~self._labels(inputs, name).isin(labels)]):
                yield (
                    f"in {len(new):,} row(s), {name!r} has a label that is unknown or was rare in "
                    f"training, such as {new.iloc[0]!r:.60}. All such labels count as one"
                )

    def encode(self, inputs: pd.DataFrame) -> dict[str, NDArray]:
        """`numbers` (N, P), with NaN where one is missing, and the codes of `categories` (N, Q)."""
        numbers: list[NDArray] = []
        codes: list[NDArray] = []
        for name in self.inputs:
            if name in self.labels:
                known = self._labels(inputs, name).cat.set_categories(self.labels[name])
                codes.append(known.cat.codes.to_numpy(np.int16) + 1)
            elif name in self.cycles:
                more = dates.date_inputs(inputs[name], self.cycles[name])
                numbers, codes = numbers + more[0], codes + more[1]
            else:
                numbers.append(inputs[name].to_numpy(np.float64))
        return {
            "numbers": _side_by_side(numbers, len(inputs), np.float64),
            "categories": _side_by_side(codes, len(inputs), np.int16),
        }

    def _labels(self, inputs: pd.DataFrame, name: str) -> pd.Series:
        return fold_labels(inputs[name]) if name in self.any_case else inputs[name]


def _side_by_side(columns: Sequence[NDArray], rows: int, dtype: type) -> NDArray:
    joined: NDArray = np.empty((rows, len(columns)), dtype)
    for at, column in enumerate(columns):
        joined[:, at] = column
    return joined
