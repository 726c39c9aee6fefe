"""Checks that a trial's workers fit the cluster, since Ray would wait for ever if not."""

import math
import sys
import time

import ray
import torch

from disco.errors import InputError
from disco_pipelines.records.resources import Resources, cluster_address
from disco_pipelines.search.placement import Nodes, Workers

_LOOK_SECONDS, _PROBE_SECONDS = 1, 60


def live_nodes() -> Nodes:
    return [node["Resources"] for node in ray.nodes() if node["Alive"]]


class Capacity:
    """Watches whether a trial's workers fit. Nodes may come and go."""

    def __init__(self, workers: Workers, resources: Resources) -> None:
        self._workers = workers
        self._patience = resources.wait_seconds if cluster_address() else 0
        self._looked, self._short_since, self._trials = -math.inf, math.inf, 0

    def count_trials(self) -> int:
        """How many fit at once. It raises once none has for `wait_seconds`."""
        if (now := time.monotonic()) < self._looked + _LOOK_SECONDS:
            return self._trials
        nodes = live_nodes()
        self._looked, self._trials = now, self._workers.count_trials(nodes)
        self._short_since = math.inf if self._trials else min(self._short_since, now)
        if now - self._short_since >= self._patience:
            more = f", add nodes, or raise resources.wait_seconds from {self._patience:g}"
            advice = self._workers.advice(nodes) + more * bool(cluster_address())
            raise InputError(f"{self._workers.shortage(nodes)} {advice}.")
        if now == self._short_since:
            waiting = f"Waiting up to {self._patience:g} s for nodes."
            print(self._workers.shortage(nodes), waiting, file=sys.stderr, flush=True)
        return self._trials

    def require(self) -> None:
        """Returns once the cluster is large enough, however busy it is."""
        if not self.count_trials():
            self.wait()

    def wait(self) -> None:
        """Blocks until the workers' resources are free, which shows an autoscaler the demand."""
        request = ray.util.placement_group([self._workers.demand] * self._workers.count)
        try:
            while not request.wait(_LOOK_SECONDS):
                self.count_trials()
        finally:
            ray.util.remove_placement_group(request)


class Capacities:
    """One `Capacity` for each request, so that experiments which share one wait only once."""

    def __init__(self) -> None:
        self._known: dict[object, Capacity] = {}

    def of(self, workers: Workers, resources: Resources) -> Capacity:
        return self._known.setdefault((workers, workers.keys), Capacity(workers, resources))


def torch_finds_the_gpu(share: float) -> bool:
    """Asks one worker. A cluster that is too busy to answer gets the benefit of the doubt."""
    probe = ray.remote(lambda: torch.cuda.is_available())
    asked = probe.options(num_cpus=0, num_gpus=share).remote()
    answered, _ = ray.wait([asked], timeout=_PROBE_SECONDS)
    return all(ray.get(answered))
