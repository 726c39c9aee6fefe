"""`disco preempt`. When a node's Ray gets SIGTERM, it kills its workers with no time to save."""

import os
import signal
import time
from contextlib import suppress

import ray
from ray._private.state import actors  # Its public twin needs a dashboard that all nodes reach.

from disco_pipelines.cluster.connection import join
from disco_pipelines.records.resources import cluster_address

_TRAINING = ("TrialWorker", "RayTrainWorker")


def preempt(seconds: float) -> tuple[int, int]:
    """Returns how many of this node's workers were told to checkpoint, and how many still run."""
    join(cluster_address() or "auto")
    node = ray.get_runtime_context().get_node_id()

    def workers() -> set[int]:
        alive = actors(actor_state_name="ALIVE").values()
        here = (each for each in alive if each["Address"]["NodeID"] == node)
        return {each["Pid"] for each in here if each["ActorClassName"] in _TRAINING}

    told, deadline = workers(), time.monotonic() + seconds
    for pid in told:
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    while (left := told & workers()) and time.monotonic() < deadline:
        time.sleep(0.5)
    return len(told), len(left)
