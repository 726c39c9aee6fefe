"""Decides what happens when a trial's worker is lost, or is about to be."""

import signal
import sys
import threading
from collections import Counter

from disco.errors import InputError
from disco_pipelines.records.messages import explain
from disco_pipelines.search.queue import Work

_preempted = threading.Event()


def catch_sigterm() -> None:
    """Makes SIGTERM checkpoint and end this worker's trial. Call it from the main thread."""
    signal.signal(signal.SIGTERM, lambda *_: _preempted.set())


def preempted() -> threading.Event:
    return _preempted


class Faults:
    """Decides whether a trial is tried again. Only faults without a new checkpoint add up."""

    def __init__(self, names: dict[str, str]) -> None:
        self._names = names
        self._counts: Counter[tuple[str, str]] = Counter()

    def excuse(self, runner: Work, error: BaseException) -> None:
        """Returns if the trial should go on from its last checkpoint, and raises otherwise."""
        cause = getattr(error, "cause", None) or error  # Ray wraps what a worker raises.
        if isinstance(cause, InputError):
            raise cause from None
        name, at = self._names[runner.id], (runner.id, runner.last_checkpoint())
        self._counts[at] += 1
        if self._counts[at] <= runner.resources.retries:
            reason = explain(cause).splitlines()[0]
            print(f"Warning: {name} starts again: {reason}", file=sys.stderr, flush=True)
            return
        # An error in a model's code needs its traceback. The system's errors say enough.
        reason = explain(cause if isinstance(cause, OSError) else error)
        raise InputError(
            f"{name} broke off {self._counts[at]} time(s) without a new checkpoint. "
            f"Finished trials are kept, so run again once this is mended: {reason}"
        ) from None
