"""What a row was given to learn with, and whether that was enough to judge it by."""

from dataclasses import dataclass

from disco_pipelines.definition.baseline import is_baseline
from disco_pipelines.records.results import Results
from disco_pipelines.records.trials import SweepRow, Trial

CONVERGED = 0.02
"""A row has converged if twice the steps lower its validation criterion by less than this share."""

_SAME_STEPS = 0.05
"""Whole epochs cannot make two budgets exactly equal."""


@dataclass(frozen=True)
class Budget:
    """A row's budget.

    Attributes:
        trials: Those that it was allowed, with the brief ones of any screening.
        steps: Those of its selected trial, and of the trials that this started from.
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
        words = [f"{self.trials} trial{'s' * (self.trials != 1)}", f"{self.steps:,} steps"]
        tested = [] if self.gain is None else [self.test]
        return ", ".join(words[: 1 + bool(self.steps)] + tested)

    @property
    def test(self) -> str:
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
    if (control := row.control) and control.selected and control.loss and row.loss:
        lengths = (selected.steps, row.loss), (results.trial(control.selected).steps, control.loss)
        (_, shorter), (_, longer) = sorted(lengths)
        gain, halved = (shorter - longer) / abs(shorter), lengths[1][0] < selected.steps
    trials = sum(_allowed(part) for part in (row.screening, row) if part)
    steps = steps_before(results, selected) + selected.steps
    return Budget(trials, steps, gain, halved, tuned=not is_baseline(row))


def steps_before(results: Results, trial: Trial) -> int:
    """Those of its pre-training within the sweep."""
    if not (start := trial.identity.start):
        return 0
    earlier = results.trial(start.trial)
    return steps_before(results, earlier) + earlier.steps


def _allowed(row: SweepRow) -> int:
    plan = row.plan
    return (
        plan.configurations * len(plan.seeds) if plan and plan.configurations else len(row.trials)
    )
