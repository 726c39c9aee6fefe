"""The folder `results/<profile>/<experiment>`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from disco_pipelines.engine.records import Sweep, Trial
from disco_pipelines.engine.schema import Document
from disco_pipelines.evidence.examples import Examples


class Summary(Document):
    """The hashes of an experiment's tables and figures, by their paths in the profile's folder."""

    files: dict[str, str]


def mark_if_empty(folder: Path) -> None:
    """DVC warns of an empty output at every run."""
    if not any(folder.iterdir()):
        (folder / ".empty").write_text("params.yaml calls for nothing here.\n", encoding="utf-8")


@dataclass(frozen=True)
class Results:
    folder: Path

    @property
    def sweep_path(self) -> Path:
        return self.folder / "search" / "sweep.json"

    @property
    def examples_folder(self) -> Path:
        return self.folder / "examples"

    @property
    def summary_path(self) -> Path:
        return self.folder / "summary" / "files.json"

    def trial_path(self, trial_id: str) -> Path:
        return self.folder / "search" / "trials" / f"{trial_id}.json"

    def weights_path(self, trial_id: str) -> Path:
        return self.trial_path(trial_id).with_suffix(".pt")

    def examples_path(self, name: str, trial_id: str | None = None) -> Path:
        stem = f"{name}/{trial_id}" if trial_id else name
        return self.examples_folder / f"{stem}.parquet"

    @cached_property
    def sweep(self) -> Sweep:
        return Sweep.read(self.sweep_path)

    def trial(self, trial_id: str) -> Trial:
        return Trial.read(self.trial_path(trial_id))

    def examples(self, name: str, trial_id: str | None = None) -> Examples:
        return Examples.read(self.examples_path(name, trial_id))
