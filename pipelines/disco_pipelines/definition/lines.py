"""Builds the lines of a table, and paired differences, from an experiment's results."""

from dataclasses import replace

from disco.scoring.uncertainty import mean_and_sem, statistics
from disco_pipelines.definition.budgets import budget_of
from disco_pipelines.records.examples import Cell, differences, mean_cells
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import describe
from disco_pipelines.records.tables import Line
from disco_pipelines.records.trials import SweepRow


def selected_line(results: Results, row: SweepRow, label: str, subscript: str = "") -> Line:
    """Returns a row's line: the test metrics of its selected setting, or why it has none."""
    failures = list(filter(None, (row.error_of(results.trial(each)) for each in row.trials)))
    if not row.trials and row.screening and row.screening.trials:
        return replace(selected_line(results, row.screening, label, subscript), name=row.name)
    if not row.trials:
        return Line(row.name, label, subscript, note="the trials that it starts from failed")
    if row.selected is None:
        cause = failures[0] if failures else "not finite on validation"
        count = "its trial" if len(row.trials) == 1 else f"all {len(row.trials)} trials"
        return Line(row.name, label, subscript, note=f"{count} failed ({cause})")
    shown = results.shown_seeds(row.name)
    cells, settings = mean_cells(shown), results.sweep.settings_of(results.trial(row.selected))
    by_seed = [statistics(results.examples(row.name, trial_id).columns) for trial_id in row.seeds]
    return Line(
        row.name,
        label,
        subscript,
        cells,
        note=f"{len(failures)} of {len(row.trials)} trials failed ({failures[0]})"
        if failures
        else "",
        trial=row.selected,
        setting=", ".join(
            describe(settings, row.varied if len(shown) > 1 else [*row.varied, "seed"])
        ),
        trials=row.seeds,
        budget=str(budget_of(results, row)),
        over_seeds={
            name: Cell(*mean_and_sem([seed[name].value for seed in by_seed]), len(by_seed))
            for name in cells
        },
    )


def paired_difference(results: Results, first: str, second: str, metric: str) -> Cell | None:
    """Returns one row's metric minus another's, example by example, with its 95% interval.

    Each row counts as its line shows it: by its mean over seeds, or by its best. It is None unless
    both have that metric on the same examples.
    """
    one, other = results.shown_seeds(first), results.shown_seeds(second)
    return differences(one, other).get(metric) if one and other else None


def describe_gap(gap: Cell, decimals: int = 2) -> str:
    """Formats a paired difference and its interval, for a table's note."""
    text = f"{gap.mean:+z.{decimals}f}"
    if gap.interval:
        low, high = (f"{end:+z.{decimals}f}" for end in gap.interval)
        text += f", with a 95% interval of {low} to {high}"
    elif gap.note:
        text += f", with {gap.note}"
    return text
