"""Runs the real queue on a clock of its own, to tell how long a run takes on given machines."""

import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from threading import Event
from typing import ClassVar

import torch

from disco.errors import InputError
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.store import Store, scores_key
from disco_pipelines.records.trials import REFIT, Dataset, Machine, Scores, Trial
from disco_pipelines.search.jobs import Job, Kind, Stream
from disco_pipelines.search.placement import Nodes, total
from disco_pipelines.search.planner import Planner
from disco_pipelines.search.queue import Queue
from disco_pipelines.search.runner import Runner
from disco_pipelines.search.scheduler import Scheduler


@dataclass(frozen=True)
class Cost:
    """The seconds that one worker takes for a row's trial: for an epoch, and for the test."""

    epoch: float
    refit_epoch: float
    test: float


@dataclass(frozen=True)
class Replayed:
    """The seconds until each experiment's last job ends, and how busy the machines are."""

    ends: dict[str, float]
    busy: dict[str, float]

    @property
    def seconds(self) -> float:
        return max(self.ends.values(), default=0)


@dataclass
class _Test:
    kind: ClassVar[Kind] = "scoring"
    name: ClassVar[str] = "test"

    id: str
    seconds: float
    done: bool = False

    def is_done(self) -> bool:
        return self.done

    def run(self, device: torch.device, preempted: Event | None = None) -> None:
        self.done = True


def replay(
    tasks: Sequence[Task],
    costs: Mapping[str, Mapping[str, Cost]],
    nodes: Nodes,
    speed_up: float = 1,
) -> Replayed:
    """All trials score alike, so none stops early, and each row's first wins.

    Args:
        costs: By experiment and row.
        speed_up: How many times as fast as it was measured the work on a GPU goes.
    """
    with tempfile.TemporaryDirectory(prefix="disco-") as scratch:
        store, queue = Store(Path(scratch)), Queue(lambda _: None)
        for task in tasks:
            unseen = Dataset(kind="synthetic", description="")
            planner = Planner(task, store, unseen, {"train": task.name})
            queue.add(task, [*planner.streams(), _conclusion(planner, costs[task.name])])
        scheduler, gpus = Scheduler(tasks, nodes), total("GPU", nodes)
        left: dict[Job, float] = {}
        now, ends, used = 0.0, {}, {"CPU": 0.0, "GPU": 0.0}
        while not queue.finished:
            while job := scheduler.choose(queue.ready(), queue.running.values(), nodes):
                queue.start(job)
                left[job] = _seconds(job, costs[job.task.name])
            workers = {job: job.workers for job in left if job.workers}
            on_gpus = sum(each.count for each in workers.values() if each.gpus)
            gpu_rate = speed_up * min(1, gpus / max(1, on_gpus))  # Those on one GPU share its time.
            rates = {job: w.count * (gpu_rate if w.gpus else 1) for job, w in workers.items()}
            first = min(left, key=lambda job: left[job] / rates[job])
            now += (step := left[first] / rates[first])
            used["GPU"] += step * min(gpus, on_gpus)
            used["CPU"] += step * sum(each.count * each.cpus for each in workers.values())
            left = {job: work - step * rates[job] for job, work in left.items() if job is not first}
            _pretend_to_run(first)
            queue.end(first)
            ends[first.task.name] = now
    for name, reason in queue.failures.items():
        raise InputError(f"{name}: {reason}")
    present = {kind: amount for kind in used if (amount := total(kind, nodes))}
    return Replayed(ends, {kind: used[kind] / ((now or 1) * n) for kind, n in present.items()})


def _conclusion(planner: Planner, costs: Mapping[str, Cost]) -> Stream:
    yield from planner.conclusion()
    sweep = planner.sweep
    tests = {row.name: costs[row.name].test for row in sweep.rows if row.name != REFIT}
    tests[REFIT] = tests.get(str(sweep.refit_of), 0)
    figures = sum(tests[row.name] for row in sweep.rows)  # About one more pass of each row.
    seeds = [tests[row.name] for row in sweep.rows for _ in row.seeds]
    yield [_Test(f"{sweep.id}/{n}", seconds) for n, seconds in enumerate([figures, *seeds])]


def _seconds(job: Job, costs: Mapping[str, Cost]) -> float:
    if isinstance(work := job.work, _Test):
        return work.seconds
    assert isinstance(work, Runner)
    if work.is_trained():  # Another row has added a way of scoring it.
        return 0
    cost = costs[work.row]
    return work.epochs * (cost.refit_epoch if work.kind == "refit" else cost.epoch)


def _pretend_to_run(job: Job) -> None:
    if not isinstance(runner := job.work, Runner):
        runner.run(torch.device("cpu"))
        return
    scores: dict[str, float | None] = {runner.criterion: 1.0}
    trial = Trial(
        id=runner.id,
        identity=runner.identity,
        status="finished",
        epochs=[{"validation": scores}] * (runner.epochs if runner.identity.curve else 1),
        revision=runner.revision,
        machine=Machine(device="", processor="", system="", libraries={}),
        hosts=[],
        workers=1,
        threads=1,
        started=0,
    )
    trial = runner.store.save_end(trial, b"")
    for scoring in runner.scorings:
        key = scores_key(scoring, runner.scoring_code)
        runner.store.save_scores(trial, key, Scores(means=scores))
