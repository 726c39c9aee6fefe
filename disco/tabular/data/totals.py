"""Finds the rows of a table that sum up other rows, and so are no examples."""

from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from disco.tabular.data.cells import Cells, Mask, is_numeric

_FEWEST_ROWS = 20
_SUMS = r"(?:grand |sub-? ?|zwischen)?(?:totals?|sum|summe)|(?:ins)?gesamt"
_SUMMARY = rf"(?i)\s*(?:{_SUMS}|mean|average|avg|median|min|max|count|std)\s*:?\s*"
_NOTHING_ELSE = r"^(?:sub-? ?totals?|grand totals?|zwischensumme):?$"
_AT_THE_ENDS = [0, -5, -4, -3, -2, -1]
_MOST_LEVELS = 4

Test = Callable[[Mask, NDArray], bool]
"""Whether the marked rows are totals, given some values (N, D) of all rows."""


def named_summaries(cells: pd.DataFrame) -> Iterator[tuple[int, str]]:
    """Yields the index and the word of each row at either end that alone says Total or Mean."""
    if len(cells) < _FEWEST_ROWS:
        return
    for _, column in cells.select_dtypes("string").items():
        ends = column.iloc[_AT_THE_ENDS].astype("string").fillna("")
        for at, word in ends[ends.str.fullmatch(_SUMMARY)].items():
            # Among labels such as Good and Average, a rare one may happen to come last.
            filled = cells.loc[at].astype("string").fillna("").str.contains(r"\pL").sum()
            if (column == word).sum() == 1 and filled <= 2:
                yield at, word.strip()


def find_totals(
    cells: pd.DataFrame, targets: NDArray, inputs: pd.DataFrame
) -> tuple[Mask, list[str]]:
    """Returns which rows are totals or subtotals, and the notes that say so.

    Args:
        cells: The rows as they were given, with the columns that are no input.
        targets: The numeric ones, (N, D).
        inputs: As they were read. Where a target is a ratio, only these add up.
    """
    totals = np.zeros(len(cells), bool)
    notes: list[str] = []
    if len(cells) < _FEWEST_ROWS:
        return totals, notes
    unit = cells.index.name or "row"
    totals[_sum_at_an_end(targets)] = True
    if totals.any():
        below = f", as are the {totals.sum() - 1} below it" if totals.sum() > 1 else ""
        first = cells.index[totals.argmax()]
        notes.append(f"{unit} {first} is left out{below}: it is the sum of the other rows")
    for column, marked, are_totals, values in _marked_rows(cells, targets, inputs):
        rest = ~totals
        if marked[rest].any() and are_totals(marked[rest], values[rest]):
            first = int((marked & rest).argmax())
            cell = str(column.iloc[first]) if pd.notna(column.iloc[first]) else ""
            notes.append(
                f"{marked[rest].sum():,} row(s) are subtotals, and are left out: the first is "
                f"{unit} {cells.index[first]}, where {column.name!r} is {cell!r:.60}"
            )
            totals |= marked
    return totals, notes


def _sum_at_an_end(targets: NDArray) -> slice:
    """Finds a first or last row whose target is the others' sum, with any footer below it."""
    cases = [(0, targets[1:], slice(1))]
    cases += [(at, targets[:at], slice(at, None)) for at in _AT_THE_ENDS[1:]]
    for at, others, rows in cases:
        beyond = abs(targets[at]) > 1.5 * abs(others).max(0)
        if (beyond & np.isclose(targets[at], others.sum(0), rtol=1e-3)).any():
            return rows
    return slice(0)


def _marked_rows(
    cells: pd.DataFrame, targets: NDArray, inputs: pd.DataFrame
) -> Iterator[tuple[pd.Series, Mask, Test, NDArray]]:
    """Yields a column, the rows that it marks as possible subtotals, and a test with its values.

    A mark alone is not enough: Total is also a brand, and cells are empty for many reasons.
    """
    for _, column in cells.items():
        if is_numeric(column) or pd.api.types.is_datetime64_any_dtype(column):
            yield column, column.isna().to_numpy(), _sum_their_runs, targets
            continue
        texts = Cells(column)
        short = (texts.lower.str.count(" ") < 5).to_numpy(bool)
        worded, explicit = (
            (texts.matches(pattern) & short)[texts.codes]
            for pattern in (rf"\b(?:{_SUMS})\b|^all$", _NOTHING_ELSE)
        )
        yield column, worded, _add_up, targets
        if worded.any():
            numbers = inputs.select_dtypes(np.float64).fillna(0).to_numpy()
            yield column, worded, _sum_their_runs, np.hstack([targets, numbers])
        yield column, explicit, lambda marked, _: bool(marked.mean() < 0.5), targets
        yield column, (texts.texts == "").to_numpy(bool)[texts.codes], _sum_their_runs, targets


def _add_up(marked: Mask, targets: NDArray) -> bool:
    """Whether in some target the marked rows sum to the others, once for each level of totals."""
    totals, others = targets[marked], targets[~marked]
    if len(others) < 1.5 * len(totals):
        return False
    larger = abs(totals).mean(0) > 1.3 * abs(others).mean(0)
    levels = np.arange(1, _MOST_LEVELS + 1)[:, None]
    return bool((larger & np.isclose(totals.sum(0), levels * others.sum(0), rtol=2e-4)).any())


def _sum_their_runs(marked: Mask, targets: NDArray) -> bool:
    """Whether in some target most marked rows are the sum of the rows above, or of those below."""
    places = np.flatnonzero(marked)
    if not 2 <= len(places) <= len(marked) / 2.5:
        return False
    totals, sums = targets[places], targets[~marked].cumsum(0)
    ends = np.pad(sums, ((1, 0), (0, 0)))[[0, *(places - np.arange(len(places))), -1]]
    runs = np.diff(ends, axis=0)
    fits = [np.isclose(totals, side, rtol=1e-3) & (totals != 0) for side in (runs[:-1], runs[1:])]
    larger = abs(totals).mean(0) > 1.3 * abs(targets[~marked]).mean(0)
    return bool((larger & (np.mean(fits, axis=1) >= 0.75)).any())
