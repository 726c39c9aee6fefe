import math

import torch

from disco_pipelines.engine.plan import Plan
from disco_pipelines.engine.project import store_root
from disco_pipelines.engine.queue import Queue
from disco_pipelines.engine.search import _copy_out
from disco_pipelines.engine.store import Store
from disco_pipelines.evidence.results import Results


def drain(plan, *, at_once=1, most=math.inf):
    """Run a plan's jobs in this process, and return their ids. The last to start ends first."""
    queue, running, ended = Queue(plan.streams()), [], []
    while not queue.finished and len(ended) < most:
        while len(running) < at_once and (job := queue.take()):
            running.append(job)
        job = running.pop()
        job.run(torch.device("cpu"))
        queue.end(job.id)
        ended.append(job.id)
    return ended


def search_here(task):
    """The stage `search`, with no Ray and a single worker."""
    store = Store(store_root())
    plan = Plan(task, store)
    drain(plan)
    if refit := plan.add_refit():
        refit.run(torch.device("cpu"))
    plan.finish()
    _copy_out(plan.sweep, store, Results(task.results))
