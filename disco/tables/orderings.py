"""The columns that may say which rows belong together, or when each row was observed."""

import re
from collections.abc import Collection, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from disco.tables.cells import Cells, fold_labels
from disco.tables.labelled import Labelled
from disco.tables.names import fold, words_of

_FEWEST_GROUPS = 15
"""With fewer, a column is a category, whose values new rows are likely to share."""
_FEWEST_DATES, _FEWEST_STEPS = 10, 32
"""A number with fewer steps may be the day of the month."""
_MOST_MISSING = 0.2
_MOST_COMPARED = 5000

_THING = (
    "patient|subject|participant|person|individual|respondent|student|pupil|child|customer|client"
    "|user|member|employee|household|family|animal|mouse|rat|cow|specimen|speaker|player|athlete"
    "|driver|device|machine|engine|unit|vehicle|batch|lot|run|session|trial|plot|cluster|group"
    "|site|school|hospital|clinic|account|firm|company|case"
)
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uuid|guid|key|mrn)|id .*|(.* )?name|[a-z]*(?<![aiour])id"
    rf"|({_THING})( ?(id|no|nr|num|number|code))?"
)
_TIME = re.compile(r"(unix |epoch )?(time|timestamp|time stamp|date|day|week|month|year|period|t)")
_OF_BIRTH = re.compile(r"birth|born|\bdob\b")


def possible_groups(rows: Labelled, kept: Collection[str]) -> Iterator[tuple[str, NDArray]]:
    """The name and each row's code of any column that may identify something with several rows.

    Such a column is named like one, has values such as P017, or has inputs that belong to it, as a
    height does to a person. A row without a value is a group of its own.
    """
    for name, column in (*rows.unused.items(), *rows.inputs.items()):
        is_text = isinstance(column.dtype, pd.CategoricalDtype)
        if fold(str(name)) in map(fold, kept) or (
            name in rows.columns.labels and name not in rows.columns.any_case
        ):
            continue
        is_named = bool(_IDENTIFIER.fullmatch(words_of(str(name))))
        if is_text:
            column = fold_labels(column).where(Cells(column).has_value)
        elif not is_named or column.dtype.kind != "f":
            continue
        codes, names = pd.factorize(column)
        repeated = (np.bincount(codes[codes >= 0], minlength=1) > 1).sum()
        if repeated < _FEWEST_GROUPS or (codes < 0).mean() > _MOST_MISSING:
            continue
        if is_named or _are_numbered(names) or _has_own_inputs(rows.inputs, codes):
            yield str(name), np.where(codes < 0, len(names) + np.arange(len(codes)), codes)


def possible_times(rows: Labelled) -> Iterator[tuple[str, NDArray]]:
    """The name and each row's time of any column of dates, or of numbers that is named like one.

    A row without a value counts as the earliest, and so is never among the latest that are scored.
    """
    for name, column in rows.inputs.items():
        words = words_of(str(name))
        if name in rows.columns.cycles and name not in rows.columns.times:
            fewest = _FEWEST_DATES
        elif column.dtype.kind == "f" and _TIME.fullmatch(words):
            fewest = _FEWEST_STEPS
        else:
            continue
        known = column.nunique() >= fewest and column.isna().mean() <= _MOST_MISSING
        if known and not _OF_BIRTH.search(words):
            yield str(name), pd.to_numeric(column.fillna(column.min())).to_numpy(np.float64)


def are_series(groups: NDArray, times: NDArray) -> bool:
    """Whether most groups occur at most times, as shops do by day, and so will occur again."""
    pairs = pd.DataFrame({"group": groups, "time": times}).drop_duplicates()
    return len(pairs) > pairs["group"].nunique() * pairs["time"].nunique() / 2


def neighbours_are_alike(rows: Labelled) -> bool:
    """Whether each row is far more like the next than like any other, as windows of a series are.

    A table that is sorted by one column is no such case, and nor is a grid of a few settings.
    """
    arrays = rows.arrays(slice(_MOST_COMPARED))
    inputs = pd.DataFrame(np.hstack([arrays["numbers"], arrays["categories"]]))
    targets = pd.DataFrame(arrays["target"])
    differ = (inputs.diff().abs() > 0).any(axis=1) | (targets.diff().abs() > 0).any(axis=1)
    of_inputs, of_targets = _roughness(inputs, differ), _roughness(targets, differ)
    varied = inputs[of_inputs.index[of_inputs < 0.25]].nunique() >= _FEWEST_GROUPS
    smooth = len(of_inputs) > 1 and of_inputs.median() < 0.25 and of_targets.median() < 0.5
    return bool(smooth and varied.any()) or _are_windows(arrays["numbers"])


def _are_windows(numbers: NDArray) -> bool:
    """Whether the steps between some columns move on by one from row to row.

    They do so among a series' recent values, also once the last of them is subtracted.
    """
    steps = np.diff(numbers, axis=1)
    for before, after in ((steps[:-1, 1:], steps[1:, :-1]), (steps[:-1, :-1], steps[1:, 1:])):
        moved = np.isclose(before, after).mean(0) > 0.9
        if (moved & ((np.diff(before, axis=0) != 0).mean(0) > 0.5)).any():  # Not mostly zeros.
            return True
    return False


def _roughness(values: pd.DataFrame, among: pd.Series) -> pd.Series:
    """For each column that varies, the mean step between neighbours over that between any rows."""
    shuffled = values.sample(frac=1, random_state=0)
    return (values.diff()[among].abs().mean() / shuffled.diff().abs().mean()).dropna()


def _are_numbered(labels: pd.Index) -> bool:
    return bool(labels.astype(str).str.fullmatch(r"\D{0,12}\d+|[\da-f-]{8,}").mean() > 0.9)


def _has_own_inputs(inputs: pd.DataFrame, codes: NDArray) -> bool:
    """Whether a number never varies within a group, and so gives the group away to a model."""
    numbers = inputs.select_dtypes(np.float64)[:_MOST_COMPARED]
    codes = codes[:_MOST_COMPARED]
    by_group = numbers[codes >= 0].groupby(codes[codes >= 0])
    fixed = (by_group.min() == by_group.max()).mean() > 0.95
    return bool((fixed & (numbers.nunique() >= _FEWEST_GROUPS)).any())
