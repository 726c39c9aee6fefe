"""Sums up a run's events as its `Status`, and keeps that fresh in the store."""

import secrets
import socket
import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from statistics import fmean
from threading import Event as Flag
from threading import Lock, Thread
from typing import Any, Self

from disco.errors import InputError
from disco_pipelines.records.status import Best, Standing, Status
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Trial
from disco_pipelines.search.events import Ended, Event, Failed, Planned, Published, Queued, Started
from disco_pipelines.search.runner import Runner

_SAVE_SECONDS = 2.0


@dataclass
class _Experiment:
    """By id, its trials that have not ended, and for all a state and the last record seen."""

    standing: Standing = field(default_factory=Standing)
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
        """For each trial, at the pace of its row or else of all rows. None if none is timed."""
        left = [(r.row, r.epochs - self.epochs.get(r.id, 0)) for r in self.left.values()]
        paces = {row: fmean(timed.values()) for row, timed in self.paces.items()}
        if not paces:
            return None if left or self.later else []
        usual = fmean(paces.values())
        return [epochs * paces.get(row, usual) for row, epochs in (*left, *self.later)]


class Progress:
    """A listener. Within its context, a thread saves the status, which shows that the run lives."""

    def __init__(
        self, store: Store, profile: str, names: Sequence[str], overrides: Mapping[str, Any]
    ) -> None:
        self.id = f"{time.strftime('%Y%m%d-%H%M%S', time.gmtime())}-{secrets.token_hex(2)}"
        self._store, self._profile, self._overrides = store, profile, dict(overrides)
        self._experiments = {name: _Experiment() for name in names}
        self._started, self._lock, self._ended = time.time(), Lock(), Flag()
        self._thread = Thread(target=self._keep_saving, daemon=True)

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
                    own = self._experiments[task.name]
                    own.standing.state, own.standing.error = "failed", reason
                    own.states = {k: state for k, state in own.states.items() if k not in own.left}
                    own.left, own.later = {}, ()

    def status(self) -> Status:
        with self._lock:
            standings = {name: _counted(own) for name, own in self._experiments.items()}
            times = [own.seconds_left() for own in self._experiments.values()]
        seconds = [each for known in times for each in known or ()]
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
        own, runner = self._experiments[event.job.task.name], event.job.work
        if isinstance(event, Started):
            own.standing.state = "running"
        if not isinstance(runner, Runner):
            return
        if not isinstance(event, Ended):
            own.left[runner.id] = runner
            own.states[runner.id] = "running" if isinstance(event, Started) else "waiting"
        elif trial := event.trial:
            own.left.pop(runner.id, None)
            if event.reused and own.states.get(runner.id, "waiting") == "waiting":
                own.reused.add(runner.id)
            own.states[runner.id] = "failed" if event.error else "done"
            if event.error:
                own.standing.failures[runner.name] = event.error
            own.time(runner, trial)
            best = own.standing.best.get(runner.row)
            if event.loss is not None and (not best or event.loss < best.value):
                best = Best(trial=runner.name, criterion=runner.criterion, value=event.loss)
                own.standing.best[runner.row] = best

    def _keep_saving(self) -> None:
        while not self._ended.wait(_SAVE_SECONDS):
            with suppress(OSError, InputError):  # The jobs meet the same fault, and report it.
                self._store.save_status(self.status())
                self._time_running_trials()

    def _time_running_trials(self) -> None:
        """One trial may take hours, so the pace of those that run counts too."""
        for own in self._experiments.values():
            with self._lock:
                running = {r.row: r for r in own.left.values() if own.states[r.id] == "running"}
            for runner in running.values():
                if trial := self._store.trial(runner.id):
                    with self._lock:
                        own.time(runner, trial)


def _counted(own: _Experiment) -> Standing:
    counts = Counter(own.states.values())
    counts.update(waiting=len(own.later), reused=len(own.reused))
    return own.standing.model_copy(update=counts, deep=True)
