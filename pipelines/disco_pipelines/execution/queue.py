"""The one queue of all experiments' jobs, and the choice of which starts next."""

from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

from disco_pipelines.definition.tasks import Task
from disco_pipelines.execution.events import Ended, Failed, Listener, Queued, Started
from disco_pipelines.execution.jobs import Job, Stream, Work
from disco_pipelines.execution.placement import (
    Nodes,
    Workers,
    count_slots,
    place,
    place_refit,
    total,
)
from disco_pipelines.records.messages import explain_fully

_ROUNDING = 1e-6


@dataclass
class _Lane:
    """A stream, and by id the work that it has yielded and that is not done yet."""

    stream: Stream
    left: dict[str, Work] = field(default_factory=dict)


class Queue:
    """Holds the work that the store lacks: earlier experiments first, and none twice at once.

    Attributes:
        failures: For each experiment that was given up, the reason.
    """

    def __init__(self, emit: Listener) -> None:
        self.emit = emit
        self.running: dict[str, Job] = {}
        self.failures: dict[str, str] = {}
        self._lanes: dict[str, tuple[Task, list[_Lane]]] = {}

    @property
    def finished(self) -> bool:
        return not self._lanes and not self.running

    @property
    def tasks(self) -> Collection[Task]:
        """The experiments that have work left."""
        return [task for task, _ in self._lanes.values()]

    def add(self, task: Task, streams: Iterable[Stream]) -> None:
        self._lanes[task.name] = task, [_Lane(stream) for stream in streams]
        with self.containing(task):
            self._advance(task)

    def ready(self, but: Container[str] = ()) -> Iterator[Job]:
        """Yields the next job of each stream, but for those with these ids."""
        for task, lanes in self._lanes.values():
            for lane in lanes:
                free = (key for key in lane.left if key not in self.running and key not in but)
                if key := next(free, None):
                    yield Job(task, lane.left[key])

    def count_ready(self) -> int:
        ids = {key for _, lanes in self._lanes.values() for lane in lanes for key in lane.left}
        return len(ids - self.running.keys())

    def start(self, job: Job) -> None:
        self.running[job.work.id] = job
        self.emit(Started(job))

    def end(self, job: Job) -> None:
        """Takes a job off the queue if it is done. Otherwise it waits for another turn."""
        key = job.work.id
        reused = self.running.pop(key, None) is None
        for task, lanes in list(self._lanes.values()):
            if waiting := [lane for lane in lanes if key in lane.left]:
                with self.containing(task):
                    # Rows that share a trial may stop it at different epochs.
                    done = [lane.left.pop(key) for lane in waiting if lane.left[key].is_done()]
                    if len(done) == len(waiting):
                        self.emit(Ended(Job(task, done[0]), reused))
                    else:
                        self.emit(Queued(Job(task, job.work)))
                    self._advance(task)

    @contextmanager
    def containing(self, task: Task) -> Iterator[None]:
        """Makes an error within the block end that experiment alone."""
        try:
            yield
        except Exception as error:
            self._lanes.pop(task.name, None)
            if task.name not in self.failures:
                self.failures[task.name] = explain_fully(error)
                self.emit(Failed(task, self.failures[task.name]))

    def _advance(self, task: Task) -> None:
        """Asks each of an experiment's streams that has no work left for more."""
        _, lanes = self._lanes[task.name]
        for lane in list(lanes):
            while not lane.left:
                works = next(lane.stream, None)
                if works is None:
                    lanes.remove(lane)
                if not works:
                    break
                for work in works:
                    if work.id in self.running:
                        lane.left[work.id] = work
                    elif work.is_done():
                        self.emit(Ended(Job(task, work), reused=True))
                    else:
                        lane.left[work.id] = work
                        self.emit(Queued(Job(task, work)))
        if not lanes:
            del self._lanes[task.name]


class Scheduler:
    """Chooses the next job so that the GPUs are kept busy, and other work fills the cores left.

    Attributes:
        usual: The workers of each experiment's trials. They are fixed at the start, so that a lost
            GPU does not move the experiment to the CPU.
    """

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
        if not placed:
            return None
        placed.sort(key=lambda pair: not pair[0].gpus)
        head, first = placed[0]
        busy = [job.workers for job in running if job.workers]
        fitting = _count_fitting(busy, nodes)
        for workers, job in placed:
            # Single workers must not take each place that a group is waiting for.
            rival = job is not first and head.count > 1 and bool(workers.gpus) == bool(head.gpus)
            if not rival and _count_fitting([*busy, workers], nodes) > fitting:
                return replace(job, workers=workers)
        if not busy or (overbook and head.count == 1 and len(busy) < 2 * fitting):
            return replace(first, workers=head)
        return None


def _count_fitting(jobs: list[Workers], nodes: Nodes) -> int:
    """Counts how many of these can run at once, if those with a GPU are served first."""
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
