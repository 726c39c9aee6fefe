"""Finds out whether a table's rows come in groups or in time, if its user has not said.

Rows that are held out at random have neighbours in training which share their errors, and new
groups or later rows have none. So for each column that could order the rows, a quick model
predicts groups or stretches of time that it has not seen. If its errors then go together within
them, the column governs every split.
"""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace
from itertools import islice

import numpy as np
import pandas as pd
import torch
from numpy.typing import NDArray
from scipy import stats
from torch import Tensor

from disco.generative.tabular.folds import with_folds
from disco.generative.tabular.guides import held_out_errors
from disco.tables.cells import Hints
from disco.tables.labelled import Labelled
from disco.tables.orderings import (
    are_series,
    neighbours_are_alike,
    possible_groups,
    possible_times,
)
from disco.training.batches import Batch, as_batch

_FEWEST_ROWS, _FEWEST_UNITS = 50, 10
_MOST_COLUMNS, _MOST_TARGETS, _MOST_SERIES = 5, 4, 20
_STRETCHES, _STRETCH = 50, 100
"""A large table is judged by so many stretches, of so many rows."""
_RUN = 8
"""So many rows that follow each other are compared, as those of a group are."""
_LEAST_SHARE, _FALSE_ALARMS = 0.05, 0.002
"""The share of the errors' variance that matters, and how often independent rows may show it."""
_CLEAR_GAIN = 0.85

Column = tuple[str, NDArray]
Blocks = tuple[NDArray, NDArray]
"""Each row's label, and its block. Only blocks of one label are compared."""


def with_dependence(rows: Labelled, hints: Hints) -> Labelled:
    """Adds any groups and times that the rows turn out to have, with a note on each.

    The groups' column is then no input. Rows that were given a group or a time stay as they are.
    """
    if (
        hints.independent
        or rows.roles.keys() & {"group", "time"}
        or len(rows.target) < _FEWEST_ROWS
    ):
        return rows
    times = list(islice(possible_times(rows), _MOST_COLUMNS))
    groups = list(islice(possible_groups(rows, hints.keep), _MOST_COLUMNS))
    series = [codes for _, codes in groups if any(are_series(codes, each) for _, each in times)]
    groups = [each for each in groups if not any(each[1] is codes for codes in series)]
    rows = _with_groups(rows, groups, hints)
    if not times and "group" not in rows.roles and neighbours_are_alike(rows):
        times = [("", np.arange(len(rows.target), dtype=np.float64))]
    return _with_time(rows, times, series, hints)


def _with_groups(rows: Labelled, columns: list[Column], hints: Hints) -> Labelled:
    found = []
    for name, codes in columns:
        if rows.columns.inputs == [name] or not (data := _errors(rows.without(name), group=codes)):
            continue
        share = _share_within(data, [(np.zeros(len(data["turn"])), data["turn"].numpy())])
        if share and not _is_a_measure(rows, name, codes, data["errors"]):
            found.append((len(np.unique(codes)), name, codes, share))
    if not found:
        return rows
    # Of patients and their visits, the larger groups keep the smaller ones whole too.
    _, name, codes, share = min(found, key=lambda each: each[0])
    advice = hints.advise(
        "If new rows are of these same groups, name it in the estimator's `keep`",
        keep="If new rows are of these same groups",
    )
    note = (
        f"rows with the same {name!r} share {share:.0%} of their errors. So whole groups are held "
        f"out, the column is no input, and the intervals are for new groups.{advice}"
    )
    others = [each for each in rows.notes if not each.startswith(f"{name!r} is left out")]
    return replace(rows.without(name), roles=rows.roles | {"group": codes}, notes=[note, *others])


def _is_a_measure(rows: Labelled, name: str, codes: NDArray, errors_without: Tensor) -> bool:
    """Whether a number helps to predict for values of it that are new, as no identifier does."""
    if name not in rows.inputs.select_dtypes(np.float64):
        return False
    data = _errors(rows, group=codes)
    assert data
    return bool((data["errors"].abs().mean(0) < _CLEAR_GAIN * errors_without.abs().mean(0)).any())


def _with_time(
    rows: Labelled, columns: list[Column], series: Collection[NDArray], hints: Hints
) -> Labelled:
    found, labels = [], {f"series{at}": codes for at, codes in enumerate(series)}
    # A group's own rows are alike whatever their times.
    members = {"member": rows.roles["group"]} if "group" in rows.roles else {}

    def share_along(times: NDArray, cycles: dict[str, list[str]]) -> float:
        own = replace(rows, columns=replace(rows.columns, cycles=cycles))
        data = _errors(own, time=times, **labels, **members)
        return _share_within(data, _runs(data, labels)) if data else 0.0

    # Errors go together if a season is left out, but also if one is fitted where there is none.
    seasonal = rows.columns.cycles
    plain = {name: [each for each in cycles if each == "week"] for name, cycles in seasonal.items()}
    for name, times in columns:
        if share_along(times, plain) and (share := share_along(times, seasonal)):
            found.append((share, name, times))
    if not found:
        return rows
    share, name, times = max(found, key=lambda each: each[0])
    advice = hints.advise(
        "If new rows lie between these, set the estimator's `independent`",
        independent="If new rows lie between these",
    )
    note = (
        f"rows that are close in {repr(name) if name else 'the table'} share {share:.0%} of their "
        f"errors. So stretches of time are held out, and the intervals are for later rows.{advice}"
    )
    return replace(rows, roles=rows.roles | {"time": times}, notes=[note, *rows.notes])


def _errors(rows: Labelled, **order: NDArray) -> Batch | None:
    """Some distinct rows as `with_folds` gives them, with their `errors` when held out.

    `order` has each row's `group` or `time`, and any further codes to carry along.
    """
    units = order["time"] if "time" in order else order["group"]
    some = units.argsort(kind="stable")
    if len(some) > _STRETCHES * _STRETCH:
        firsts = np.linspace(0, len(some) - _STRETCH, _STRETCHES).astype(int)
        some = some[(firsts[:, None] + np.arange(_STRETCH)).ravel()]
    if len(np.unique(units[some])) < _FEWEST_UNITS:
        return None
    arrays = replace(rows, roles=order).arrays(some)
    arrays["target"] = arrays["target"][:, :: -(-len(rows.target_names) // _MOST_TARGETS)]
    if "time" in order:
        # Later rows share a date's cycles, but not its trend, which is left in the errors.
        ranks = pd.DataFrame(arrays["numbers"]).rank()
        with np.errstate(invalid="ignore", divide="ignore"):
            trends = ranks.corrwith(pd.Series(arrays["time"]).rank()).abs() > 0.99
        arrays["numbers"][:, trends.to_numpy(bool)] = 0
    data = with_folds(as_batch(arrays), 0)
    return {**data, "errors": held_out_errors(data)}


def _runs(data: Batch, series: Iterable[str]) -> Iterator[Blocks]:
    """Runs of rows that follow each other: in the whole table, and within each column's labels."""
    order = data["turn"].argsort(stable=True).numpy()
    labels = [data[name] for name in series] + list(data["categories"].T[:_MOST_SERIES])
    for label in (torch.zeros(len(order)), *labels):
        codes = pd.Series(label.numpy()[order], order)
        places = codes.groupby(codes).cumcount().sort_index().to_numpy()
        yield label.numpy(), label.numpy().astype(np.int64) * len(order) + places // _RUN


def _share_within(data: Batch, ways: Iterable[Blocks]) -> float:
    """The largest share of a target's errors that the rows of a block have in common.

    It is the intraclass correlation, and zero unless an F-test rules out chance. Of the rows of one
    known group, their `member`, only one counts in each block.
    """
    errors = pd.DataFrame(data["errors"].numpy())
    errors = errors.clip(errors.quantile(0.01), errors.quantile(0.99), axis=1)
    members = data["member"].numpy() if "member" in data else np.arange(len(errors))
    found = [0.0]
    for labels, blocks in (ways := list(ways)):
        counted = ~pd.DataFrame({"block": blocks, "member": members}).duplicated().to_numpy()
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
