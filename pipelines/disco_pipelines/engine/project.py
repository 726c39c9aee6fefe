"""A folder with a `params.yaml`, and where things lie in it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.engine.params import Resources, read_params, selected_profile
from disco_pipelines.engine.storage import Place, locate

PARAMS = Path("params.yaml")


def home() -> Path:
    """The project's lasting folder, also while `dvc exp run --temp` works in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def state_folder() -> Path:
    """What outlives DVC's outputs."""
    return home() / ".disco"


def cache_folder() -> Path:
    """Downloads, and the known hashes of raw files."""
    return home() / Path(os.environ.get("DISCO_CACHE") or state_folder()).expanduser()


def store_root(address: str | None = None) -> Place:
    """Trials and sweeps. On a cluster, also prepared data and the results of jobs."""
    return locate(address or os.environ.get("DISCO_STORE") or str(state_folder()), home())


def results_folder(profile: str) -> Path:
    return Path("results", profile)


@dataclass(frozen=True)
class Folders:
    """Where an experiment's files lie under a profile."""

    name: str
    profile: str

    @property
    def data(self) -> Path:
        return Path("data", self.profile, self.name).resolve()

    @property
    def results(self) -> Path:
        return results_folder(self.profile) / self.name


@dataclass(frozen=True)
class Task(Folders):
    """One experiment under the selected profile."""

    definition: str
    experiment: Experiment
    settings: Any
    resources: Resources


def find_folders(name: str) -> Folders:
    """For work that can do without the seconds that it takes to import an experiment."""
    return Folders(name, selected_profile(PARAMS, name))


def load_tasks(profile: str | None = None, only: str | None = None) -> dict[str, Task]:
    params = read_params(PARAMS, profile, only)
    return {
        name: Task(
            name,
            params.profile,
            where,
            params.experiments[name],
            params.settings[name],
            params.resources,
        )
        for name, where in params.definitions.items()
    }


def load_task(name: str, profile: str | None = None) -> Task:
    return load_tasks(profile, name)[name]
