"""Copies a run to MLflow as it goes. Training neither waits for that nor fails with it."""

import threading
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Self

from disco_pipelines.execution.events import (
    Ended,
    Event,
    Listener,
    Note,
    Planned,
    Published,
    Started,
)
from disco_pipelines.records.messages import explain
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Sweep

if TYPE_CHECKING:
    from disco_pipelines.tracking.client import Experiment

_POLL_SECONDS = 5.0


@dataclass
class _Backlog:
    """What MLflow still lacks of an experiment."""

    sweep: Sweep
    trained: bool = False
    running: set[str] = field(default_factory=set)
    ended: set[str] = field(default_factory=set)
    results: Results | None = None
    runs: "Experiment | None" = None


class Mirror:
    """Listens to a run's events. Within its context a thread logs them, and retries after errors.

    Attributes:
        error: Why MLflow lacks something, if the last attempt failed.
    """

    def __init__(self, store: Store, emit: Listener) -> None:
        self.error: Exception | None = None
        self._store, self._emit = store, emit
        self._backlogs: dict[str, _Backlog] = {}
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)

    def __call__(self, event: Event) -> None:
        match event:
            case Planned(task, sweep):
                self._backlogs.setdefault(task.name, _Backlog(sweep)).sweep = sweep
            case Started(job):
                self._backlogs[job.task.name].trained = True
                self._backlogs[job.task.name].running.add(job.work.id)
            case Ended(job) if backlog := self._backlogs.get(job.task.name):
                backlog.ended.add(job.work.id)
                backlog.running.discard(job.work.id)
            case Published(task):
                self._backlogs[task.name].results = Results(task.results)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._done.wait(_POLL_SECONDS):
            self._log_all(live=True)
        self._log_all(live=False)

    def _log_all(self, *, live: bool) -> None:
        error = None
        for name, backlog in list(self._backlogs.items()):
            try:
                self._log(name, backlog, live=live)
            except Exception as raised:
                backlog.runs, error = None, raised
        if live and error and not self.error:
            self._emit(Note(f"Warning: training goes on without MLflow: {explain(error)}"))
        elif self.error and not error:
            self._emit(Note("MLflow answers again, and has caught up."))
        self.error = error

    def _log(self, name: str, backlog: _Backlog, *, live: bool) -> None:
        # Here, so that MLflow loads while the trials train.
        from disco_pipelines.tracking.tracker import log_results, log_sweep, open_trials

        if backlog.results:
            log_results(backlog.results)
            del self._backlogs[name]
        elif backlog.trained:
            sweep, ended = backlog.sweep, backlog.ended.copy()
            changed = (ended | backlog.running) & sweep.names.keys()
            ids = changed if backlog.runs and live else sweep.names
            backlog.runs = backlog.runs or open_trials(sweep)
            log_sweep(backlog.runs, sweep, filter(None, map(self._store.trial, ids)), live=live)
            backlog.ended -= ended
