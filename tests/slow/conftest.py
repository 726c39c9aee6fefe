"""Whole runs, as a new user makes them. Only installing has a network."""

import os
import shutil
import venv
from pathlib import Path

import pytest
import torch

from support.project import BEING_WRITTEN, REFIT_BY_TWO, Project, require

TRACE = ["-f", "--seccomp-bpf", "-qq", "-yy", "-e", "trace=connect,sendto,sendmmsg,listen"]


def start_with_torch(folder):
    """A new environment, with links to this one's torch and CUDA. Unpacking those takes minutes."""
    venv.create(folder, symlinks=True, with_pip=True)
    (packages,) = folder.glob("lib/*/site-packages")
    own = Path(torch.__file__).parents[1]
    if own.stat().st_dev == packages.stat().st_dev:  # A link cannot cross disks.
        large = ("torch", "torch-*", "torchgen", "functorch", "triton*", "nvidia*")
        for path in (path for pattern in large for path in own.glob(pattern)):
            shutil.copytree(path, packages / path.name, copy_function=os.link, ignore=BEING_WRITTEN)


@pytest.fixture(scope="session")
def clone(tmp_path_factory):
    """The one run that tests share: a fresh clone's, in its own environment, and traced."""
    folder = tmp_path_factory.mktemp("fresh")
    origin = Project(folder / "origin").create()
    origin.run("git", "clone", ".", folder / "clone")
    start_with_torch(folder / "clone/.venv")
    Project(folder / "clone").run(require("make"), ".venv/.runtime", env=os.environ)

    clone = Project(folder / "clone", isolated=True)
    clone.home, clone.trace = folder / "home", folder / "trace"
    clone.home.mkdir()
    clone.plain = {"PATH": os.environ["PATH"], "HOME": str(clone.home), "LANG": "C.UTF-8"}
    strace = [require("strace"), *TRACE, "-e", "signal=none", "-s", "0", "-o", clone.trace]
    clone.set(REFIT_BY_TWO)
    clone.run("git", "commit", "--all", "-m", "Refit one model under Ray Train")
    clone.output = clone.run(*strace, "make", "reproduce", "PROFILE=smoke", env=clone.plain)
    clone.log = clone.last_log()
    return clone


@pytest.fixture
def finished(clone, tmp_path):
    """A copy of the clone, with its results, that a test may change."""
    return clone.copy_to(tmp_path / "project")


@pytest.fixture
def new(tmp_path):
    return Project(tmp_path / "project", isolated=True).create({"profile": "smoke"})
