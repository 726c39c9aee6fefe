"""The one queue of all experiments' jobs, including those that become known only as others end."""

from collections.abc import Collection, Container, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.messages import explain_fully
from disco_pipelines.search.events import Ended, Failed, Listener, Queued, Started
from disco_pipelines.search.jobs import Job, Stream, Work


@dataclass
class _Lane:
    """A stream, and what is left of its wave, by id."""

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
        """The next job of each stream."""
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
        """An error within this block ends that experiment alone."""
        try:
            yield
        except Exception as error:
            self._lanes.pop(task.name, None)
            if task.name not in self.failures:
                self.failures[task.name] = explain_fully(error)
                self.emit(Failed(task, self.failures[task.name]))

    def _advance(self, task: Task) -> None:
        _, lanes = self._lanes[task.name]
        for lane in list(lanes):
            while not lane.left:
                if (wave := next(lane.stream, None)) is None:
                    lanes.remove(lane)
                if not wave:
                    break
                for work in wave:
                    if work.id in self.running:
                        lane.left[work.id] = work
                    elif work.is_done():
                        self.emit(Ended(Job(task, work), reused=True))
                    else:
                        lane.left[work.id] = work
                        self.emit(Queued(Job(task, work)))
        if not lanes:
            del self._lanes[task.name]
