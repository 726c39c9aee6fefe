import math

import torch

from disco_pipelines.records.folders import store_root
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import Store
from disco_pipelines.search.planner import Planner
from disco_pipelines.search.queue import Queue
from disco_pipelines.stages.search import copy_out


def on_the_cpu(runner):
    runner.run(torch.device("cpu"))


def drain(plan, *, at_once=1, most=math.inf, run=on_the_cpu):
    """Run a plan's trials in this process, and return their ids. The last to start ends first."""
    queue, running, ended = Queue(plan.streams()), [], []
    while not queue.finished and len(ended) < most:
        while len(running) < at_once and (runner := queue.take()):
            running.append(runner)
        runner = running.pop()
        run(runner)
        queue.end(runner.id)
        ended.append(runner.id)
    return ended


def search_here(task, run=on_the_cpu):
    """The stage `search`, with no Ray and a single worker."""
    store = Store(store_root())
    plan = Planner(task, store)
    drain(plan, run=run)
    if refit := plan.add_refit():
        run(refit)
    plan.finish()
    store.save_sweep(plan.sweep)
    copy_out(plan.sweep, store, Results(task.results))
