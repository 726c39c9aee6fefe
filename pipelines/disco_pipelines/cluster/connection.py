"""Connects to the cluster at `RAY_ADDRESS`, or starts a private one that stays on loopback."""

import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from disco.errors import InputError
from disco_pipelines.cluster.shipment import ship
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.search.placement import local_nodes

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
_OWN_UPLOAD = {"RAY_OVERRIDE_JOB_RUNTIME_ENV": "1"}
"""Within a submitted job, the run's folder takes the place of the job's."""


@contextmanager
def connected(tasks: Collection[Task] = ()) -> Iterator[Path]:
    """Use Ray for the length of the block. Yields a scratch folder for Tune's and Train's files.

    Args:
        tasks: Those whose code and files a cluster's nodes must take from this machine.
    """
    with tempfile.TemporaryDirectory(prefix="disco-", ignore_cleanup_errors=True) as scratch:
        address = cluster_address()
        with _with_variables(_OWN_UPLOAD if address else _private(scratch)):
            try:
                if address:
                    runtime_env = ship(tasks, Path(scratch)) if tasks else {}
                    runtime_env.setdefault("env_vars", {})["RAY_ADDRESS"] = address
                    join(address, runtime_env)
                else:
                    (node,) = local_nodes()
                    counts: Any = {"num_cpus": int(node["CPU"]), "num_gpus": int(node["GPU"])}
                    ray.init(address="local", include_dashboard=False, **counts, **_QUIET)
                yield Path(scratch)
            finally:
                ray.shutdown()


def join(address: str, runtime_env: dict[str, Any] | None = None) -> None:
    if "://" in address:
        raise InputError(
            "RAY_ADDRESS must be `auto` or the head's host:port, on one of the cluster's nodes. "
            "From elsewhere use `ray job submit`, and to train here unset it."
        )
    try:
        ray.init(address=address, runtime_env=runtime_env, **_QUIET)
    except AuthenticationError as error:
        raise InputError(
            f"The cluster at {address} refuses this machine's token. Set RAY_AUTH_TOKEN to its own."
        ) from error
    except ConnectionError as error:
        raise InputError(f"Cannot join the cluster at {address} (RAY_ADDRESS). {error}") from error


@contextmanager
def _with_variables(variables: dict[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in variables if name in os.environ}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in variables.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before)


def _private(home: str) -> dict[str, str]:
    # Ray asks three clouds' metadata services where it is, unless its HOME has this file.
    Path(home, "ray_bootstrap_config.yaml").write_text("{}")
    return {
        "HOME": home,
        "RAY_AUTH_TOKEN": secrets.token_hex(32),
        "PYTHONUSERBASE": site.getuserbase(),
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "NCCL_SOCKET_IFNAME": "lo",
        "RAY_worker_niceness": "0",  # By default its workers starve on a busy machine.
    }
