"""Where a run stands. The run saves this in the store every few seconds."""

import math
import time
from typing import Any, Literal

from pydantic import BaseModel

from disco_pipelines.records.documents import Document

SILENT_SECONDS = 15
"""A run that has saved no status for this long is taken to be dead."""


class Best(BaseModel):
    """A row's trial with the lowest criterion on validation so far."""

    trial: str
    criterion: str
    value: float


class Standing(BaseModel):
    """An experiment's state, and its trials counted by theirs.

    Attributes:
        published: Whether its tables are written, as they may be although trials have failed.
        waiting: With the most that may follow from other trials' results.
        reused: Those of `done` and `failed` that the store already had.
        failures: Why each failed trial failed, by its name.
    """

    state: Literal["waiting", "running", "done", "failed"] = "waiting"
    published: bool = False
    done: int = 0
    running: int = 0
    waiting: int = 0
    failed: int = 0
    reused: int = 0
    best: dict[str, Best] = {}
    failures: dict[str, str] = {}
    error: str = ""


class Status(Document):
    """A run over one or more experiments.

    Attributes:
        overrides: The values of `--set`.
        seconds_left: For the trials of the experiments that are timed, by a trial of their own.
        all_timed: Whether that is all of them.
    """

    id: str
    profile: str
    host: str
    overrides: dict[str, Any] = {}
    started: float
    updated: float
    ended: bool = False
    experiments: dict[str, Standing]
    seconds_left: float = 0.0
    all_timed: bool = False

    @property
    def state(self) -> str:
        states = {standing.state for standing in self.experiments.values()}
        if not self.ended and time.time() - self.updated < SILENT_SECONDS:
            return "running"
        if not states <= {"done", "failed"}:
            return "interrupted"
        return "failed" if "failed" in states else "done"

    def count(self, *states: str) -> int:
        """The trials of all experiments that are in these states."""
        return sum(getattr(each, state) for each in self.experiments.values() for state in states)

    def describe(self) -> str:
        """One line, such as `12 of 80 trials; about 5 min left`."""
        ended, left = self.count("done", "failed"), self.count("running", "waiting")
        text = f"{ended} of {ended + left} trials"
        if failed := self.count("failed"):
            text += f", {failed} failed"
        if self.state == "running" and self.seconds_left >= 1:
            bound = "about" if self.all_timed else "at least"
            text += f"; {bound} {duration(self.seconds_left, 0)} left"
        return text


def duration(seconds: float, decimals: int = 1) -> str:
    for unit, length in {"days": 86400, "h": 3600, "min": 60}.items():
        if seconds >= 2 * length:
            return f"{seconds / length:.{1 if length > 60 else decimals}f} {unit}"
    return f"{math.ceil(seconds)} s"
