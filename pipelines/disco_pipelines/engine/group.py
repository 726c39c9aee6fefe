"""One job on a group of workers, under Ray Train."""

import uuid
from pathlib import Path
from typing import Any

from disco_pipelines.engine.quiet import cluster_address

# isort: split
from ray import train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import FailureConfig, RunConfig
from torch import distributed

from disco.errors import InputError, PreemptedError
from disco_pipelines.engine.capacity import Capacity, demand
from disco_pipelines.engine.faults import Faults, catch_sigterm, preempted
from disco_pipelines.engine.job import Job


class _OverTheNetwork(TorchConfig):
    class backend_cls(TorchConfig().backend_cls):  # type: ignore[misc]
        def on_training_start(self, worker_group: Any, backend_config: Any) -> None:
            worker_group.execute(catch_sigterm)


class _InAFile(TorchConfig):
    """Leaves the process group to the workers.

    Ray's would meet in torch's TCP store, which listens on all interfaces and asks a name server.
    """

    class backend_cls(Backend):
        share_cuda_visible_devices = True

        def on_training_start(self, worker_group: Any, backend_config: Any) -> None:
            worker_group.execute(catch_sigterm)


def run_alone(job: Job, key: str, scratch: Path, faults: Faults) -> None:
    """Outside Tune, to its end. `key` names the number of workers in `resources`."""
    while not job.is_done():
        try:
            run_in_group(job, key, scratch)
        except Exception as error:
            faults.excuse(job, error)


def run_in_group(job: Job, key: str, scratch: Path) -> None:
    """One attempt. Train's own retries would never give up on a node that is not replaced."""
    capacity = Capacity(job.resources, key)
    while True:
        capacity.wait()
        try:
            _trainer(job, getattr(job.resources, key), scratch).fit()
        except train.WorkerGroupError as error:
            raise _first_cause(error) from None
        except train.ControllerError as error:
            if isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                continue  # Another trial took the free workers first.
            raise
        return


def _trainer(job: Job, workers: int, scratch: Path) -> TorchTrainer:
    name, private = f"{job.id}-{uuid.uuid4().hex[:8]}", not cluster_address()
    gpus = job.resources.gpus_per_worker
    backend = "cpu:gloo,cuda:nccl" if gpus == 1 else "gloo"  # NCCL's workers cannot share a GPU.

    def work() -> None:
        if private:
            rank, meeting = train.get_context().get_world_rank(), scratch / f"{name}.meeting"
            distributed.init_process_group(backend, meeting.as_uri(), rank=rank, world_size=workers)
        job.run(get_device(), preempted())
        if private:
            distributed.destroy_process_group()

    return TorchTrainer(
        work,
        torch_config=_InAFile() if private else _OverTheNetwork(backend),
        scaling_config=train.ScalingConfig(
            num_workers=workers, use_gpu=gpus > 0, resources_per_worker=demand(job.resources)
        ),
        run_config=RunConfig(  # type: ignore[arg-type]
            name=name,
            storage_path=str(scratch),
            failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
        ),
    )


def _first_cause(error: train.WorkerGroupError) -> Exception:
    """One worker's trouble breaks the others' connections, which is the lesser news."""
    causes = list(error.worker_failures.values())
    plain = (InputError, PreemptedError, OSError)
    return next((cause for cause in causes if isinstance(cause, plain)), RuntimeError(str(error)))
