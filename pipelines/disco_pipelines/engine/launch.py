"""The two ways to run jobs: many under Ray Tune, or one on several workers under Ray Train."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from disco_pipelines.engine.cluster import demand

# isort: split
import ray
import torch
from ray import train, tune
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.tune.progress_reporter import TrialProgressCallback
from torch import distributed

from disco.errors import InputError
from disco_pipelines.engine.job import Job


def run_grid(jobs: Mapping[str, Job], scratch: Path, on_end: Callable[[str], None]) -> None:
    """Always with a fresh Tuner: one that is restored repeats finished trials and ignores edits.

    `on_end` runs in this process, but Tune pickles it all the same.
    """

    class Progress(TrialProgressCallback):  # Replaces Tune's own, which prints even at verbose=0.
        def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **_: Any) -> None:
            on_end(trial.config["trial"])

    stored = {trial_id: ray.put(job) for trial_id, job in jobs.items()}
    resources = next(iter(jobs.values())).resources
    results = tune.Tuner(
        tune.with_resources(tune.with_parameters(_tune_trial, jobs=stored), demand(resources)),
        param_space={"trial": tune.grid_search(list(jobs))},
        tune_config=tune.TuneConfig(reuse_actors=True),
        run_config=tune.RunConfig(
            name="grid",
            storage_path=str(scratch),
            failure_config=tune.FailureConfig(fail_fast=True),
            callbacks=[Progress()],
            verbose=0,
        ),
    ).fit()
    for error in results.errors:
        raise _own_cause(error)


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


def _tune_trial(config: dict[str, str], jobs: Mapping[str, Any]) -> None:
    job = ray.get(jobs[config["trial"]])
    job.run(torch.device("cuda" if job.resources.gpus_per_worker else "cpu"))


def _own_cause(error: Exception) -> Exception:
    """A user's mistake as itself, without the worker's traceback that Ray wraps around it."""
    cause = getattr(error, "cause", None)
    return cause if isinstance(cause, InputError) else error
