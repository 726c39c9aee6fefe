"""Builds the lines of a table, and paired differences, from an experiment's results."""

import math
from dataclasses import replace

import numpy as np

from disco.scoring.bootstrap import LEVEL, interval, value_and_error
from disco.scoring.uncertainty import WEIGHT, mean_and_sem
from disco_pipelines.definition.budgets import budget_of
from disco_pipelines.records.examples import Cell, Examples, resample_once
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import describe
from disco_pipelines.records.tables import Line
from disco_pipelines.records.trials import SweepRow


def selected_line(results: Results, row: SweepRow, label: str, subscript: str = "") -> Line:
    """Returns a row's line: the test metrics of its selected trial, or why it has none."""
    failures = list(filter(None, (row.error_of(results.trial(each)) for each in row.trials)))
    if not row.trials and row.screening and row.screening.trials:
        return replace(selected_line(results, row.screening, label, subscript), name=row.name)
    if not row.trials:
        return Line(row.name, label, subscript, note="the trials that it starts from failed")
    if row.selected is None:
        cause = failures[0] if failures else "not finite on validation"
        count = "its trial" if len(row.trials) == 1 else f"all {len(row.trials)} trials"
        return Line(row.name, label, subscript, note=f"{count} failed ({cause})")
    by_seed = {trial_id: results.examples(row.name, trial_id).cells() for trial_id in row.seeds}
    cells, settings = by_seed[row.selected], results.sweep.settings_of(results.trial(row.selected))
    return Line(
        row.name,
        label,
        subscript,
        cells,
        note=f"{len(failures)} of {len(row.trials)} trials failed ({failures[0]})"
        if failures
        else "",
        trial=row.selected,
        setting=", ".join(describe(settings, [*row.varied, "seed"])),
        trials=row.seeds,
        budget=str(budget_of(results, row)),
        over_seeds={
            name: Cell(*mean_and_sem([each[name].mean for each in by_seed.values()]), len(by_seed))
            for name in cells
        },
    )


def paired_difference(results: Results, first: str, second: str, metric: str) -> Cell | None:
    """Returns one row's metric minus another's, example by example, with its 95% interval.

    It is None unless both rows have that metric on the same examples.
    """
    one, other = results.shown(first), results.shown(second)
    return differences(one, other).get(metric) if one and other else None


def differences(one: Examples, other: Examples) -> dict[str, Cell]:
    """The paired difference in each metric that both have, if they are of the same examples."""
    if (one.ids, one.data) != (other.ids, other.data):
        return {}
    blocks, found = one.blocks(), {}
    ours, theirs = (resample_once(each.columns, blocks) for each in (one, other))
    for metric in (metric for metric in ours if metric in theirs):
        gaps = ours[metric] - theirs[metric]
        mean, sem = value_and_error(gaps)
        if metric in one.columns:
            by_example = np.subtract(one.columns[metric], other.columns[metric], dtype=float)
            mean, sem = mean_and_sem(by_example, one.columns.get(WEIGHT + metric))
        found[metric] = Cell(mean, sem, len(blocks), interval(gaps, blocks))
    return found


def difference_over_seeds(results: Results, first: SweepRow, second: SweepRow, metric: str) -> Cell:
    """As `paired_difference`, for the rows' means over their seeds.

    Its interval adds the variance over seeds to that over examples, as Welch's test does. A row
    with one seed adds none, which is right only if no seed could change it.
    """
    blocks = results.examples(first.name, first.selected).blocks()
    one, other = (
        np.stack(
            [
                resample_once(results.examples(row.name, t).columns, blocks)[metric]
                for t in row.seeds
            ]
        )
        for row in (first, second)
    )
    mean, error = value_and_error(one.mean(0) - other.mean(0))
    by_seed = (means[:, 0] for means in (one, other) if len(means) > 1)
    parts = [(means.var(ddof=1) / len(means), len(means) - 1) for means in by_seed]
    if (count := len(np.unique(blocks))) < 2 or error is None:
        return Cell(mean)
    parts.append((error**2 * count / (count - 1), count - 1))
    variance, doubt = sum(v for v, _ in parts), sum(v**2 / freedom for v, freedom in parts)
    from scipy.special import stdtrit  # Slow to load, and only tables need it.

    reach = stdtrit(variance**2 / doubt, (1 + LEVEL) / 2) * math.sqrt(variance) if doubt else 0
    return Cell(mean, math.sqrt(variance), len(blocks), (mean - reach, mean + reach))


def describe_gap(gap: Cell, decimals: int = 2) -> str:
    """Formats a paired difference and its interval, for a table's note."""
    text = f"{gap.mean:+z.{decimals}f}"
    if gap.interval:
        low, high = (f"{end:+z.{decimals}f}" for end in gap.interval)
        text += f", with a 95% interval of {low} to {high}"
    return text
