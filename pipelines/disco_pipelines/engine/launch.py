"""The two ways to run jobs: many under Ray Tune, or one on several workers under Ray Train."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from disco_pipelines.engine.cluster import count_slots, demand

# isort: split
import torch
from ray import train, tune
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.tune.progress_reporter import TrialProgressCallback
from ray.tune.search import Searcher
from torch import distributed

from disco.errors import InputError
from disco_pipelines.engine.job import Job
from disco_pipelines.engine.params import Resources
from disco_pipelines.engine.queue import Queue


class _Feed(Searcher):
    """Gives Tune the queue's jobs. It has no state to save: the trial store has it all."""

    def __init__(self, queue: Queue, on_end: Callable[[Job], None]) -> None:
        super().__init__()
        self._queue, self._on_end = queue, on_end
        self._given: dict[str, Job] = {}

    def suggest(self, trial_id: str) -> Any:
        if job := self._queue.take():
            self._given[trial_id] = job
            return {"job": job}
        return Searcher.FINISHED if self._queue.finished else None

    def on_trial_complete(self, trial_id: str, result: Any = None, error: bool = False) -> None:
        if not error:
            job = self._given.pop(trial_id)
            self._queue.end(job.id)
            self._on_end(job)

    def save(self, checkpoint_path: str) -> None:
        pass

    def __getstate__(self) -> dict[str, Any]:
        return {}


class _Silence(TrialProgressCallback):
    """Takes the place of Tune's own, which prints even at verbose=0."""

    def on_trial_complete(self, *_: Any, **__: Any) -> None:
        pass


def run_queue(
    queue: Queue, resources: Resources, scratch: Path, on_end: Callable[[Job], None]
) -> None:
    """Always with a fresh Tuner: one that is restored repeats finished trials and ignores edits."""
    # With a searcher, Tune would otherwise start its workers one after the other.
    os.environ["TUNE_MAX_PENDING_TRIALS_PG"] = str(count_slots(resources))
    results = tune.Tuner(
        tune.with_resources(_tune_trial, demand(resources)),
        tune_config=tune.TuneConfig(
            search_alg=_Feed(queue, on_end), num_samples=-1, reuse_actors=True
        ),
        run_config=tune.RunConfig(
            name="search",
            storage_path=str(scratch),
            failure_config=tune.FailureConfig(fail_fast=True),
            callbacks=[_Silence()],
            verbose=0,
        ),
    ).fit()
    for error in results.errors:
        raise _own_cause(error)
    if not queue.finished:  # On SIGUSR1, as a scheduler may send, Tune returns as if it were done.
        raise InputError("The search was interrupted. Run it again, and it will go on.")


class _MeetingInAFile(TorchConfig):
    """Leaves the process group to the workers.

    Ray's would meet in torch's TCP store, which listens on all interfaces and asks a name server.
    """

    class backend_cls(Backend):
        share_cuda_visible_devices = True


def run_shared(job: Job, scratch: Path) -> None:
    gpus = job.resources.gpus_per_worker

    def work() -> None:
        context = train.get_context()
        distributed.init_process_group(
            "nccl" if gpus == 1 else "gloo",  # NCCL refuses workers that share a GPU.
            (scratch / f"{job.id}.meeting").as_uri(),
            rank=context.get_world_rank(),
            world_size=context.get_world_size(),
        )
        job.run(get_device())
        distributed.destroy_process_group()

    trainer = TorchTrainer(
        work,
        torch_config=_MeetingInAFile(),
        scaling_config=train.ScalingConfig(
            num_workers=job.resources.refit_workers,
            use_gpu=gpus > 0,
            resources_per_worker=demand(job.resources),
        ),
        run_config=train.RunConfig(name=job.id, storage_path=str(scratch)),
    )
    try:
        trainer.fit()
    except train.WorkerGroupError as error:
        raise _own_cause(next(iter(error.worker_failures.values()))) from None


def _tune_trial(config: dict[str, Job]) -> None:
    job = config["job"]
    job.run(torch.device("cuda" if job.resources.gpus_per_worker else "cpu"))


def _own_cause(error: Exception) -> Exception:
    """A user's mistake as itself, without the worker's traceback that Ray wraps around it."""
    cause = getattr(error, "cause", None)
    return cause if isinstance(cause, InputError) else error
