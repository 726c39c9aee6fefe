"""A folder with a `params.yaml`, and where things lie in it."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from disco.errors import InputError
from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.engine.params import Resources, read_params

PARAMS = Path("params.yaml")


def home() -> Path:
    """The project's lasting folder, also while `dvc exp run --temp` works in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def store_folder() -> Path:
    """What outlives DVC's outputs: trials, sweeps and downloads."""
    return home() / ".disco"


def results_folder(profile: str) -> Path:
    return Path("results", profile)


@dataclass(frozen=True)
class Task:
    """One experiment under the selected profile."""

    name: str
    profile: str
    experiment: Experiment
    settings: Any
    resources: Resources

    @property
    def data(self) -> Path:
        return Path("data", self.profile, self.name).resolve()

    @property
    def results(self) -> Path:
        return results_folder(self.profile) / self.name


def load_tasks(profile: str | None = None) -> dict[str, Task]:
    params = read_params(PARAMS, profile)
    return {
        name: Task(name, params.profile, experiment, params.settings[name], params.resources)
        for name, experiment in params.experiments.items()
    }


def load_task(name: str, profile: str | None = None) -> Task:
    tasks = load_tasks(profile)
    if name not in tasks:
        raise InputError(f"{PARAMS} has no experiment {name!r}, only {', '.join(tasks)}")
    return tasks[name]
