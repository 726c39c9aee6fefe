"""Algorithm 1 against blending, in training time."""

import math
from dataclasses import dataclass

from disco_pipelines.api import Results, Trial

_MODEL = ("hidden_sizes", "order")


@dataclass(frozen=True)
class Race:
    """Algorithm 1's trial, and the blended ones with the same seed and, if there are any, C."""

    slow: Trial
    blended: list[Trial]

    @property
    def seed(self) -> int:
        return self.slow.identity.settings["seed"]

    @property
    def goal(self) -> float:
        return self.slow.epochs[-1]["validation"]["objective"]

    @property
    def seconds(self) -> float:
        return self._arrival([self.slow])

    @property
    def reached(self) -> float:
        return self._arrival(self.blended)

    def _arrival(self, trials: list[Trial]) -> float:
        epochs = (epoch for trial in trials for epoch in trial.epochs)
        times = (each["seconds"] for each in epochs if each["validation"]["objective"] <= self.goal)
        return min(times, default=math.inf)

    def __str__(self) -> str:
        goal = f"Algorithm 1 reaches its final {self.goal:.2f} in {self.seconds:.1f} s"
        outcome = f"in {self.reached:.1f} s" if self.reached < math.inf else "never"
        return f"{goal}, and blending {outcome}"


def races(results: Results) -> list[Race]:
    """One for each of Algorithm 1's seeds, with its selected trial first."""
    slow = next(iter(results.sweep.of_kind("joint_algorithm1")), None)
    if not slow or not slow.selected:
        return []
    joint = results.sweep.of_kind("joint", "joint_longer")
    rows = (row for row in joint if all(row.settings[key] == slow.settings[key] for key in _MODEL))
    trials = [results.trial(each) for row in rows for each in row.trials]
    found = []
    for own in map(results.trial, dict.fromkeys([slow.selected, *slow.seeds])):
        seeded = [each for each in trials if not each.error and _same(each, own, "seed")]
        # Screening or Optuna may have given blending another C.
        found.append(Race(own, [each for each in seeded if _same(each, own, "C")] or seeded))
    return [race for race in found if race.blended]


def _same(one: Trial, other: Trial, key: str) -> bool:
    return one.identity.settings[key] == other.identity.settings[key]
