"""Lets the workers of a node that is about to go save a checkpoint first.

When a node's Ray gets SIGTERM, it kills its workers with no time to save. So `disco preempt` sends
that signal to the workers themselves.
"""

import os
import signal
import threading
import time
from contextlib import suppress

import ray
from ray._private.state import actors  # Its public twin needs a dashboard that all nodes reach.

from disco_pipelines.cluster.connection import join
from disco_pipelines.records.resources import cluster_address

_TRAINING = ("TrialWorker", "RayTrainWorker")
_preempted = threading.Event()


def catch_sigterm() -> None:
    """Makes SIGTERM checkpoint and end this worker's trial. Call it from the main thread."""
    signal.signal(signal.SIGTERM, lambda *_: _preempted.set())


def preempted() -> threading.Event:
    """Returns the worker's flag. A closure that is sent to it could not hold the flag itself."""
    return _preempted


def preempt(seconds: float) -> tuple[int, int]:
    """Signals this node's workers. Returns how many there were, and how many still run."""
    join(cluster_address() or "auto")
    node = ray.get_runtime_context().get_node_id()

    def workers() -> set[int]:
        alive = actors(actor_state_name="ALIVE").values()
        here = (actor for actor in alive if actor["Address"]["NodeID"] == node)
        return {actor["Pid"] for actor in here if actor["ActorClassName"] in _TRAINING}

    told, deadline = workers(), time.monotonic() + seconds
    for pid in told:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    while (left := told & workers()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return len(told), len(left)
