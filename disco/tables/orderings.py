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
_FEWEST_TIMES, _FEWEST_STEPS = 10, 32
"""A number with fewer steps may be the day of the month."""
_MOST_MISSING = 0.2
_MOST_COMPARED, _PAIRS = 5000, 100
_MOST_STEPS_BACK = 0.15
"""Several series may follow each other."""
_SECONDS_IN_1980 = 3e8

_THING = (
    "patient|pt|subject|subj|participant|person|individual|respondent|student|pupil|child|customer"
    "|client|user|member|employee|household|family|animal|mouse|rat|cow|specimen|sample|speaker"
    "|player|athlete|driver|device|machine|engine|unit|vehicle|batch|lot|run|session|trial|plot"
    "|cluster|group|site|school|hospital|clinic|farm|store|shop|account|firm|company|case"
)
_IDENTIFIER = re.compile(
    rf"(.* )?(id|uuid|guid|key|mrn)|id .*|[a-z]*id|({_THING})( ?(no|nr|num|number|code|name))?"
)
_PLACE = re.compile(r"zip|post ?(al|code)")
_STEP = re.compile(r"(day|week|month|period)( (no|nr|num|number|index))?")
_STAMP = re.compile(r"(unix |epoch )?(date|time ?stamp)( (s|ms|utc))?")
_CLOCK = re.compile(r"(time|t)( (s|ms|sec|min|h))?")
_OF_TIME = re.compile(r"\b(date|time ?stamp|time|(hour|day|week|month|quarter|year|period)s?|at)\b")
_OF_BIRTH = re.compile(r"birth|born|\bdob\b")


def possible_groups(rows: Labelled, kept: Collection[str]) -> Iterator[tuple[str, NDArray]]:
    """The name and each row's code of any column that may identify something with several rows.

    It holds text or whole numbers. It is named like an identifier, has values such as P017, or has
    inputs that belong to it, as a height does to a person. A row without a value stands alone.
    """
    declared = rows.columns.labels.keys() - set(rows.columns.any_case)
    kept, numbers = set(map(fold, kept)), rows.inputs[:_MOST_COMPARED].select_dtypes(np.float64)
    values = np.ascontiguousarray(numbers)
    for name, column in (*rows.unused.items(), *rows.inputs.items()):
        words, is_text = words_of(str(name)), isinstance(column.dtype, pd.CategoricalDtype)
        if fold(str(name)) in kept or name in declared or _PLACE.search(words):
            continue
        if is_text:
            column = fold_labels(column).where(Cells(column).has_value)
        elif not _is_whole(column) or _is_time(column):
            continue
        codes, names = pd.factorize(column)
        repeated = (np.bincount(codes[codes >= 0], minlength=1) > 1).sum()
        if repeated < _FEWEST_GROUPS or (codes < 0).mean() > _MOST_MISSING:
            continue
        if (
            _IDENTIFIER.fullmatch(words)
            or (is_text and _are_numbered(names))
            or _own_inputs(values, codes[:_MOST_COMPARED])[numbers.columns != name].any()
        ):
            yield str(name), np.where(codes < 0, len(names) + np.arange(len(codes)), codes)


def possible_times(rows: Labelled) -> Iterator[tuple[str, NDArray]]:
    """The name and each row's time of any column of dates, or of numbers that seem to be times.

    A row without a value counts as the earliest, and so is never among the latest that are scored.
    """
    for name, column in rows.inputs.items():
        is_date = name in rows.columns.cycles and name not in rows.columns.times
        if (is_date or _is_time(column)) and not _OF_BIRTH.search(words_of(str(name))):
            known = column.nunique() >= _FEWEST_TIMES and column.isna().mean() <= _MOST_MISSING
            if known:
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
    is_sorted = any(
        column.nunique() > 1 and (column.is_monotonic_increasing or column.is_monotonic_decreasing)
        for _, column in (*inputs.items(), *targets.items())
    )
    return bool(smooth and varied.any() and not is_sorted) or _are_windows(arrays["numbers"])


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


def _is_whole(column: pd.Series) -> bool:
    return column.dtype.kind == "f" and not (column % 1 > 0).any()


def _is_time(column: pd.Series) -> bool:
    """A year may be a car's, and a time a duration, so those count only if the rows follow them."""
    if column.dtype.kind != "f":
        return False
    words = words_of(str(column.name))
    if _STAMP.fullmatch(words) or (_STEP.fullmatch(words) and column.nunique() >= _FEWEST_STEPS):
        return True
    if not _CLOCK.fullmatch(words) and not (_OF_TIME.search(words) and _is_whole(column)):
        return False
    back, forth = sorted([(column.diff() < 0).sum(), (column.diff() > 0).sum()])
    return bool(back < _MOST_STEPS_BACK * forth or column.min() > _SECONDS_IN_1980)


def _are_numbered(labels: pd.Index) -> bool:
    """Whether they are hashes, or one prefix with a number, unlike the grades A1 to G5."""
    texts = labels.astype(str)
    numbered = texts.str.replace(r"\d+$", "0", regex=True).value_counts().iloc[0] / len(texts)
    return bool(max(numbered, texts.str.fullmatch(r"[\da-f-]{8,}").mean()) > 0.9)


def _own_inputs(numbers: NDArray, codes: NDArray) -> NDArray[np.bool_]:
    """Which numbers differ between groups but not within one, and so give the group away."""
    shared = np.flatnonzero((codes >= 0) & pd.Series(codes).duplicated(keep=False).to_numpy())
    order = shared[codes[shared].argsort(kind="stable")]
    within = np.diff(codes[order]) == 0

    def changes(among: NDArray) -> NDArray:
        pairs = np.flatnonzero(among)[:: max(1, among.sum() // _PAIRS)]
        return (abs(numbers[order[pairs]] - numbers[order[pairs + 1]]) > 0).sum(0) / max(
            1, len(pairs)
        )

    return (changes(within) < 0.02) & (changes(~within) > 0.8)
