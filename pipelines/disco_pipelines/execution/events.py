"""The events of a run, which the terminal and MLflow follow, and their sum for `disco status`."""

import math
import secrets
import socket
import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean
from typing import Any, Self

from disco.errors import InputError
from disco_pipelines.definition.tasks import Task
from disco_pipelines.execution.jobs import Job
from disco_pipelines.execution.runner import Runner
from disco_pipelines.records.store import Best, ExperimentStatus, Status, Store
from disco_pipelines.records.trials import Sweep, Trial, not_finite

_SAVE_SECONDS = 2.0


@dataclass(frozen=True)
class Planned:
    """A sweep as it stands. `later` has the row and the epochs of each trial that may follow."""

    task: Task
    sweep: Sweep
    later: Sequence[tuple[str, int]]


@dataclass(frozen=True)
class Queued:
    """A job waits for its turn, be it for the first time or after it was interrupted."""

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
    """An experiment has been given up, or some of its trials crashed. The others go on."""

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
    _lock: threading.RLock = field(default_factory=threading.RLock)

    def __call__(self, event: Event) -> None:
        with self._lock:
            for listener in self.listeners:
                listener(event)


@dataclass
class _Tally:
    """An experiment's progress.

    Attributes:
        left: By id, the trials that have not ended.
        states: By id, whether each trial is waiting, running, done or failed.
        epochs: By id, how many each has trained.
        paces: By row and id, the seconds that an epoch takes.
    """

    standing: ExperimentStatus = field(default_factory=ExperimentStatus)
    left: dict[str, Runner] = field(default_factory=dict)
    later: Sequence[tuple[str, int]] = ()
    states: dict[str, str] = field(default_factory=dict)
    reused: set[str] = field(default_factory=set)
    epochs: dict[str, int] = field(default_factory=dict)
    paces: dict[str, dict[str, float]] = field(default_factory=lambda: defaultdict(dict))

    def time(self, runner: Runner, trial: Trial) -> None:
        """Notes the seconds that an epoch of this trial takes, with its validation."""
        if trial.epochs and trial.status != "failed":
            whole = runner.epochs if trial.status == "finished" else len(trial.epochs)
            self.epochs[runner.id] = min(whole, runner.epochs)
            self.paces[runner.row][runner.id] = trial.training_seconds / self.epochs[runner.id]

    def seconds_left(self) -> list[float] | None:
        """Estimates each trial's time left from its row's pace. None if no row is timed yet."""
        left = [(run.row, run.epochs - self.epochs.get(key, 0)) for key, run in self.left.items()]
        paces = {row: fmean(timed.values()) for row, timed in self.paces.items()}
        if not paces:
            return None if left or self.later else []
        usual = fmean(paces.values())
        return [epochs * paces.get(row, usual) for row, epochs in (*left, *self.later)]

    def counted(self) -> ExperimentStatus:
        counts = Counter(self.states.values())
        counts.update(waiting=len(self.later), reused=len(self.reused))
        return self.standing.model_copy(update=counts, deep=True)


class Progress:
    """Listens to the events, and sums them up as a `Status`.

    Within its context, a thread saves that in the store, which also shows that the run is alive.
    """

    def __init__(
        self, store: Store, profile: str, names: Sequence[str], overrides: Mapping[str, Any]
    ) -> None:
        self.id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        self._store, self._profile, self._overrides = store, profile, dict(overrides)
        self._experiments = {name: _Tally() for name in names}
        self._started, self._lock, self._ended = time.time(), threading.Lock(), threading.Event()
        self._thread = threading.Thread(target=self._keep_saving, daemon=True)

    def __enter__(self) -> Self:
        self._store.save_status(self.status())
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        self._thread.join()
        with suppress(OSError):
            self._store.save_status(self.status())

    def __call__(self, event: Event) -> None:
        with self._lock:
            match event:
                case Planned(task, _, later):
                    self._experiments[task.name].later = later
                case Queued() | Started() | Ended():
                    self._follow_job(event)
                case Published(task):
                    standing = self._experiments[task.name].standing
                    standing.state, standing.published = "done", True
                case Failed(task, reason):
                    tally = self._experiments[task.name]
                    tally.standing.state, tally.standing.error = "failed", reason
                    for key in tally.left:
                        del tally.states[key]
                    tally.left, tally.later = {}, ()

    def status(self) -> Status:
        with self._lock:
            standings = {name: tally.counted() for name, tally in self._experiments.items()}
            times = [tally.seconds_left() for tally in self._experiments.values()]
        seconds = [left for known in times for left in known or ()]
        at_once = max(1, sum(standing.running for standing in standings.values()))
        return Status(
            id=self.id,
            profile=self._profile,
            host=socket.gethostname(),
            overrides=self._overrides,
            started=self._started,
            updated=time.time(),
            ended=self._ended.is_set(),
            experiments=standings,
            seconds_left=round(max([sum(seconds) / at_once, *seconds]), 1),
            all_timed=None not in times,
        )

    def _follow_job(self, event: Queued | Started | Ended) -> None:
        tally, runner = self._experiments[event.job.task.name], event.job.work
        if isinstance(event, Started):
            tally.standing.state = "running"
        if not isinstance(runner, Runner):
            return
        if not isinstance(event, Ended):
            tally.left[runner.id] = runner
            tally.states[runner.id] = "running" if isinstance(event, Started) else "waiting"
        elif trial := event.trial:
            tally.left.pop(runner.id, None)
            if event.reused and tally.states.get(runner.id, "waiting") == "waiting":
                tally.reused.add(runner.id)
            tally.states[runner.id] = "failed" if event.error else "done"
            if event.error:
                tally.standing.failures[runner.name] = event.error
            tally.time(runner, trial)
            best = tally.standing.best.get(runner.row)
            if event.loss is not None and (not best or event.loss < best.value):
                best = Best(trial=runner.name, criterion=runner.criterion, value=event.loss)
                tally.standing.best[runner.row] = best

    def _keep_saving(self) -> None:
        while not self._ended.wait(_SAVE_SECONDS):
            with suppress(OSError, InputError):  # The jobs meet the same fault, and report it.
                self._store.save_status(self.status())
                self._time_running_trials()

    def _time_running_trials(self) -> None:
        """Notes the pace of one running trial of each row, since it may take hours to end."""
        for tally in self._experiments.values():
            with self._lock:
                running = [tally.left[key] for key in tally.left if tally.states[key] == "running"]
            for runner in {runner.row: runner for runner in running}.values():
                if trial := self._store.trial(runner.id):
                    with self._lock:
                        tally.time(runner, trial)
