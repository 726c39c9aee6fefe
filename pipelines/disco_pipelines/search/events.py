"""What happens in a run. The terminal, the log, `disco status` and MLflow all follow these."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from threading import RLock

from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.trials import Sweep, Trial, not_finite
from disco_pipelines.search.jobs import Job
from disco_pipelines.search.runner import Runner


@dataclass(frozen=True)
class Planned:
    """A sweep as it stands. `later` has the row and the epochs of each trial that may follow."""

    task: Task
    sweep: Sweep
    later: Sequence[tuple[str, int]]


@dataclass(frozen=True)
class Queued:
    """A job waits for its turn, be it for the first time or after it broke off."""

    job: Job


@dataclass(frozen=True)
class Started:
    job: Job


@dataclass(frozen=True)
class Ended:
    """A job is done. If `reused`, the store had it already, or another run has done it."""

    job: Job
    reused: bool

    @cached_property
    def trial(self) -> Trial | None:
        work = self.job.work
        return work.store.trial(work.id) if isinstance(work, Runner) else None

    @cached_property
    def loss(self) -> float | None:
        """The criterion on validation, if it is a trial that has finished."""
        work = self.job.work
        if not isinstance(work, Runner) or not work.scorings or work.stop():
            return None
        return (work.means(work.scorings[0]) or {}).get(work.criterion)

    @cached_property
    def error(self) -> str | None:
        """Why it failed, if it is a trial that has."""
        work = self.job.work
        if not isinstance(work, Runner) or not self.trial:
            return None
        if self.trial.error or not work.scorings:
            return self.trial.error
        loss = work.curve()[stop - 1] if (stop := work.stop()) else self.loss
        return not_finite(work.criterion) if loss in (None, math.inf) else None


@dataclass(frozen=True)
class Published:
    """An experiment's tables are in `results/`. Unless `changed`, they were there before."""

    task: Task
    changed: bool


@dataclass(frozen=True)
class Failed:
    """An experiment has been given up, or some of its trials broke off. The others go on."""

    task: Task
    reason: str


@dataclass(frozen=True)
class Note:
    """Something that the user should know."""

    text: str


Event = Planned | Queued | Started | Ended | Published | Failed | Note
Listener = Callable[[Event], None]


@dataclass
class Events:
    """Passes each event to all listeners, one event at a time, from whichever thread."""

    listeners: list[Listener] = field(default_factory=list)
    _lock: RLock = field(default_factory=RLock)

    def __call__(self, event: Event) -> None:
        with self._lock:
            for listener in self.listeners:
                listener(event)
