"""Logs trials to MLflow while they train. Training neither waits for it nor fails with it."""

import sys
import threading
from collections.abc import Collection
from typing import TYPE_CHECKING, Self

from disco_pipelines.records.messages import explain
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Sweep

if TYPE_CHECKING:
    from disco_pipelines.tracking.tracker import Tracker

_POLL_SECONDS = 2.0


class Mirror:
    """A context in which a thread follows a sweep. After an outage it logs all that was missed.

    Args:
        running: The ids of the trials that are under way, as they change.
    """

    def __init__(self, sweep: Sweep, store: Store, running: Collection[str]) -> None:
        self._store, self._running = store, running
        self._ended: set[str] = set()
        self._tracker: Tracker | None = None
        self._down = False
        self._done = threading.Event()
        self._thread = threading.Thread(target=self._follow, daemon=True)
        self.update(sweep)

    def update(self, sweep: Sweep) -> None:
        self._sweep = sweep.model_copy(deep=True)

    def note_end(self, trial_id: str) -> None:
        self._ended.add(trial_id)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._done.set()
        self._thread.join()

    def _follow(self) -> None:
        while not self._done.wait(_POLL_SECONDS):
            self._try_to_log(live=True)
        self._try_to_log(live=False)

    def _try_to_log(self, *, live: bool) -> None:
        try:
            self._log(live=live)
        except Exception as error:
            if not self._down:
                _say(f"Warning: MLflow is out of reach, and training goes on: {explain(error)}")
            self._tracker, self._down = None, True
        else:
            if self._down:
                _say("MLflow answers again, and has caught up.")
            self._down = False

    def _log(self, *, live: bool) -> None:
        # Here, so that MLflow loads while Ray starts.
        from disco_pipelines.tracking.client import connect
        from disco_pipelines.tracking.tracker import Tracker

        sweep, ended = self._sweep, self._ended.copy()
        changed = ended.union(self._running) & sweep.names.keys()
        ids = changed if self._tracker and live else sweep.names
        self._tracker = self._tracker or Tracker(connect(), sweep)
        self._tracker.log_sweep(sweep, filter(None, map(self._store.trial, ids)), live=live)
        self._ended -= ended


def _say(text: str) -> None:
    print(text, file=sys.stderr, flush=True)
