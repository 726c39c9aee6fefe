"""Runs one trial on several workers, with Ray Train."""

import uuid
from pathlib import Path
from typing import Any

from ray import train
from ray.train.backend import Backend
from ray.train.torch import TorchConfig, TorchTrainer, get_device
from ray.train.v2._internal.exceptions import WorkerGroupStartupTimeoutError
from ray.train.v2.api.config import FailureConfig, RunConfig
from torch import distributed

from disco.errors import InputError, PreemptedError
from disco_pipelines.cluster.capacity import Capacity, demand
from disco_pipelines.cluster.faults import Faults, catch_sigterm, preempted
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.search.runner import Runner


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


def run_alone(runner: Runner, key: str, scratch: Path, faults: Faults) -> None:
    """Trains a trial outside Tune, with retries. `key` names the number of workers."""
    while not runner.is_done():
        try:
            run_in_group(runner, key, scratch)
        except Exception as error:
            faults.excuse(runner, error)


def run_in_group(runner: Runner, key: str, scratch: Path) -> None:
    """Makes one attempt. Ray Train's own retries would wait for ever for a lost node."""
    capacity = Capacity(runner.resources, key)
    while True:
        capacity.wait()
        try:
            _trainer(runner, getattr(runner.resources, key), scratch).fit()
        except train.WorkerGroupError as error:
            raise _first_cause(error) from None
        except train.ControllerError as error:
            if isinstance(error.controller_failure, WorkerGroupStartupTimeoutError):
                continue  # Another trial took the free workers first.
            raise
        return


def _trainer(runner: Runner, workers: int, scratch: Path) -> TorchTrainer:
    name, private = f"{runner.id}-{uuid.uuid4().hex[:8]}", not cluster_address()
    gpus = runner.resources.gpus_per_worker
    backend = "cpu:gloo,cuda:nccl" if gpus == 1 else "gloo"  # NCCL's workers cannot share a GPU.

    def work() -> None:
        if private:
            rank, meeting = train.get_context().get_world_rank(), scratch / f"{name}.meeting"
            distributed.init_process_group(backend, meeting.as_uri(), rank=rank, world_size=workers)
        runner.run(get_device(), preempted())
        if private:
            distributed.destroy_process_group()

    return TorchTrainer(
        work,
        torch_config=_InAFile() if private else _OverTheNetwork(backend),
        scaling_config=train.ScalingConfig(
            num_workers=workers, use_gpu=gpus > 0, resources_per_worker=demand(runner.resources)
        ),
        run_config=RunConfig(  # type: ignore[arg-type]
            name=name,
            storage_path=str(scratch),
            failure_config=FailureConfig(controller_failure_limit=0, max_preemption_failures=0),
        ),
    )


def _first_cause(error: train.WorkerGroupError) -> Exception:
    """Picks the original error, since one worker's failure breaks the others' connections."""
    causes = list(error.worker_failures.values())
    plain = (InputError, PreemptedError, OSError)
    return next((cause for cause in causes if isinstance(cause, plain)), RuntimeError(str(error)))
