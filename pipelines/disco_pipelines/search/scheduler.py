"""Chooses which job starts next, so that GPUs are kept busy and other work fills the cores left."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from disco_pipelines.definition.tasks import Task
from disco_pipelines.search.jobs import Job
from disco_pipelines.search.placement import (
    Nodes,
    Workers,
    count_slots,
    place,
    place_refit,
    total,
)

_ROUNDING = 1e-6


class Scheduler:
    """Each experiment's workers are fixed at the start: a lost GPU must not move it to the CPU."""

    def __init__(self, tasks: Iterable[Task], nodes: Nodes) -> None:
        self.usual = {task.name: place(task, nodes) for task in tasks}

    def workers_of(self, job: Job, nodes: Nodes) -> Workers:
        usual = self.usual[job.task.name]
        if job.work.kind == "refit":
            return place_refit(job.task, usual, nodes)
        return usual if job.work.kind == "trial" else usual.alone()

    def choose(
        self,
        ready: Iterable[Job],
        running: Collection[Job],
        nodes: Nodes,
        *,
        overbook: bool = False,
    ) -> Job | None:
        """Returns the first job that fits, with its workers. Those that need a GPU go first.

        Of an experiment's jobs that the machines could never hold, one starts at once. It shows an
        autoscaler the demand, and waits for nodes without holding up the others.

        Args:
            overbook: Whether as many jobs may wait on the cluster as run. An autoscaler needs that.
        """
        firsts: dict[tuple[str, str], Job] = {}
        for job in ready:
            if job.work.kind == "tables":
                return job
            firsts.setdefault((job.task.name, job.work.kind), job)
        placed = []
        for job in firsts.values():
            workers = self.workers_of(job, nodes)
            if workers.count_trials(nodes):
                placed.append((workers, job))
            elif not any(other.task is job.task and other.workers == workers for other in running):
                return replace(job, workers=workers)
        placed.sort(key=lambda pair: not pair[0].gpus)
        busy = [job.workers for job in running if job.workers]
        if not placed:
            return None
        fitting, (head, first) = _count_fitting(busy, nodes), placed[0]
        for workers, job in placed:
            # Single workers must not take each place that a group is waiting for.
            rival = job is not first and head.count > 1 and bool(workers.gpus) == bool(head.gpus)
            if not rival and _count_fitting([*busy, workers], nodes) > fitting:
                return replace(job, workers=workers)
        if not busy or (overbook and head.count == 1 and len(busy) < 2 * fitting):
            return replace(first, workers=head)
        return None


def _count_fitting(jobs: list[Workers], nodes: Nodes) -> int:
    """How many of these can run at once, if those with a GPU are served first."""
    free = {kind: total(kind, nodes) for kind in ("CPU", "GPU")}
    slots: dict[tuple[float, float], int] = {}
    count = 0
    for workers in sorted(jobs, key=lambda workers: not workers.gpus):
        shape = workers.cpus, workers.gpus
        if shape not in slots:
            slots[shape] = count_slots(workers.demand, nodes)
        needs = {kind: amount * workers.count for kind, amount in workers.demand.items()}
        if slots[shape] >= workers.count and all(needs[k] <= free[k] + _ROUNDING for k in needs):
            slots[shape] -= workers.count
            free |= {kind: free[kind] - amount for kind, amount in needs.items()}
            count += 1
    return count
