import math

import torch

from disco_pipelines.engine.queue import Queue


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
