"""The JSON documents that describe data, trials and sweeps. `docs/formats.md` explains them.

A trial trains one model with one setting and seed. A row is a set of trials that compete on
validation for one line of a table. A sweep is all rows of one experiment under one profile.
"""

from collections.abc import Iterable
from typing import Any, Literal

from pydantic import BaseModel, Field

from disco_pipelines.records.documents import Document, digest

ID_LENGTH = 16

DataKind = Literal["original", "substitute", "own", "synthetic"]
"""Whether data are the paper's, real ones that stand in for those, the user's, or generated."""

REFIT = "refit"
"""The name of the row that holds the refitted trial."""

PRETRAINED = "pretrained.pt"
"""Weights beside the prepared splits. A trial that starts from no other starts from these."""


class Dataset(Document):
    """Describes the prepared data. An experiment's `prepare` returns one.

    Attributes:
        kind: `own` for your real data, or `synthetic` for generated ones. To reproduce a paper,
            `original` for its data, or `substitute` for real data that stand in for them.
        conditions: Choices that change what the results mean. Every table names them.
        sources: The content hash of each raw source.
        altered: The raw files that differ from their pinned checksums. The pipeline sets this.
        unpacked: The sources that were read without the archive whose checksum is pinned. Likewise.
        video: Whether the test examples stand in time order, as frames or days do. The error bars
            then allow for neighbours that are alike.
    """

    format: int = 2
    kind: DataKind
    description: str
    conditions: dict[str, str] = {}
    sources: dict[str, str] = {}
    altered: list[str] = []
    unpacked: list[str] = []
    video: bool = False

    def __str__(self) -> str:
        return f"{self.kind} data: {self.description}"


class Revision(BaseModel):
    """The project's commit, and whether the files differed from it. Unknown outside Git."""

    commit: str | None = None
    dirty: bool | None = None

    def __str__(self) -> str:
        if not self.commit:
            return "unknown"
        return f"{self.commit}-dirty" if self.dirty else self.commit


class Machine(BaseModel):
    """Where a job ran. `device` is `cpu` or a GPU's name, and `libraries` has their versions."""

    device: str
    processor: str
    system: str
    libraries: dict[str, str]

    @property
    def hardware(self) -> str:
        return self.processor if self.device == "cpu" else self.device


class Start(BaseModel):
    """The trial whose weights another starts from, and their SHA-256."""

    trial: str
    weights: str


States = dict[str, str | None]
"""The hash or version of each thing, by a key such as `file net.json`. None if it was missing."""


class Reads(BaseModel):
    """The files and libraries that a job read besides its data and code, and the id of its run."""

    states: States = {}
    run: str = ""


class Identity(BaseModel):
    """Everything that is hashed into a trial's id.

    To leave stored ids as they are, a new field must be left out at its default, as `variant` is.

    Attributes:
        curve: For a trial whose validation curve decides early stops, a hash of how it is scored.
        variant: Tells it from a trial that is the same but for the files or libraries that it read.
    """

    settings: dict[str, Any]
    start: Start | None = None
    curve: str | None = None
    trained_on: list[str]
    data: dict[str, str]
    code: str
    torch: str
    variant: str | None = Field(None, exclude_if=lambda variant: variant is None)

    @property
    def id(self) -> str:
        return digest(self)[:ID_LENGTH]


class Trial(Document):
    """The record of a trial, which may still be running.

    Attributes:
        status: A trial that an adaptive search `stopped` early has no weights.
        crashed: Whether it failed by raising, or by losing its workers. The store keeps no such
            record, so that the next run tries again.
        epochs: For each epoch its number, mean training loss and validation metrics, and the
            seconds that all steps so far took.
        steps: Its optimiser's steps, once it has finished. 0 if they were not recorded.
        seconds: The time since the trial last started or resumed.
        weights: The SHA-256 of the finished model's file.
        hosts: Where each worker ran, since the trial last started.
        peak_bytes: The most memory that a worker's process held on its `host`, and any `device`.
    """

    format: int = 2
    id: str
    identity: Identity
    status: Literal["running", "finished", "failed", "stopped"] = "running"
    error: str | None = None
    crashed: bool = False
    epochs: list[dict[str, Any]] = []
    steps: int = 0
    weights: str | None = None
    revision: Revision
    machine: Machine
    hosts: list[str]
    workers: int
    threads: int
    started: float
    seconds: float = 0.0
    peak_bytes: dict[str, int] = {}
    reads: Reads = Reads()

    @property
    def training_seconds(self) -> float:
        """The time that training took, including the steps before any restart."""
        return max([self.seconds, *(epoch["seconds"] for epoch in self.epochs[-1:])])


class Scores(Document):
    """A model's mean metrics on validation. One that is not finite is None."""

    format: int = 2
    means: dict[str, float | None]
    reads: Reads = Reads()


def not_finite(criterion: str) -> str:
    return f"{criterion} is not finite on validation"


class Configuration(BaseModel):
    """What an adaptive search tried, with a trial for each seed.

    Attributes:
        loss: The mean of the criterion over the seeds, or its value at the epoch `stopped_at`.
            It is None if a seed failed.
    """

    values: dict[str, Any]
    trials: list[str]
    stopped_at: int | None = None
    loss: float | None = None


class RowPlan(BaseModel):
    """What a row was to train. The audit checks that the row has these trials.

    Attributes:
        settings: The settings of its first candidate.
        candidates: For each candidate, its values of the dotted keys that vary.
        configurations: How many an adaptive search was to try, each with all of `seeds`.
        space: That search's range or choices for each setting.
    """

    settings: dict[str, Any]
    candidates: list[dict[str, Any]]
    starts_from: list[str] = []
    refit: bool = False
    configurations: int = 0
    seeds: list[int] = []
    space: dict[str, Any] = {}


class SweepRow(BaseModel):
    """A row's trials and, once they have all ended, the choice among them.

    Attributes:
        kind: The `kind` of the experiment's `Row`.
        plan: None if it has none on record, as the refit does not.
        varied: The dotted keys, other than the seed, in which its trials differ.
        validation: The mean metrics of each trial that did not fail.
        selected: The trial that is best on validation.
        seeds: The trials of the selected setting, one a seed. Only these are scored on the test.
        averaged: Whether tables show the mean over those seeds, or else the selected one alone.
        importance: In an adaptive search, each setting's share in the criterion's variance.
        screening: The brief trials that chose its setting. `trials` then has that setting's seeds.
        control: The convergence test, which trains the selected trial for another length.
    """

    name: str
    kind: str = ""
    plan: RowPlan | None = None
    scoring: dict[str, Any]
    criterion: str
    varied: list[str] = []
    trials: list[str] = []
    configurations: list[Configuration] = []
    validation: dict[str, dict[str, float | None]] = {}
    selected: str | None = None
    seeds: list[str] = []
    averaged: bool = False
    importance: dict[str, float] = {}
    screening: "SweepRow | None" = None
    control: "SweepRow | None" = None

    @property
    def parts(self) -> list["SweepRow"]:
        """Its screening, itself and its convergence test, of those that it has."""
        return [part for part in (self.screening, self, self.control) if part]

    @property
    def loss(self) -> float | None:
        """The selected trial's criterion on validation."""
        return self.validation.get(str(self.selected), {}).get(self.criterion)

    def error_of(self, trial: Trial) -> str | None:
        """Returns why one of its trials failed in training or on validation, if it did."""
        losses = [c.loss for c in self.configurations if c.stopped_at and trial.id in c.trials]
        losses.append(self.validation.get(trial.id, {}).get(self.criterion, 0))
        return trial.error or (not_finite(self.criterion) if None in losses else None)

    @property
    def settings(self) -> dict[str, Any]:
        """The settings of its first candidate, from which a table can label the row."""
        return self.plan.settings if self.plan else {}


class Sweep(Document):
    """The record of all rows of one experiment under one profile, and of what they came from.

    Attributes:
        definition: The import path of the experiment.
        names: What each trial is called, on the console and in MLflow.
        refit_of: The row whose selected setting the row `refit` trained again.
        code: For each hash of training code, the hash of every function and class within it.
        kept: The trials of other code or another torch that `resources.keep_trials` reused,
            each with the id of the trial that it replaces.
        added: For a kept trial, the defaults of the settings that were added since, by dotted key.
        scoring_code: The hash of the code that scored on validation.
        reads: All that its trials have read. For a kept trial, the state at that time.
        scoring_reads: All that their scoring on validation has read.
        overrides: The values of `--set`, by their dotted keys.
        written: The settings as `params.yaml` and `--set` spelled them, if that is on record.
    """

    format: int = 2
    id: str
    experiment: str
    definition: str
    profile: str
    settings: dict[str, Any]
    dataset: Dataset
    data: dict[str, str]
    revision: Revision
    rows: list[SweepRow]
    names: dict[str, str] = {}
    refit_of: str | None = None
    code: dict[str, dict[str, str]] = {}
    kept: dict[str, str] = {}
    added: dict[str, dict[str, Any]] = {}
    scoring_code: str = ""
    reads: States = {}
    scoring_reads: States = {}
    overrides: dict[str, Any] = {}
    written: dict[str, Any] | None = None
    finished: bool = False

    @property
    def all_reads(self) -> States:
        return self.reads | self.scoring_reads

    def parts(self) -> list[SweepRow]:
        """Returns its rows, with their screenings and convergence tests."""
        return [part for row in self.rows for part in row.parts]

    def error_of(self, trial: Trial) -> str | None:
        """Returns why a trial failed, if it did in any row."""
        errors = (row.error_of(trial) for row in self.parts() if trial.id in row.trials)
        return next(filter(None, errors), None)

    def settings_of(self, trial: Trial) -> dict[str, Any]:
        """Returns a trial's settings, with any dotted keys that were added since it was trained."""
        return self.added.get(trial.id, {}) | trial.identity.settings

    def of_kind(self, *kinds: str) -> list[SweepRow]:
        """Returns the rows that have one of these kinds, in their order."""
        return [row for row in self.rows if row.kind in kinds]

    def best_of(self, names: Iterable[str]) -> SweepRow | None:
        """Returns the named row whose selected trial is best on validation; the first of a tie."""
        rows = [row for row in map(self.row, names) if row and row.selected]
        return min(rows, key=lambda row: row.loss or 0, default=None)

    def row(self, name: str) -> SweepRow | None:
        """Returns the row with this name, if there is one."""
        return next((row for row in self.rows if row.name == name), None)
