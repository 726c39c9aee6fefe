"""Finds resources that cannot be had, before any work. Ray is loaded only for a cluster."""

from collections.abc import Collection

from disco.errors import InputError
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.search.placement import Nodes, local_nodes, requests_of


def check_requests(tasks: Collection[Task]) -> None:
    """Raises if no experiment can run. On a cluster, an autoscaler first gets `wait_seconds`."""
    if not cluster_address():
        nodes = local_nodes()
        short = [task for task in tasks if shortage(task, nodes)]
        if len(short) == len(tasks):
            check_fit(short, nodes)
        for task in short:
            print(f"Warning: {task.name} cannot train here: {shortage(task, nodes)}")
    elif tasks and all(shortage(task, [{"CPU": 1}]) for task in tasks):  # Any cluster has a core.
        _wait_for_any(tasks)


def shortage(task: Task, nodes: Nodes) -> str:
    """Why the experiment does not fit these machines, or an empty string."""
    for workers in requests_of(task, nodes):
        if not workers.count_trials(nodes):
            return f"{workers.shortage(nodes)} {workers.advice(nodes)}."
    return ""


def check_fit(tasks: Collection[Task], nodes: Nodes) -> None:
    for task in tasks:
        if reason := shortage(task, nodes):
            raise InputError(f"{task.name}: {reason}")


def find_nodes() -> Nodes:
    """The cluster's machines as they are now, or else this one."""
    if not cluster_address():
        return local_nodes()
    from disco_pipelines.cluster.capacity import live_nodes
    from disco_pipelines.cluster.connection import connected

    with connected():
        return live_nodes()


def _wait_for_any(tasks: Collection[Task]) -> None:
    from disco_pipelines.cluster.capacity import Capacities, live_nodes
    from disco_pipelines.cluster.connection import connected

    with connected():
        capacities, nodes, errors = Capacities(), live_nodes(), []
        for task in sorted(tasks, key=lambda task: bool(shortage(task, nodes))):
            try:
                for workers in requests_of(task, live_nodes()):
                    capacities.of(workers, task.resources).require()
                return
            except InputError as error:
                errors.append(f"{task.name}: {error}")
    raise InputError(errors[0])
