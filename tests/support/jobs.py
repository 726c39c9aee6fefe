"""The pipeline in the test's own process, with no Ray and no MLflow."""

import math

import torch

from disco.errors import InputError
from disco_pipelines.execution.events import Events, Started
from disco_pipelines.execution.queue import Queue
from disco_pipelines.records.project import store_root
from disco_pipelines.records.store import Store
from disco_pipelines.stages.run import run


def drain(plan, *, at_once=1, most=math.inf):
    """Runs the rows' trials, and returns their ids. The last to start ends first."""
    queue, running, ended = Queue(lambda _: None), [], []
    queue.add(plan.task, plan.streams())
    while not queue.finished and len(ended) < most:
        while len(running) < at_once and (job := next(queue.ready(), None)):
            queue.start(job)
            running.append(job)
        job = running.pop()
        job.work.run(torch.device("cpu"))
        queue.end(job)
        ended.append(job.work.id)
    assert queue.failures == {}
    return ended


def follow(*tasks, listeners=()):
    """Runs prepared experiments to their tables. Returns the events, and the failures."""
    events = []
    emit = Events([events.append, *listeners])
    return events, run(tasks, Store(store_root()), "test", emit, worth_ray=math.inf)


def run_here(*tasks):
    """As `follow`. Returns the ids of the trials that it trained, or raises the first failure."""
    events, failures = follow(*tasks)
    for reason in failures.values():
        raise InputError(reason)
    return started(events, "trial")


def started(events, *kinds):
    works = (event.job.work for event in events if isinstance(event, Started))
    return [work.id for work in works if work.kind in kinds]
