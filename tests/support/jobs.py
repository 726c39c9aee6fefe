import math

import torch

from disco_pipelines.records.folders import store_root
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import Store
from disco_pipelines.search.planner import Planner
from disco_pipelines.search.queue import Queue
from disco_pipelines.stages.search import copy_out


def drain(plan, *, at_once=1, most=math.inf):
    """Run a plan's trials in this process, and return their ids. The last to start ends first."""
    queue, running, ended = Queue(plan.streams()), [], []
    while not queue.finished and len(ended) < most:
        while len(running) < at_once and (runner := queue.take()):
            running.append(runner)
        runner = running.pop()
        runner.run(torch.device("cpu"))
        queue.end(runner.id)
        ended.append(runner.id)
    return ended


def search_here(task):
    """The stage `search`, with no Ray and a single worker."""
    store = Store(store_root())
    plan = Planner(task, store)
    drain(plan)
    if refit := plan.add_refit():
        refit.run(torch.device("cpu"))
    plan.finish()
    store.save_sweep(plan.sweep)
    copy_out(plan.sweep, store, Results(task.results))
