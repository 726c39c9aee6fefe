"""The user's options for reading a table, and a column's cells as text or as labels."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pandas.api import types

from disco.errors import InputError
from disco.parsing import Mark

Order = Literal["dmy", "mdy", "ymd"]
Mask = NDArray[np.bool_]

BOOLEANS = {"true": "1", "false": "0"}
_NO_VALUE = ("", "na", "n/a", "n.a.", "nan", "nat", "null", "none", "?", "#n/a", "#na", "<na>")


@dataclass(frozen=True, kw_only=True)
class ReadOptions:
    """The user's choices for a table that could be read in several ways.

    Attributes:
        categories: Columns that hold labels, whatever these look like.
        ignore: Columns that are no input.
        keep: Columns to take as they stand, although they seem to hold identifiers or sentinels.
        missing: Further cells that stand for no value.
        dates: The order of day, month and year, where all three are numbers.
        independent: Whether to split the rows at random, without looking for groups or times.
        prefix: What messages put before these options' names, such as `--`. It is None for a data
            frame, and messages then advise on pandas.
        fixed: Options that messages must not advise, since the model has fixed them.
    """

    categories: Sequence[str] = ()
    ignore: Sequence[str] = ()
    keep: Sequence[str] = ()
    missing: Sequence[str] = ()
    decimal: Mark | None = None
    dates: Order | None = None
    encoding: str | None = None
    sheet: str | None = None
    independent: bool = False
    prefix: str | None = None
    fixed: Sequence[str] = ()

    def advise(self, in_python: str, **cases: str) -> str:
        """Returns the end of a message: " <case>, use --<option>." for each, or `in_python`."""
        if self.prefix is None:
            return f" {in_python}."
        options = (option for option in cases if option not in self.fixed)
        return "".join(f" {cases[option]}, use {self.prefix}{option}." for option in options)


class Cells:
    """A column's distinct cells as text, so that each is parsed once. A mask is over these.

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
    def row_has_value(self) -> Mask:
        return self.given[self.codes]

    def share(self, among: Mask) -> float:
        """The share of the rows with a value that have one of these cells."""
        return float(self.counts[among & self.given].sum() / max(1, self.counts[self.given].sum()))

    def matches(self, pattern: str) -> Mask:
        return self.lower.str.contains(pattern).to_numpy(bool)

    def first(self, among: Mask) -> str:
        """Names the first row that has one of these cells, for a message."""
        return locate(self.column, int(among[self.codes].argmax()))

    def error(self, odd: Mask, expected: str, options: ReadOptions) -> InputError:
        """Says that the first of the `odd` cells is not what was `expected`, and what to do."""
        advice = options.advise(
            "Convert the column, with pd.to_numeric, pd.to_datetime or .astype('category'), "
            "or drop it",
            missing="If it stands for no value",
            categories="If the column holds labels",
            ignore="To leave the column out",
        )
        return InputError(f"{self.first(odd)} is not {expected}.{advice}")


def locate(column: pd.Series, row: int) -> str:
    place = f"{column.index.name or 'row'} {column.index[row]}"
    return f"{place}, column {column.name!r}: {str(column.iloc[row])!r:.60}"


def extract(texts: pd.Series, pattern: str) -> pd.DataFrame:
    """As `Series.str.extract`, but far quicker, and with empty text where nothing matches."""
    found = pc.extract_regex(pa.chunked_array(pa.array(texts, pa.large_string())), pattern)
    return pa.Table.from_struct_array(found).to_pandas().fillna("")


def is_numeric(column: pd.Series) -> bool:
    return types.is_numeric_dtype(column) and not types.is_complex_dtype(column)


def to_labels(column: pd.Series, missing: Sequence[str] = ()) -> pd.Series:
    """Converts to labels that are the same from CSV as from Parquet. A missing one is empty."""
    cells = Cells(column)
    texts = cells.texts.str.replace(r"^(-?\d+)\.0$", r"\1", regex=True).str.normalize("NFC")
    texts = texts.mask(cells.lower.isin(BOOLEANS), cells.lower)
    merged, labels = pd.factorize(texts.mask(texts.isin(missing), ""))
    values = pd.Categorical.from_codes(merged[cells.codes], labels)
    return pd.Series(values, column.index, name=column.name)


def casefold_labels(labels: pd.Series) -> pd.Series:
    """Merges labels that differ only in case, or in the spaces between their words."""
    folded = [" ".join(label.casefold().split()) for label in labels.cat.categories]
    merged, names = pd.factorize(pd.Index(folded, dtype="string"))
    return pd.Series(pd.Categorical.from_codes(merged[labels.cat.codes], names), labels.index)
