"""How a model reads its input columns. It is stored with the model, and applied to new rows."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from disco.parsing import Mark
from disco.tabular.data.cells import Order, ReadOptions, casefold_labels, to_labels
from disco.tabular.data.checks import ColumnErrors, check_size, match_names
from disco.tabular.data.dates import choose_order, date_inputs, find_cycles, read_dates
from disco.tabular.data.numbers import choose_mark, mask_sentinels, read_numbers

MAX_LABELS = 256
"""For one column. Labels that are rarer, or are seen once or never, share the code zero."""


@dataclass(frozen=True)
class Columns:
    """How each input is read. The fields' names are the keys of stored files.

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
        given: All columns that the model was given, with those that it leaves out.
        sentinels: For numbers, those such as -999 that stand for no value.
        target_sentinels: The same for the targets, which in Python may share an input's name.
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
    sentinels: dict[str, list[float]] = field(default_factory=dict)
    target_sentinels: dict[str, list[float]] = field(default_factory=dict)

    def fitted_to(self, inputs: pd.DataFrame) -> Self:
        """Returns a copy with the labels and cycles of these converted rows."""
        labels = {}
        for name in self.labels:
            counts = self._labels(inputs, name).value_counts().items()
            common = sorted((-count, label) for label, count in counts if count > 1)[:MAX_LABELS]
            labels[name] = [label for _, label in common]
        check_size(codes=sum(map(len, labels.values())))
        cycles = {name: find_cycles(inputs[name]) for name in self.cycles}
        return replace(self, labels=labels, cycles=cycles)

    def read(self, cells: pd.DataFrame, options: ReadOptions) -> tuple[pd.DataFrame, list[str]]:
        """Converts the inputs among new cells as in training. Also returns notes for the user."""
        chosen = cells[match_names(cells.columns, self.inputs)].set_axis(self.inputs, axis=1)
        options = replace(options, fixed=("categories", "ignore", "keep"))
        inputs, _ = self.convert(chosen, options, ColumnErrors())
        inputs, notes = mask_sentinels(inputs, self.sentinels, options)
        for name, labels in self.labels.items():
            if labels and len(new := inputs[name][~self._labels(inputs, name).isin(labels)]):
                notes.append(
                    f"in {len(new):,} row(s), {name!r} has a label that is unknown or was rare in "
                    f"training, such as {new.iloc[0]!r:.60}. All such labels count as one"
                )
        return inputs, notes

    def convert(
        self, cells: pd.DataFrame, options: ReadOptions, errors: ColumnErrors
    ) -> tuple[pd.DataFrame, Self]:
        """Converts each column to float64, datetime64 or a category of text.

        A column that could have either decimal mark, or several orders of a date, follows the
        others, or else the training rows. It also returns a copy of itself with the mark and the
        order that these cells showed. It raises all errors at once, with those that are passed in.
        """
        values: dict[str, Any] = {}
        numbers, dates, delimiter = {}, {}, cells.attrs.get("delimiter", ",")
        for name, column in cells.items():
            missing = [*self.missing, *options.missing, *self.strays.get(name, ())]
            with errors.collect():
                if name in self.labels:
                    values[name] = to_labels(column, missing).array
                elif name in self.cycles:
                    times = name in self.times
                    dates[name] = read_dates(column, missing, options, self.order, times)
                else:
                    numbers[name] = read_numbers(column, self.units.get(name, ""), missing, options)
        mark, order = _only_reading(numbers.values()), _only_reading(dates.values())
        learnt = self.decimal.get(delimiter)
        for name in list(numbers):
            readings, unit = numbers.pop(name), self.units.get(name, "")  # Frees the other reading.
            with errors.collect():
                values[name] = choose_mark(cells[name], readings, unit, mark, learnt, options)
        for name in dates:
            with errors.collect():
                values[name] = choose_order(cells[name], dates[name], (order, self.order), options)
        errors.raise_any()
        converted = pd.DataFrame({name: values[name] for name in cells}, cells.index, copy=False)
        return converted, replace(self, decimal={delimiter: mark} if mark else {}, order=order)

    def encode(self, inputs: pd.DataFrame) -> dict[str, NDArray]:
        """Returns `numbers` (N, P), with NaN for gaps, and `categories` (N, Q) as codes."""
        numbers: list[NDArray] = [np.empty((len(inputs), 0))]
        codes: list[NDArray] = [np.empty((len(inputs), 0), np.int16)]
        for name in self.inputs:
            if name in self.labels:
                known = self._labels(inputs, name).cat.set_categories(self.labels[name])
                codes.append(known.cat.codes.to_numpy(np.int16) + 1)
            elif name in self.cycles:
                more_numbers, more_codes = date_inputs(inputs[name], self.cycles[name])
                numbers += more_numbers
                codes += more_codes
            else:
                numbers.append(inputs[name].to_numpy(np.float64))
        return {"numbers": np.column_stack(numbers), "categories": np.column_stack(codes)}

    def _labels(self, inputs: pd.DataFrame, name: str) -> pd.Series:
        return casefold_labels(inputs[name]) if name in self.any_case else inputs[name]


def _only_reading(columns: Iterable[Mapping[Any, NDArray]]) -> Any:
    """Returns the decimal mark or date order on which the unambiguous columns agree, if any."""
    shown = {key for readings in columns if len(readings) == 1 for key in readings}
    return shown.pop() if len(shown) == 1 else None
