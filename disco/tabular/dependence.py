"""Finds out whether a table's rows come in groups or in time, if its user has not said.

Rows that are held out at random have neighbours in training which share their errors, and new
groups or later rows have none. So for each column that could order the rows, a quick model
predicts groups or stretches of time that it has not seen. If its errors then go together within
them, the column governs every split.
"""

import math
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor

from disco.tabular.data.cells import Cells, ReadOptions, casefold_labels
from disco.tabular.data.checks import normalise_name, words_of
from disco.tabular.data.table import Table
from disco.tabular.model.base_models import quick_errors
from disco.tabular.model.training import with_folds
from disco.training.batches import Batch, as_batch

_FEWEST_ROWS, _FEWEST_BLOCKS = 50, 10
_MOST_COLUMNS, _MOST_TARGETS, _MOST_SERIES = 5, 4, 20
_STRETCHES, _STRETCH = 50, 100
"""A large table is judged by so many stretches, of so many rows."""
_RUN = 8
"""So many rows that follow each other are compared, as those of a group are."""
_LEAST_SHARE, _FALSE_ALARMS = 0.05, 0.002
"""The share of the errors' variance that matters, and how often independent rows may show it."""
_CLEAR_GAIN = 0.85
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

Column = tuple[str, NDArray]
Blocks = tuple[NDArray, NDArray]
"""Each row's label, and its block. Only blocks of one label are compared."""


def with_dependence(rows: Table, options: ReadOptions) -> Table:
    """Adds any groups and times that the rows turn out to have, with a note on each.

    The groups' column is then no input. Rows that were given a group or a time stay as they are.
    """
    if options.independent or rows.roles.keys() & {"group", "time"} or len(rows) < _FEWEST_ROWS:
        return rows
    times = list(islice(possible_times(rows), _MOST_COLUMNS))
    groups, series = [], []
    for name, codes in islice(_possible_groups(rows, options.keep), _MOST_COLUMNS):
        if any(_are_series(codes, values) for _, values in times):
            series.append(codes)
        else:
            groups.append((name, codes))
    rows = _with_groups(rows, groups, options)
    if not times and "group" not in rows.roles and _neighbours_are_alike(rows):
        times = [("", np.arange(len(rows), dtype=np.float64))]
    return _with_time(rows, times, series, options)


def _with_groups(rows: Table, columns: list[Column], options: ReadOptions) -> Table:
    found = []
    for name, codes in columns:
        data = None if rows.columns.inputs == [name] else _errors(rows.without(name), group=codes)
        if not data:
            continue
        share = _share_within(data, [(np.zeros(len(data["block"])), data["block"].numpy())])
        if share and not _is_a_measure(rows, name, codes, data["errors"]):
            found.append((len(np.unique(codes)), name, codes, share))
    if not found:
        return rows
    # Of patients and their visits, the larger groups keep the smaller ones whole too.
    _, name, codes, share = min(found, key=lambda candidate: candidate[0])
    advice = options.advise(
        "If new rows are of these same groups, name it in the estimator's `keep`",
        keep="If new rows are of these same groups",
    )
    note = (
        f"rows with the same {name!r} share {share:.0%} of their errors. So whole groups are held "
        f"out, the column is no input, and the intervals are for new groups.{advice}"
    )
    others = [other for other in rows.notes if not other.startswith(f"{name!r} is left out")]
    return replace(rows.without(name), roles=rows.roles | {"group": codes}, notes=[note, *others])


def _is_a_measure(rows: Table, name: str, codes: NDArray, errors_without: Tensor) -> bool:
    """Whether a number helps to predict for values of it that are new, as no identifier does."""
    if name not in rows.inputs.select_dtypes(np.float64):
        return False
    data = _errors(rows, group=codes)
    assert data
    return bool((data["errors"].abs().mean(0) < _CLEAR_GAIN * errors_without.abs().mean(0)).any())


def _with_time(
    rows: Table, columns: list[Column], series: Collection[NDArray], options: ReadOptions
) -> Table:
    found, labels = [], {f"series{at}": codes for at, codes in enumerate(series)}
    # A group's own rows are alike whatever their times.
    groups = {"known_group": rows.roles["group"]} if "group" in rows.roles else {}

    def share_along(times: NDArray, cycles: dict[str, list[str]]) -> float:
        own = replace(rows, columns=replace(rows.columns, cycles=cycles))
        data = _errors(own, time=times, **labels, **groups)
        return _share_within(data, list(_runs(data, labels))) if data else 0.0

    # Errors go together if a season is left out, but also if one is fitted where there is none.
    seasonal = rows.columns.cycles
    plain = {name: ["week"] if "week" in cycles else [] for name, cycles in seasonal.items()}
    for name, times in columns:
        if share_along(times, plain) and (share := share_along(times, seasonal)):
            found.append((share, name, times))
    if not found:
        return rows
    share, name, times = max(found, key=lambda candidate: candidate[0])
    advice = options.advise(
        "If new rows lie between these, set the estimator's `independent`",
        independent="If new rows lie between these",
    )
    note = (
        f"rows that are close in {repr(name) if name else 'the table'} share {share:.0%} of their "
        f"errors. So stretches of time are held out, and the intervals are for later rows.{advice}"
    )
    return replace(rows, roles=rows.roles | {"time": times}, notes=[note, *rows.notes])


def _errors(rows: Table, **order: NDArray) -> Batch | None:
    """Returns some distinct rows as `with_folds` gives them, with their out-of-fold `errors`.

    `order` has each row's `group` or `time`, and any further codes to carry along.
    """
    blocks = order["time"] if "time" in order else order["group"]
    some = blocks.argsort(kind="stable")
    if len(some) > _STRETCHES * _STRETCH:
        firsts = np.linspace(0, len(some) - _STRETCH, _STRETCHES).astype(int)
        some = some[(firsts[:, None] + np.arange(_STRETCH)).ravel()]
    if len(np.unique(blocks[some])) < _FEWEST_BLOCKS:
        return None
    arrays = replace(rows, roles=order).arrays(some)
    arrays["target"] = arrays["target"][:, :: math.ceil(rows.targets.shape[1] / _MOST_TARGETS)]
    if "time" in order:
        # Later rows share a date's cycles, but not its trend, which is left in the errors.
        ranks = pd.DataFrame(arrays["numbers"]).rank()
        with np.errstate(invalid="ignore", divide="ignore"):
            trends = ranks.corrwith(pd.Series(arrays["time"]).rank()).abs() > 0.99
        arrays["numbers"][:, trends.to_numpy(bool)] = 0
    data = with_folds(as_batch(arrays), 0)
    return {**data, "errors": quick_errors(data)}


def _runs(data: Batch, series: Iterable[str]) -> Iterator[Blocks]:
    """Yields blocks of consecutive rows: in the whole table, and within each column's labels."""
    order = data["block"].argsort(stable=True).numpy()
    labels = [data[name] for name in series] + list(data["categories"].T[:_MOST_SERIES])
    for label in (torch.zeros(len(order)), *labels):
        codes = pd.Series(label.numpy()[order], order)
        places = codes.groupby(codes).cumcount().sort_index().to_numpy()
        yield label.numpy(), label.numpy().astype(np.int64) * len(order) + places // _RUN


def _share_within(data: Batch, ways: list[Blocks]) -> float:
    """Returns the largest share of a target's errors that the rows of a block have in common.

    It is the intraclass correlation, and zero unless an F-test rules out chance. Of the rows of one
    `known_group`, only one counts in each block.
    """
    errors = pd.DataFrame(data["errors"].numpy())
    errors = errors.clip(errors.quantile(0.01), errors.quantile(0.99), axis=1)
    groups = data["known_group"].numpy() if "known_group" in data else np.arange(len(errors))
    found = [0.0]
    for labels, blocks in ways:
        counted = ~pd.DataFrame({"block": blocks, "group": groups}).duplicated().to_numpy()
        by_label = errors[counted].groupby(labels[counted])
        own = errors[counted] - by_label.transform("mean")
        by_block = own.groupby(blocks[counted])
        between, within = by_block.ngroups - by_label.ngroups, len(own) - by_block.ngroups
        if min(between, within) < 2:
            continue
        means = by_block.transform("mean")
        ratios = (means.var(ddof=0) / between) / ((own - means).var(ddof=0) / within)
        chances = stats.f.sf(ratios, between, within) * ratios.size * len(ways)
        shares = 1 - 1 / (1 + (ratios - 1) * by_block.ngroups / len(own))
        found += shares[(chances < _FALSE_ALARMS) & (shares > _LEAST_SHARE)].tolist()
    return max(found)


def _possible_groups(rows: Table, kept: Collection[str]) -> Iterator[Column]:
    """Yields the name and the codes of each column that may identify something with several rows.

    It holds text or whole numbers. It is named like an identifier, has values such as P017, or has
    inputs that belong to it, as a height does to a person. A row without a value stands alone.
    """
    declared = rows.columns.labels.keys() - set(rows.columns.any_case)
    kept, numbers = (
        set(map(normalise_name, kept)),
        rows.inputs[:_MOST_COMPARED].select_dtypes(np.float64),
    )
    values = np.ascontiguousarray(numbers)
    for name, column in (*rows.unused.items(), *rows.inputs.items()):
        words, is_text = words_of(name), isinstance(column.dtype, pd.CategoricalDtype)
        if normalise_name(str(name)) in kept or name in declared or _PLACE.search(words):
            continue
        if is_text:
            column = casefold_labels(column).where(Cells(column).row_has_value)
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


def possible_times(rows: Table) -> Iterator[Column]:
    """Yields the name and the times of each column of dates, or of numbers that seem to be times.

    A row without a value counts as the earliest, and so is never among the latest that are scored.
    """
    for name, column in rows.inputs.items():
        is_date = name in rows.columns.cycles and name not in rows.columns.times
        if _OF_BIRTH.search(words_of(name)) or not (is_date or _is_time(column)):
            continue
        if column.nunique() >= _FEWEST_TIMES and column.isna().mean() <= _MOST_MISSING:
            yield str(name), pd.to_numeric(column.fillna(column.min())).to_numpy(np.float64)


def _are_series(groups: NDArray, times: NDArray) -> bool:
    """Whether most groups occur at most times, as shops do by day, and so will occur again."""
    pairs = pd.DataFrame({"group": groups, "time": times}).drop_duplicates()
    return len(pairs) > pairs["group"].nunique() * pairs["time"].nunique() / 2


def _neighbours_are_alike(rows: Table) -> bool:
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
    """Divides each varying column's mean step between neighbours by that between any rows."""
    shuffled = values.sample(frac=1, random_state=0)
    return (values.diff()[among].abs().mean() / shuffled.diff().abs().mean()).dropna()


def _is_whole(column: pd.Series) -> bool:
    return column.dtype.kind == "f" and not (column % 1 > 0).any()


def _is_time(column: pd.Series) -> bool:
    """Whether a numeric column seems to be a time, by its name.

    A year may be a car's, and a time a duration, so those count only if the rows follow them.
    """
    if column.dtype.kind != "f":
        return False
    words = words_of(column.name)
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
    """Finds the numbers that differ between groups but not within one."""
    shared = np.flatnonzero((codes >= 0) & pd.Series(codes).duplicated(keep=False).to_numpy())
    order = shared[codes[shared].argsort(kind="stable")]
    within = np.diff(codes[order]) == 0

    def changes(among: NDArray) -> NDArray:
        pairs = np.flatnonzero(among)[:: max(1, among.sum() // _PAIRS)]
        differ = abs(numbers[order[pairs]] - numbers[order[pairs + 1]]) > 0
        return differ.sum(0) / max(1, len(pairs))

    return (changes(within) < 0.02) & (changes(~within) > 0.8)
