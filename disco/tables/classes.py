"""The classes of a target that holds labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from disco.tables.cells import TRUTH, Cells, fold_labels
from disco.tables.names import list_names
from disco.tables.numbers import parse_numbers


def respelt(labels: pd.Series) -> pd.Series:
    """Those that differ only in case or spaces, in their commonest spelling."""
    folded = fold_labels(labels).astype(str)
    spellings = labels.astype(str).groupby(folded).agg(lambda each: each.mode().iloc[0])
    return folded.map(spellings).astype("category")


def as_classes(labels: pd.Series, known: Sequence[Any]) -> pd.Series:
    """NaN for a cell such as NA, unless a model knows it. None is a usual answer, and stays."""
    texts = labels.astype(str)
    named = Cells(labels).has_value | texts.str.lower().eq("none") | texts.isin(known)
    return texts.where(named).astype("category")


def lost_words(labels: pd.Series, classes: pd.Series) -> Iterator[str]:
    """A note on cells such as NA, which could also be North America."""
    if len(lost := labels[classes.isna() & (labels != "")]):
        yield (
            f"in {labels.name!r}, {len(lost):,} row(s) say {list_names(lost.unique().tolist())}, "
            "which counts as missing. If it is a class, give it another name"
        )


def coded(labels: pd.Series, known: Sequence[Any] | None) -> pd.Series:
    """With the classes that occur, or else with a model's, in any spelling that fits just one."""
    if known is None:
        return labels.cat.remove_unused_categories()
    found = fold_labels(labels).astype(str)
    if isinstance(known[0], str):
        folded = fold_labels(pd.Series(known, dtype="category")).astype(str)
        places = {text: at for at, text in folded.drop_duplicates(keep=False).items()}
        exact = pd.Index(known).get_indexer(labels.astype(str))
        codes = np.where(exact < 0, found.map(places).fillna(-1).astype(int), exact)
    else:  # Numbers or booleans, from a model that was fitted in Python.
        codes = pd.Index(known, dtype=float).get_indexer(
            parse_numbers(found.replace(TRUTH).tolist())
        )
    return pd.Series(pd.Categorical.from_codes(codes, known), labels.index)
