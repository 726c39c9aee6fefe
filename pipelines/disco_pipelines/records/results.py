"""The folder `results/<profile>/<experiment>`: its documents, and where each file lies."""

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PureWindowsPath
from typing import Annotated

from pydantic import AfterValidator, ConfigDict

from disco.errors import InputError
from disco_pipelines.records.documents import Document, hash_file
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.migrations import old_path
from disco_pipelines.records.tables import Table, file_name
from disco_pipelines.records.trials import Machine, Revision, States, Sweep, Trial

REPORT = "report.html"
METRICS, PLOTS = "dvc-metrics", "dvc-plots"
SHARED_FOLDERS = ("tables", METRICS, PLOTS)
"""The folders of a profile in which all experiments have files."""


def _within(name: str) -> str:
    path = PureWindowsPath(name)  # It knows the separators and roots of every system.
    if path.anchor or ".." in path.parts or not path.parts:
        raise ValueError(f"{name} lies outside the results")
    return name


Hashes = dict[Annotated[str, AfterValidator(_within)], str]
"""The SHA-256 of files, by their paths within the profile's folder."""


class Evaluation(Document):
    """The record of the scoring on the test split.

    Attributes:
        data: The hash of each split.
        hosts: The machines that scored. `machine` is one of them.
        files: The SHA-256 of each file of the search, each per-example file and each saved model.
    """

    data: dict[str, str]
    revision: Revision
    machine: Machine
    hosts: list[str] = []
    files: Hashes


@dataclass(frozen=True)
class Effect:
    """A number on which a claim turns, for the report to plot. All of a claim's share one axis.

    Attributes:
        name: What was measured, with its unit.
        interval: Its 95% interval, if it has one.
        above: The claim needs it to lie above this, if that is given.
        below: And below this.
    """

    name: str
    value: float
    interval: tuple[float, float] | None = None
    above: float | None = None
    below: float | None = None


@dataclass(frozen=True)
class Verdict:
    """What a run says of one claim.

    Attributes:
        unequal: A sentence for each pair of compared rows whose budgets differ.
        cause: Why it fails, if that is known. The `finding` ends with this too.
    """

    claim: str
    source: str
    statement: str
    rule: str
    verdict: str
    finding: str
    unequal: Sequence[str] = ()
    effects: Sequence[Effect] = ()
    cause: str = ""


@dataclass(frozen=True)
class Findings:
    """All that the audit and the report show of an experiment, so that they need none of its code.

    Attributes:
        tables: A cell has `sources` only if it is those files' plain mean, which the audit checks.
        published: The printed tables that stand beside each table, by its name.
        restricted: The stems of the files that an archive withholds.
    """

    tables: Sequence[Table]
    published: Mapping[str, Sequence[Table]]
    verdicts: Sequence[Verdict]
    departures: Sequence[str]
    restricted: Sequence[str]

    def table(self, name: str) -> Table | None:
        return next((table for table in self.tables if table.name == name), None)


class Summary(Document):
    """The record of the tables and figures. It has the `Evaluation`'s hash, so it covers all files.

    Attributes:
        inputs: A hash of all that they were made from, by which a run tells that they are current.
        code: The hash of the code that made the tables.
        files: The SHA-256 of each table and figure.
        evidence: The SHA-256 of the `Evaluation`, the `AllReads`, and DVC's metrics and plots.
        renderer: The hash of the code that wrote the tables as text.
        reporter: The hash of the code for the HTML report, at that time.
        original_format: Its version before any upgrade, for `evidence/migrations.py`.
    """

    model_config = ConfigDict(ser_json_inf_nan="strings")

    format: int = 2
    original_format: int = 2
    inputs: str
    code: str
    files: Hashes
    evidence: Hashes
    findings: Findings
    renderer: str
    reporter: str


class AllReads(Document):
    """The modules, libraries and files behind the tables, from preparing the data onwards.

    It is a file of its own, which an archive can withhold, since it may name each example's file.
    """

    reads: States


class Runs(Document):
    """The ids of the MLflow runs: the sweep's, and each trial's.

    Attributes:
        summary: The hash of the `Summary` that was logged.
        models: The URI of each row's MLflow model.
    """

    tracking_uri: str
    summary: str
    sweep: str
    trials: dict[str, str]
    models: dict[str, str] = {}


def files_in(folder: Path) -> list[Path]:
    """Lists a folder's files at any depth, except those that editors and desktops leave."""
    inside = (path for path in sorted(folder.rglob("*")) if path.is_file())
    return [
        path
        for path in inside
        if path.name.lower() not in ("thumbs.db", "desktop.ini")
        and not any(part.startswith(".") for part in path.relative_to(folder).parts)
    ]


def refuse_odd_files(root: Path) -> None:
    """Refuses pipes and devices, which may never end, and links to folders outside `root`."""
    for folder, folders, files in os.walk(root):
        for path in (Path(folder, name) for name in files):
            if path.exists() and not path.is_file():
                raise InputError(f"{path} is a pipe or a device, where a file should be")
        for path in (Path(folder, name) for name in folders):
            if not path.resolve().is_relative_to(root.resolve()):
                raise InputError(f"{path} is a link to a folder outside {root}")


def _path_for(folder: Path, name: str, ending: str) -> Path:
    return old_path(folder, name + ending) or folder / (file_name(name) + ending)


class Results:
    """One experiment's results on disk. `Reporting`'s functions are given one of these."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.root = folder.parent  # The profile's folder.
        self.figures_folder = self.root / "figures" / folder.name
        self.runs_path = self.root / "runs" / f"{folder.name}.json"
        self.sweep_path = folder / "search" / "sweep.json"
        self.examples_folder = folder / "examples"
        self.evaluation_path = self.examples_folder / "evaluation.json"
        self.models_folder = folder / "models"
        self.summary_path = folder / "summary" / "files.json"
        self.reads_path = folder / "summary" / "reads.json"

    def trial_path(self, trial_id: str) -> Path:
        return self.folder / "search" / "trials" / f"{trial_id}.json"

    def weights_path(self, trial_id: str) -> Path:
        return self.trial_path(trial_id).with_suffix(".pt")

    def model_path(self, row: str) -> Path:
        return _path_for(self.models_folder, row, ".disco")

    def examples_path(self, name: str, trial_id: str | None = None) -> Path:
        ending = f"/{trial_id}.parquet" if trial_id else ".parquet"
        return _path_for(self.examples_folder, name, ending)

    @cached_property
    def sweep(self) -> Sweep:
        """The search: its settings, its data, and its rows with their selected trials."""
        return Sweep.read(self.sweep_path)

    @cached_property
    def evaluation(self) -> Evaluation:
        return Evaluation.read(self.evaluation_path)

    @cached_property
    def summary(self) -> Summary:
        return Summary.read(self.summary_path)

    @cached_property
    def reads(self) -> States:
        """The modules, libraries and files behind the tables, if they are on record here."""
        document = AllReads.find(self.reads_path)
        return document.reads if document else {}

    @cached_property
    def recorded_hashes(self) -> dict[str, str]:
        """The SHA-256 that the run recorded for each file, by its path in the profile's folder."""
        return self.evaluation.files | self.summary.evidence | self.summary.files

    def trial(self, trial_id: str) -> Trial:
        """Returns a trial's record, with its settings and its learning curves."""
        return Trial.read(self.trial_path(trial_id))

    def trials(self) -> list[Trial]:
        """Returns the records of all its trials."""
        return [self.trial(trial_id) for trial_id in self.sweep.names]

    def examples(self, name: str, trial_id: str | None = None) -> Examples:
        """Returns the test results of a row's trial, or without a trial the extra results."""
        return Examples.read(self.examples_path(name, trial_id))

    def shown(self, name: str) -> Examples | None:
        """Returns the test results of a row's selected trial, or the extra results, or None."""
        if row := self.sweep.row(name):
            return self.examples(name, row.selected) if row.selected else None
        return self.examples(name) if self.examples_path(name).exists() else None

    def shown_seeds(self, name: str) -> list[Examples]:
        """As `shown`, with the results of each seed that the row's cells are the mean of."""
        if (row := self.sweep.row(name)) and row.averaged:
            return [self.examples(name, trial_id) for trial_id in row.seeds]
        examples = self.shown(name)
        return [examples] if examples else []

    def name_of(self, path: Path) -> str:
        """Returns a file's path within the profile's folder, by which the records name it."""
        return path.relative_to(self.root).as_posix()

    def hash_files(self, paths: Iterable[Path]) -> dict[str, str]:
        return {self.name_of(path): hash_file(path) for path in sorted(paths) if path.is_file()}

    def own_files(self) -> list[str]:
        """Lists the experiment's files, except its tables, which lie in a shared folder."""
        folders = (self.folder, self.figures_folder)
        paths = (path for folder in folders for path in files_in(folder))
        return [self.name_of(path) for path in paths if path != self.summary_path]
