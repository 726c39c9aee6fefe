"""The JSON documents that describe data, trials and sweeps. `docs/formats.md` explains them."""

from typing import Any, Literal

from pydantic import BaseModel

from disco_pipelines.engine.schema import DataKind, Document

REFIT = "refit"
"""The name of the row that holds the refitted trial."""


class Dataset(Document):
    """Where prepared splits come from.

    Attributes:
        conditions: Choices that change what the results mean. Every table names them.
        sources: The content hash of each raw source.
    """

    kind: DataKind
    description: str
    conditions: dict[str, str] = {}
    sources: dict[str, str] = {}


class Revision(BaseModel):
    """The project's commit, and whether the files differed from it. Unknown outside Git."""

    commit: str | None = None
    dirty: bool | None = None


class Identity(BaseModel):
    """Everything that is hashed into a trial's id."""

    settings: dict[str, Any]
    trained_on: list[str]
    data: dict[str, str]
    code: str
    torch: str


class Trial(Document):
    """A trial as far as it has come.

    Attributes:
        epochs: For each epoch its number, mean training loss and validation metrics.
        seconds: The time since the trial last started, be it from a checkpoint.
        weights: The SHA-256 of the finished model's file.
    """

    id: str
    identity: Identity
    status: Literal["running", "finished", "failed"] = "running"
    error: str | None = None
    epochs: list[dict[str, Any]] = []
    weights: str | None = None
    revision: Revision
    device: str
    workers: int
    threads: int
    started: float
    seconds: float = 0.0


class Scores(Document):
    """A model's mean metrics on validation. One that is not finite is None."""

    means: dict[str, float | None]


class SweepRow(BaseModel):
    """A row's trials and, once they have all ended, the choice among them.

    Attributes:
        validation: The mean metrics of each trial that did not fail.
        selected: The best of those.
        seeds: Those that differ from it in the seed at most. They alone meet the test split.
    """

    name: str
    scoring: dict[str, Any]
    trials: list[str]
    validation: dict[str, dict[str, float | None]] = {}
    selected: str | None = None
    seeds: list[str] = []


class Sweep(Document):
    """One search over an experiment's rows.

    Attributes:
        names: What each trial is called, on the console and in MLflow.
        refit_of: The row whose selected setting the row `refit` trained again.
    """

    id: str
    experiment: str
    profile: str
    settings: dict[str, Any]
    dataset: Dataset
    data: dict[str, str]
    criterion: str
    revision: Revision
    rows: list[SweepRow]
    names: dict[str, str] = {}
    refit_of: str | None = None
    finished: bool = False
