"""The executor without Ray: one job after another, in this process."""

import math
import time
from contextlib import suppress
from dataclasses import replace
from threading import Event, Timer

import torch

from disco.errors import PreemptedError
from disco_pipelines.records.resources import wants_ray
from disco_pipelines.search.dispatch import Dispatcher
from disco_pipelines.search.jobs import Job
from disco_pipelines.search.placement import local_nodes
from disco_pipelines.search.scheduler import Scheduler

WORTH_RAY_SECONDS = 30.0
"""Ray takes some ten seconds to start its workers. With this much work waiting, that pays."""

_LEAST_SECONDS = 1.0
_POLL_SECONDS = 0.2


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
        job, allowed = min(ready, key=lambda job: job.work.kind != "tables"), math.inf
        if job.work.kind != "tables":
            workers = scheduler.workers_of(job, nodes)
            if (others := queue.count_ready() - 1) and workers.count_trials(nodes) > 1:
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
    """Returns whether the job raised."""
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
