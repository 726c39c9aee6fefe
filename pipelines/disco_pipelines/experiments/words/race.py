"""Algorithm 1 against blending, in training time."""

import math
from dataclasses import dataclass

from disco_pipelines.engine.records import Trial
from disco_pipelines.evidence.results import Results

_SLOW = "_algorithm1"


@dataclass(frozen=True)
class Race:
    """Algorithm 1's trial, and the blended ones with the same C and seed."""

    slow: Trial
    blended: list[Trial]

    @property
    def goal(self) -> float:
        return self.slow.epochs[-1]["validation"]["objective"]

    @property
    def seconds(self) -> float:
        return self.slow.epochs[-1]["seconds"]

    @property
    def reached(self) -> float:
        epochs = (epoch for trial in self.blended for epoch in trial.epochs)
        times = (each["seconds"] for each in epochs if each["validation"]["objective"] <= self.goal)
        return min(times, default=math.inf)

    def __str__(self) -> str:
        reached = self.reached
        outcome = (
            f"reaches that in {reached:.1f} s" if reached < math.inf else "does not reach that"
        )
        return f"Algorithm 1 ends at {self.goal:.2f} after {self.seconds:.1f} s; blending {outcome}"


def race(results: Results) -> Race | None:
    slow = next((row for row in results.sweep.rows if row.name.endswith(_SLOW)), None)
    if not slow or not slow.selected:
        return None
    joint, at = slow.name.removesuffix(_SLOW), slow.trials.index(slow.selected)
    rows = filter(None, map(results.sweep.row, (joint, f"{joint}_longer")))
    blended = (results.trial(row.trials[at]) for row in rows)
    return Race(results.trial(slow.selected), [trial for trial in blended if not trial.error])
