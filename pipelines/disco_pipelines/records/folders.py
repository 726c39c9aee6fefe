"""Where a project keeps its data, trials and results."""

import os
from dataclasses import dataclass
from pathlib import Path

from disco_pipelines.records.storage import Place, locate

PARAMS = Path("params.yaml")
DATA_READS = ".reads.json"
"""Among the prepared data, what `prepare` has read besides its sources, if anything."""


def home() -> Path:
    """The project's lasting folder, also while `dvc exp run --temp` works in a copy of it."""
    return Path(os.environ.get("DVC_ROOT", ".")).resolve()


def state_folder() -> Path:
    """The folder `.disco`, which DVC never deletes."""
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
