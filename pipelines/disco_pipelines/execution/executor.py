"""Works the queue off in this process. Ray's executor shares its `Dispatcher`."""

import math
import random
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from threading import Event, Timer

import torch

from disco.errors import InputError, PreemptedError
from disco_pipelines.execution.events import Note
from disco_pipelines.execution.jobs import Assignment, Job, JobError
from disco_pipelines.execution.placement import local_nodes
from disco_pipelines.execution.queue import Queue, Scheduler
from disco_pipelines.execution.runner import Runner
from disco_pipelines.records.messages import explain
from disco_pipelines.records.resources import wants_ray
from disco_pipelines.records.store import Store

WORTH_RAY_SECONDS = 30.0
"""Ray takes some ten seconds to start its workers. With this much work waiting, that pays."""

_LEAST_SECONDS = 1.0
_POLL_SECONDS = 0.2
_ASK_AGAIN_SECONDS = 1.0, 3.0
"""A random time in this range, since two runs that ask for a job at once are both refused."""


class Dispatcher:
    """Leases jobs in the store, so that no other run does them too, and retries or fails them.

    An executor picks one of the `ready` jobs, and calls `start` and later `end` for it.
    """

    def __init__(self, queue: Queue, store: Store, run_id: str) -> None:
        self.queue, self._store, self._run_id = queue, store, run_id
        self._elsewhere: dict[str, float] = {}
        self._workers_lost: Counter[tuple[str, str]] = Counter()

    def ready(self) -> Iterator[Job]:
        """Yields the jobs that could start, without those that another run had a moment ago."""
        now = time.monotonic()
        return self.queue.ready({key for key, until in self._elsewhere.items() if until > now})

    def start(self, job: Job) -> bool:
        """Starts the job, unless another run has it or has done it. Returns whether it did."""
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
        """Gives up the leases after an interruption, so that the next run need not wait."""
        for job in self.queue.running.values():
            self._release(job)

    def _release(self, job: Job) -> None:
        with suppress(OSError):  # The lease then ends with the run.
            self._store.release(job.work.id, self._run_id)

    def _retry_or_fail(self, job: Job, error: BaseException) -> None:
        """Retries a job whose worker was lost, up to `retries` times from one checkpoint."""
        cause = getattr(error, "cause", None) or error  # Ray wraps what a worker raises.
        if isinstance(cause, InputError) or not job.workers:
            raise cause
        if isinstance(cause, JobError):
            self._fail(job, str(cause))
            return
        work = job.work
        attempt = work.id, work.last_checkpoint() if isinstance(work, Runner) else ""
        self._workers_lost[attempt] += 1
        reason = f"{type(cause).__name__}: {explain(cause).splitlines()[0]}"
        if self._workers_lost[attempt] > job.task.resources.retries:
            times = f"{self._workers_lost[attempt]} time(s) without a new checkpoint"
            self._fail(job, f"its worker was lost {times}, last by {reason}")
        else:
            self.queue.emit(Note(f"Warning: {job} starts again after {reason}"))

    def _fail(self, job: Job, reason: str) -> None:
        """Records that a trial has failed. Any other job's failure ends its experiment."""
        work = job.work
        if not isinstance(work, Runner):
            raise InputError(f"{work.name}: {reason}")
        assert job.workers
        count, threads = job.workers.count, max(1, int(job.workers.cpus))
        begun = self._store.trial(work.id) or work.new_record(count, threads)
        failed = {"status": "failed", "error": reason, "crashed": True, "weights": None}
        self._store.crashed[work.id] = begun.model_copy(update=failed)


def run_in_process(dispatcher: Dispatcher, worth_ray: float = WORTH_RAY_SECONDS) -> None:
    """Works through the queue, and returns early if the rest needs Ray or is worth its start.

    The waiting jobs are taken to be as long as those so far. If the job in hand shows them to be
    long, it saves a checkpoint, from which a worker goes on.
    """
    queue, nodes = dispatcher.queue, local_nodes()
    scheduler, spent, count = Scheduler(queue.tasks, nodes), 0.0, 0
    while not queue.finished:
        if not (ready := list(dispatcher.ready())):
            time.sleep(_POLL_SECONDS)
            continue
        job = min(ready, key=lambda job: job.work.kind != "tables")  # Tables go first.
        allowed = math.inf
        if job.work.kind != "tables":
            workers = scheduler.workers_of(job, nodes)
            others = queue.count_ready() - 1
            if others and workers.count_trials(nodes) > 1:
                # How long this job may take before the mean time × `others` exceeds `worth_ray`.
                allowed = worth_ray * (count + 1) / others - spent
            if wants_ray() or workers.count > 1 or allowed < _LEAST_SECONDS:
                return
            job = replace(job, workers=workers)
        if dispatcher.start(job):
            began = time.monotonic()
            raised = _carry_out(dispatcher, job, allowed)
            if raised and job.workers and job.workers.gpus:
                return  # After some CUDA errors, every later job of this process would fail too.
            if job.workers:
                spent, count = spent + time.monotonic() - began, count + 1
            if time.monotonic() - began >= allowed:
                return


def _carry_out(dispatcher: Dispatcher, job: Job, seconds: float) -> bool:
    """Runs a job, and pre-empts it after so many seconds. Returns whether it raised."""
    preempted, error = Event(), None
    timer = Timer(min(seconds, 1e9), preempted.set)
    timer.start()
    try:
        if job.workers:
            dispatcher.assignment(job).run(job.workers.device(), preempted)
        else:
            job.work.run(torch.device("cpu"))
    except PreemptedError:
        pass
    except Exception as raised:
        error = raised
    finally:
        timer.cancel()
        with suppress(RuntimeError):
            torch.cuda.empty_cache()  # Ray's workers may need the GPU next.
    dispatcher.end(job, error)
    return error is not None
