"""Connects to the cluster at `RAY_ADDRESS`, or starts a private one that stays on loopback."""

import importlib
import logging
import os
import secrets
import site
import sys
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import ray
from ray.exceptions import AuthenticationError

from disco.errors import InputError
from disco_pipelines.definition.imports import reach
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.search.placement import local_nodes

_QUIET: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}


@contextmanager
def connected(packages: Iterable[str] = ()) -> Iterator[Path]:
    """Use Ray for the length of the block. Yields a scratch folder for Tune's and Train's files.

    Args:
        packages: What a cluster's nodes must take from this machine, whatever they have installed.
    """
    with tempfile.TemporaryDirectory(prefix="disco-", ignore_cleanup_errors=True) as scratch:
        address = cluster_address()
        with _with_variables({} if address else _private(scratch)):
            try:
                if address:
                    code = [_source_of(name) for name in sorted(packages)]
                    variables = {"RAY_ADDRESS": address}
                    join(address, runtime_env={"py_modules": code, "env_vars": variables})
                else:
                    (node,) = local_nodes()
                    counts: Any = {"num_cpus": int(node["CPU"]), "num_gpus": int(node["GPU"])}
                    ray.init(address="local", include_dashboard=False, **counts, **_QUIET)
                yield Path(scratch)
            finally:
                ray.shutdown()


def packages_of(task: Task) -> list[str]:
    """The packages that a cluster's nodes need: this project's, and the user's own."""
    modules = reach(connected, *task.code_roots()).modules
    return sorted({name.partition(".")[0] for name in modules})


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


def _source_of(package: str) -> str:
    module = importlib.import_module(package)
    return str(next(iter(getattr(module, "__path__", [module.__file__]))))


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
