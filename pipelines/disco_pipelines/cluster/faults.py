"""Lets a worker that is about to be lost save its trial first."""

import signal
import threading

_preempted = threading.Event()


def catch_sigterm() -> None:
    """Makes SIGTERM checkpoint and end this worker's trial. Call it from the main thread."""
    signal.signal(signal.SIGTERM, lambda *_: _preempted.set())


def preempted() -> threading.Event:
    return _preempted
