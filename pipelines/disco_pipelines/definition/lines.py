"""What a table says of a row: its test metrics, its training budget, and paired differences."""

from dataclasses import dataclass, replace

from disco.error_bars import mean_and_sem, statistics
from disco_pipelines.definition.rows import is_baseline
from disco_pipelines.records.examples import Cell, differences, mean_cells
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import describe
from disco_pipelines.records.tables import Line
from disco_pipelines.records.trials import SweepRow, Trial

CONVERGED = 0.02
"""A row has converged if twice the steps lower its validation criterion by less than this share."""

_SAME_STEPS = 0.05
"""Steps within this share count as equal, since whole epochs cannot match them exactly."""


def selected_line(results: Results, row: SweepRow, label: str, subscript: str = "") -> Line:
    """Returns a row's line: the test metrics of its selected setting, or why it has none."""
    failures = list(filter(None, map(row.error_of, map(results.trial, row.trials))))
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
    keys = row.varied if len(shown) > 1 else [*row.varied, "seed"]
    note = f"{len(failures)} of {len(row.trials)} trials failed ({failures[0]})" if failures else ""
    return Line(
        row.name,
        label,
        subscript,
        cells,
        note=note,
        trial=row.selected,
        setting=", ".join(describe(settings, keys)),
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


@dataclass(frozen=True)
class Budget:
    """How much training a row got, by which a claim tells whether a comparison is fair.

    Attributes:
        trials: How many it was allowed, including the short ones of any screening.
        steps: The steps of its selected trial, including any pre-training.
        gain: The share by which twice the steps lower its criterion, if that was tested.
        halved: Whether that test began from half its steps, rather than going on to twice them.
        tuned: False for a baseline, which no further trials or steps would improve.
    """

    trials: int
    steps: int
    gain: float | None
    halved: bool = False
    tuned: bool = True

    def __str__(self) -> str:
        text = "1 trial" if self.trials == 1 else f"{self.trials} trials"
        if self.steps:
            text += f", {self.steps:,} steps"
        return text if self.gain is None else f"{text}, {self.test}"

    @property
    def test(self) -> str:
        """The outcome of the convergence test, in words."""
        return f"{'the second half gained' if self.halved else 'doubling gains'} {self.gain:z.1%}"

    @property
    def converged(self) -> bool:
        return self.gain is not None and self.gain < CONVERGED

    def has_fewer_steps(self, other: "Budget") -> bool:
        return self.steps < (1 - _SAME_STEPS) * other.steps

    def matches(self, other: "Budget") -> bool:
        if not (self.tuned and other.tuned):
            return True
        shorter = self.has_fewer_steps(other) or other.has_fewer_steps(self)
        return self.trials == other.trials and not shorter


def budget_of(results: Results, row: SweepRow | None) -> Budget | None:
    """Returns a row's trials, steps and test of convergence, unless it has selected no trial."""
    if not row or not row.selected:
        return None
    selected, gain, halved = results.trial(row.selected), None, False
    if (test := row.control) and test.selected and test.loss and row.loss:
        test_steps = results.trial(test.selected).steps
        (_, shorter), (_, longer) = sorted([(selected.steps, row.loss), (test_steps, test.loss)])
        gain, halved = (shorter - longer) / abs(shorter), test_steps < selected.steps
    trials = sum(_allowed_trials(part) for part in (row.screening, row) if part)
    steps = steps_before(results, selected) + selected.steps
    return Budget(trials, steps, gain, halved, tuned=not is_baseline(row))


def steps_before(results: Results, trial: Trial) -> int:
    """Returns the steps of the trials from whose weights this one started."""
    if not (start := trial.identity.start):
        return 0
    earlier = results.trial(start.trial)
    return steps_before(results, earlier) + earlier.steps


def _allowed_trials(row: SweepRow) -> int:
    if row.plan and row.plan.configurations:
        return row.plan.configurations * len(row.plan.seeds)
    return len(row.trials)
