"""A private Ray cluster on this machine, which connects to nothing beyond it."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import disco_pipelines.engine.quiet  # noqa: F401

# isort: split
import ray

from disco.errors import InputError
from disco_pipelines.engine.params import Resources


@contextmanager
def local_cluster() -> Iterator[Path]:
    """Run Ray for the length of the block. Yields a scratch folder for Tune's and Train's files."""
    with tempfile.TemporaryDirectory(prefix="disco-", ignore_cleanup_errors=True) as scratch:
        # Ray asks three clouds' metadata services where it is, unless its HOME has this file.
        Path(scratch, "ray_bootstrap_config.yaml").write_text("{}")
        private = {
            "HOME": scratch,
            "RAY_AUTH_TOKEN": secrets.token_hex(32),
            "PYTHONUSERBASE": site.getuserbase(),
            "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
            "NCCL_SOCKET_IFNAME": "lo",
            # Otherwise glibc hands memory back after each step, and steps take half as long again.
            "MALLOC_MMAP_THRESHOLD_": str(2**30),
            "MALLOC_TRIM_THRESHOLD_": str(2**30),
        }
        with mock.patch.dict(os.environ, private):
            ray.init(
                address="local",
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
            )
            try:
                yield Path(scratch)
            finally:
                ray.shutdown()


def demand(resources: Resources) -> dict[str, float]:
    """One worker's needs, in Ray's terms."""
    needs = {"CPU": resources.cpus_per_worker, "GPU": resources.gpus_per_worker}
    return {kind: amount for kind, amount in needs.items() if amount}


def count_slots(resources: Resources) -> int:
    """How many workers fit at once."""
    return min(_fitting(kind, amount) for kind, amount in demand(resources).items())


def check_capacity(resources: Resources, workers: int) -> None:
    """Ray would wait for ever for what the cluster does not have."""
    for kind, amount in demand(resources).items():
        present = ray.cluster_resources().get(kind, 0)
        if workers > (fitting := _fitting(kind, amount)):
            keys = f"resources.{kind.lower()}s_per_worker"
            keys += " or resources.refit_workers" if amount <= present else ""
            raise InputError(
                f"{workers} worker(s) need {amount:g} {kind} each, but the cluster has {present:g} "
                f"{kind}s, on which {fitting} fit. Lower {keys} in params.yaml."
            )


def _fitting(kind: str, amount: float) -> int:
    present = ray.cluster_resources().get(kind, 0)
    # A worker's fraction cannot be spread over two GPUs.
    return int(present * int(1 / amount) if kind == "GPU" else present / amount)
