"""What both executors share: claiming a job in the store, and what follows when it ends."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress

import torch

from disco.errors import InputError
from disco_pipelines.records.messages import explain
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Trial
from disco_pipelines.search.events import Note
from disco_pipelines.search.failures import RaisedError
from disco_pipelines.search.jobs import Assignment, Job
from disco_pipelines.search.machine import describe_machine
from disco_pipelines.search.queue import Queue
from disco_pipelines.search.runner import Runner

_ASK_AGAIN_SECONDS = 1.0, 3.0
"""At random, since two runs that ask for a job at the same moment are both refused."""


class Dispatcher:
    """An executor picks one of the `ready` jobs, and calls `start` and later `end` for it."""

    def __init__(self, queue: Queue, store: Store, run_id: str) -> None:
        self.queue, self._store, self._run_id = queue, store, run_id
        self._elsewhere: dict[str, float] = {}
        self._losses: Counter[tuple[str, str]] = Counter()

    def ready(self) -> Iterator[Job]:
        """The jobs that could start, without those that another run had a moment ago."""
        now = time.monotonic()
        return self.queue.ready({key for key, until in self._elsewhere.items() if until > now})

    def start(self, job: Job) -> bool:
        """Returns whether the job is this run's to do."""
        key = job.work.id
        with self.queue.containing(job.task):
            if job.workers and not self._store.lease(key, self._run_id):
                if not self._elsewhere:
                    self.queue.emit(Note(f"Another run has {job}. Its results will be used."))
                self._elsewhere[key] = time.monotonic() + random.uniform(*_ASK_AGAIN_SECONDS)
            elif job.workers and job.work.is_done():
                self.end(job)
            else:
                self.queue.start(job)
                return True
        return False

    def assignment(self, job: Job) -> Assignment:
        assert job.workers
        return Assignment(job.work, job.workers, self._store.logs(self._run_id), str(job))

    def end(self, job: Job, error: BaseException | None = None) -> None:
        if error:
            with self.queue.containing(job.task):
                self._retry_or_fail(job, error)
        self._release(job)
        self.queue.end(job)

    def release_all(self) -> None:
        """After an interruption, so that the next run need not wait for this one's leases."""
        for job in self.queue.running.values():
            self._release(job)

    def _release(self, job: Job) -> None:
        with suppress(OSError):  # The lease then ends with the run.
            self._store.release(job.work.id, self._run_id)

    def _retry_or_fail(self, job: Job, error: BaseException) -> None:
        """Only a job whose worker was lost starts again. Losses add up until a new checkpoint."""
        cause = getattr(error, "cause", None) or error  # Ray wraps what a worker raises.
        if isinstance(cause, InputError) or not job.workers:
            raise cause
        if isinstance(cause, RaisedError):
            self._fail(job, str(cause))
            return
        work = job.work
        at = work.id, work.last_checkpoint() if isinstance(work, Runner) else ""
        self._losses[at] += 1
        reason = f"{type(cause).__name__}: {explain(cause).splitlines()[0]}"
        if self._losses[at] > job.task.resources.retries:
            times = f"{self._losses[at]} time(s) without a new checkpoint"
            self._fail(job, f"its worker was lost {times}, last by {reason}")
        else:
            self.queue.emit(Note(f"Warning: {job} starts again after {reason}"))

    def _fail(self, job: Job, reason: str) -> None:
        """A trial fails alone. Without any other job, its experiment has no tables."""
        work = job.work
        if not isinstance(work, Runner):
            raise InputError(f"{work.name}: {reason}")
        assert job.workers
        begun = self._store.trial(work.id) or Trial(
            id=work.id,
            identity=work.identity,
            revision=work.revision,
            machine=describe_machine(torch.device("cpu")),
            hosts=[],
            workers=job.workers.count,
            threads=max(1, int(job.workers.cpus)),
            started=time.time(),
        )
        failed = {"status": "failed", "error": reason, "broke_off": True, "weights": None}
        self._store.broken_off[work.id] = begun.model_copy(update=failed)
