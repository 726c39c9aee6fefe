"""Refuses resources that cannot be had, before any work. Ray is loaded only for a cluster."""

from collections.abc import Collection

from disco.errors import InputError
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.search.placement import Nodes, local_nodes, requests_of


def check_requests(tasks: Collection[Task]) -> None:
    """On a cluster it gives an autoscaler `wait_seconds` to meet them."""
    if not cluster_address():
        check_fit(tasks, local_nodes())
    elif explicit := [task for task in tasks if _asks_for_more(task)]:
        from disco_pipelines.cluster.capacity import Capacity, live_nodes
        from disco_pipelines.cluster.connection import connected

        with connected():
            for task in explicit:
                for workers in requests_of(task, live_nodes()):
                    Capacity(workers, task.resources).require()


def check_fit(tasks: Collection[Task], nodes: Nodes) -> None:
    for task in tasks:
        for workers in (each for each in requests_of(task, nodes) if not each.count_trials(nodes)):
            raise InputError(f"{task.name}: {workers.shortage(nodes)} {workers.advice(nodes)}.")


def find_nodes() -> Nodes:
    """The cluster's machines as they are now, or else this one."""
    if not cluster_address():
        return local_nodes()
    from disco_pipelines.cluster.capacity import live_nodes
    from disco_pipelines.cluster.connection import connected

    with connected():
        return live_nodes()


def _asks_for_more(task: Task) -> bool:
    """Than a single core, which any cluster will have."""
    return not all(each.count_trials([{"CPU": 1}]) for each in requests_of(task, []))
