"""Checks that a trial's workers fit the cluster, since Ray would wait for ever if not."""

import math
import sys
import time
from collections.abc import Iterable, Mapping

import ray

from disco.errors import InputError
from disco_pipelines.records.resources import Resources, cluster_address

_LOOK_SECONDS = 1


def demand(resources: Resources) -> dict[str, float]:
    """The resources that one worker needs, under Ray's names for them."""
    needs = {"CPU": resources.cpus_per_worker, "GPU": resources.gpus_per_worker}
    return {kind: amount for kind, amount in needs.items() if amount}


def count_slots(needs: Mapping[str, float], nodes: Iterable[Mapping[str, float]]) -> int:
    """Counts the workers that fit, given that none can span two nodes or two GPUs."""

    def fitting(kind: str, present: float) -> int:
        return int(present * int(1 / needs[kind]) if kind == "GPU" else present / needs[kind])

    return sum(min(fitting(kind, node.get(kind, 0)) for kind in needs) for node in nodes)


class Capacity:
    """Watches whether a trial's workers fit. Nodes may come and go.

    Args:
        key: The key of `resources` that gives the number of workers.
    """

    def __init__(self, resources: Resources, key: str) -> None:
        self._needs, self._key, self._workers = demand(resources), key, getattr(resources, key)
        self._patience = resources.wait_seconds if cluster_address() else 0
        self._looked, self._short_since, self._trials = -math.inf, math.inf, 0

    def count_trials(self) -> int:
        """How many fit at once. It raises once none has for `wait_seconds`."""
        if (now := time.monotonic()) < self._looked + _LOOK_SECONDS:
            return self._trials
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        slots = count_slots(self._needs, nodes)
        self._looked, self._trials = now, slots // self._workers
        self._short_since = math.inf if self._trials else min(self._short_since, now)
        if now - self._short_since >= self._patience:
            raise InputError(f"{self._shortage(slots, nodes)} {self._advice(slots)}")
        if now == self._short_since:
            waiting = f"Waiting up to {self._patience:g} s for nodes."
            print(self._shortage(slots, nodes), waiting, file=sys.stderr, flush=True)
        return self._trials

    def wait(self) -> None:
        """Blocks until the workers' resources are free, which shows an autoscaler the demand."""
        request = ray.util.placement_group([self._needs] * self._workers)
        try:
            while not request.wait(_LOOK_SECONDS):
                self.count_trials()
        finally:
            ray.util.remove_placement_group(request)

    def _shortage(self, slots: int, nodes: list[dict[str, float]]) -> str:
        need = " and ".join(f"{amount:g} {kind}" for kind, amount in self._needs.items())
        have = " and ".join(
            f"{sum(node.get(kind, 0) for node in nodes):g} {kind}s" for kind in self._needs
        )
        return (
            f"{self._workers} worker(s) need {need} each, but the cluster has {have} "
            f"on {len(nodes)} node(s), where {slots} fit."
        )

    def _advice(self, slots: int) -> str:
        keys = [f"{kind.lower()}s_per_worker" for kind in self._needs] + [self._key] * bool(slots)
        advice = f"Lower {' or '.join(f'resources.{key}' for key in keys)} in params.yaml"
        if cluster_address():
            advice += f", add nodes, or raise resources.wait_seconds from {self._patience:g}"
        return f"{advice}."
