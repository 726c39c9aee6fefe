"""Tells from the output of `dvc repro` where a run stands, and how long it has left."""

import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from disco.errors import InputError
from disco_pipelines.cli.stages import STAGES
from disco_pipelines.records.estimates import Estimate, duration, estimate_path
from disco_pipelines.records.folders import Folders

_RUNNING = re.compile(r"Running stage '(.*)':")
_SKIPPED = re.compile(r"Stage '(.*)' (?:didn't change|is cached)")
_TRIAL = re.compile(r"\[(\d+)/(\d+)\] ")

_STARTING = {"search": 20.0, "tables": 8.0, "report": 15.0}
_STARTING_OTHERS = 5.0
"""The seconds that a stage takes besides its measured work, such as to import and start Ray."""
_MOST_SLOWING = 4
"""A search's later trials are taken to be at most this many times as long as its earlier ones."""


@dataclass
class Progress:
    """The measured estimates give the time left, scaled by how the searches so far compare."""

    experiments: Sequence[Folders]
    stage: str = ""
    trials: tuple[int, int] | None = None
    _began: float = 0.0
    _spent: float = 60.0  # With a minute on either side, a short search says little of the pace.
    _expected: float = 60.0
    _pending: dict[str, Folders | None] = field(init=False)

    def __post_init__(self) -> None:
        own = {f"{stage}@{each.name}": each for stage in STAGES for each in self.experiments}
        self._pending = {"fingerprint": None, **own, "report": None}
        self.stages = len(self._pending)

    @property
    def done(self) -> int:
        return self.stages - len(self._pending)

    def read(self, line: str, now: float) -> bool:
        """Takes a line of the output, at a time in seconds. Returns whether a stage began."""
        if ended := _TRIAL.match(line):
            self.trials = int(ended[1]), int(ended[2])
        elif skipped := _SKIPPED.match(line):
            self._end_stage(now)
            self._pending.pop(skipped[1], None)
        elif running := _RUNNING.match(line):
            self._end_stage(now)
            self.stage, self._began = running[1], now
            return True
        return False

    def describe(self, now: float) -> str:
        trials = ", trial {} of {}".format(*self.trials) if self.trials else ""
        later = {stage: self._seconds(stage) for stage in [*self._pending] if stage != self.stage}
        if self.done < 2 or (self.stage.startswith("fetch") and None in later.values()):
            return self.stage
        own = self._left_in_stage(now)
        left = (own or 0) + sum(filter(None, later.values()))
        known = own is not None and None not in later.values()
        return f"{self.stage}{trials}; {'about' if known else 'at least'} {duration(left, 0)} left"

    def _end_stage(self, now: float) -> None:
        if self.trials and (work := self._work(self.stage)):
            self._spent += now - self._began
            self._expected += work + _STARTING["search"]
        self._pending.pop(self.stage, None)
        self.stage, self.trials = "", None

    def _left_in_stage(self, now: float) -> float | None:
        spent, whole = now - self._began, self._seconds(self.stage)
        planned = None if whole is None else max(0, whole - spent)
        if not self.trials:
            return planned
        ended, count = self.trials
        at_this_rate = spent * (count - ended) / ended
        return min(max(planned or 0, at_this_rate), _MOST_SLOWING * at_this_rate)

    def _seconds(self, stage: str) -> float | None:
        if (work := self._work(stage)) is None:
            return None
        starting = _STARTING.get(stage.partition("@")[0], _STARTING_OTHERS)
        return (work + starting) * self._spent / self._expected if self._is_due(stage) else 0

    def _work(self, stage: str) -> float | None:
        """None if a search has not been timed."""
        kind, estimate = stage.partition("@")[0], self._estimate(stage)
        return (estimate.seconds if estimate else {}).get(kind, None if kind == "search" else 0)

    def _is_due(self, stage: str) -> bool:
        """DVC will skip the searches whose settings are unchanged, unless their code is not."""
        estimate = self._estimate(stage)
        skipped = stage.startswith(("fetch", "prepare", "search")) and stage != self.stage
        return not (skipped and estimate and not estimate.due)

    def _estimate(self, stage: str) -> Estimate | None:
        with suppress(InputError):
            if experiment := self._pending.get(stage):
                return Estimate.find(estimate_path(experiment))
        return None
