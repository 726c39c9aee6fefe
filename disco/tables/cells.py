"""A column's cells as text, and what a user may say of them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pandas.api import types

from disco.errors import InputError
from disco.tables.numbers import Mark

Order = Literal["dmy", "mdy", "ymd"]
Mask = NDArray[np.bool_]

CONVERTED = "converted"
"""In a data frame's `attrs`, it says that a model has read the cells already."""
TRUTH = {"true": "1", "false": "0"}
_NO_VALUE = ("", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "?", "#n/a", "#na", "<na>")
_MOST_FAULTS = 20


@dataclass(frozen=True)
class Hints:
    """What a user says of a table, where it could be read in several ways.

    Attributes:
        categories: Columns that hold labels, whatever these look like.
        ignore: Columns that are no input.
        missing: Further cells that stand for no value.
        prefix: What messages put before these options' names. With None, they advise on pandas.
        fixed: Options that are no longer open, and so are not advised.
        keep: Columns to take as they stand, although they seem to hold identifiers or codes.
        dates: The order of day, month and year, where all three are numbers.
        independent: Whether to split the rows at random, without looking for groups or times.
    """

    categories: Sequence[str] = ()
    ignore: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: Mark | None = None
    prefix: str | None = None
    fixed: Sequence[str] = ()
    keep: Sequence[str] = ()
    dates: Order | None = None
    encoding: str | None = None
    sheet: str | None = None
    independent: bool = False

    def advise(self, in_pandas: str, **cases: str) -> str:
        """Sentences such as "If it is so, use --option.", each after a space."""
        if self.prefix is None:
            return f" {in_pandas}."
        options = (option for option in cases if option not in self.fixed)
        return "".join(f" {cases[option]}, use {self.prefix}{option}." for option in options)


class Cells:
    """A column's distinct cells, so that each is parsed once.

    Attributes:
        texts: The cells, stripped.
        codes: Which of them each row has.
        given: Which of them stand for a value.
    """

    def __init__(self, column: pd.Series, missing: Sequence[str] = ()) -> None:
        try:
            self.codes, texts = pd.factorize(column.astype("string[pyarrow]").fillna(""))
        except ValueError as error:
            raise InputError(
                f"the column {column.name!r} holds neither numbers nor text"
            ) from error
        self.column, self.texts = column, pd.Series(texts).str.strip()
        self.lower = self.texts.str.lower()
        self.given: Mask = ~(self.lower.isin(_NO_VALUE) | self.texts.isin(missing)).to_numpy(bool)

    @cached_property
    def counts(self) -> NDArray:
        return np.bincount(self.codes, minlength=len(self.texts))

    @property
    def has_value(self) -> Mask:
        """For each row."""
        return self.given[self.codes]

    def share(self, among: Mask) -> float:
        """Of the rows that have a value."""
        return float(self.counts[among & self.given].sum() / max(1, self.counts[self.given].sum()))

    def matches(self, pattern: str) -> Mask:
        return self.lower.str.contains(pattern).to_numpy(bool)

    def first(self, among: Mask) -> str:
        return locate(self.column, int(among[self.codes].argmax()))


class Faults(list[str]):
    """What is wrong with each column, so that one message can list it all."""

    @contextmanager
    def noted(self) -> Iterator[None]:
        try:
            yield
        except InputError as error:
            self.append(str(error))

    def refuse(self) -> None:
        if len(self) > 1:
            lines = [f"{len(self):,} columns cannot be read:", *self[:_MOST_FAULTS]]
            raise InputError("\n  ".join(lines + ["and more"] * (len(self) > _MOST_FAULTS)))
        if self:
            raise InputError(self[0])


def locate(column: pd.Series, row: int) -> str:
    place = f"{column.index.name or 'row'} {column.index[row]}"
    return f"{place}, column {column.name!r}: {str(column.iloc[row])!r:.60}"


def is_numeric(column: pd.Series) -> bool:
    return types.is_numeric_dtype(column) and not types.is_complex_dtype(column)


def to_labels(column: pd.Series, missing: Sequence[str]) -> pd.Categorical:
    """Each cell as text that is the same from CSV as from Parquet. A missing one is empty."""
    cells = Cells(column)
    texts = cells.texts.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).str.normalize("NFC")
    texts = texts.mask(cells.lower.isin(TRUTH), cells.lower)
    merged, labels = pd.factorize(texts.mask(texts.isin(missing), ""))
    return pd.Categorical.from_codes(merged[cells.codes], labels)


def fold_labels(labels: pd.Series) -> pd.Series:
    """Merges those that differ only in case, or in the spaces between their words."""
    folded = [" ".join(each.casefold().split()) for each in labels.cat.categories]
    merged, names = pd.factorize(pd.Index(folded, dtype="string"))
    return pd.Series(pd.Categorical.from_codes(merged[labels.cat.codes], names), labels.index)
