"""The block `tabular` of `params.yaml`: its trials, rows, scores, baseline and saved models."""

import operator
from collections.abc import Callable, Mapping
from copy import deepcopy
from dataclasses import asdict, fields
from itertools import zip_longest
from pathlib import Path
from typing import Annotated, Self

import torch
from pydantic import Field, PositiveFloat, PositiveInt, model_validator
from torch import Tensor, nn

from disco.errors import InputError
from disco.migrations import upgrade_table_weights
from disco.model_file import part_of
from disco.tabular.data.checks import match_names
from disco.tabular.estimators import model_for
from disco.tabular.evaluation import score_baseline, score_rows, with_roles
from disco.tabular.model.builder import Builder
from disco.tabular.model.kinds import TargetKind
from disco.tabular.model.sampler import TableSampler
from disco.tabular.model.training import MAX_HIDDEN_SIZE, Hyperparameters
from disco.tabular.table_model import TableModel
from disco.training.batches import Batch, as_batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History
from disco.training.noise import Noise
from disco.training.split_files import read_split
from disco_pipelines.api import (
    Axes,
    Axis,
    Dataset,
    Examples,
    Row,
    Searchable,
    Settings,
    TrialSettings,
    keeps_spread,
    number,
)
from disco_pipelines.experiments.tabular.data import COLUMNS, Header, Name, TableData

BASELINE = "baseline"

Gamma = Annotated[float, Field(ge=0, le=0.5)]
SampleCount = Annotated[int, Field(ge=2, le=10_000)]


class TabularModel(nn.Module):
    """Holds a `TableSampler`. A new one gets it from training, since the data decide its parts."""

    network: TableSampler

    def __init__(self, settings: Hyperparameters) -> None:
        super().__init__()
        self.settings = settings
        self.place = nn.Buffer(torch.empty(0), persistent=False)  # It shows the model's device.


class TabularTrial(TrialSettings):
    """Trains the network of `DiscoRegressor`, `DiscoClassifier` or `DiscoMixed`."""

    gamma: Gamma
    beta: float = Field(gt=0, le=2)
    C: float = Field(ge=0, le=10)
    weights: list[float] | None
    hidden_size: int
    max_steps: int | None
    kinds: list[str | None] = Field([], exclude_if=operator.not_)

    def build(self) -> TabularModel:
        shared = self.model_dump(include={field.name for field in fields(Hyperparameters)})
        return TabularModel(Hyperparameters(weight_decay=self.C, **shared))

    def build_for_weights(self, weights: dict[str, Tensor]) -> TabularModel:
        model = self.build()
        model.network = TableSampler.from_state(part_of(weights, "network"))
        return model

    def upgrade(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        state = upgrade_table_weights(part_of(weights, "network"))
        return {f"network.{name}": values for name, values in state.items()}

    def train(
        self,
        model: TabularModel,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        data, kinds = dict(data), [TargetKind.parse(text) if text else None for text in self.kinds]
        if "classes" in data:
            both = list(zip_longest(data.pop("classes")[0].tolist(), kinds))
            if any(count and kind for count, kind in both):
                raise InputError("kinds names a target that holds labels, and is for numbers")
            kinds = [TargetKind(classes=count) if count else kind for count, kind in both]
        builder = Builder(model.settings, data, self.seed, kinds, model.place.device)
        model.network = builder.sampler
        return builder.train(checkpoints, after_epoch)

    def first_epoch(self, examples: int) -> tuple[Self, int]:
        return self.changed({"max_steps": 1}), self.build().settings.schedule(examples)[0].epochs


class Gammas(Axes):
    gamma: Axis[Gamma]


class SampleCounts(Settings):
    validation: SampleCount
    test: SampleCount


class TabularSettings(Searchable):
    data: TableData
    weights: list[PositiveFloat] | None
    kinds: dict[Name, Name] = Field({})
    hidden_size: int = Field(ge=1, le=MAX_HIDDEN_SIZE)
    max_steps: PositiveInt | None
    samples: SampleCounts
    grid: Gammas
    refit: bool

    @model_validator(mode="after")
    def _check_parts_together(self) -> Self:
        # Labels take none, and only the file can tell which targets those are.
        counts = range(1, len(self.data.targets) + 1) or [2]
        if self.weights is not None and len(self.weights) not in counts:
            raise ValueError("weights must have one number for each numeric target")
        for kind in filter(None, self.target_kinds):
            TargetKind.parse(kind)
        self.grid.check(self.trial(0), "grid.")
        return self

    def trial(self, gamma: float) -> TabularTrial:
        shared = self.model_dump(include={"weights", "hidden_size", "max_steps"})
        return TabularTrial(gamma=gamma, beta=1, C=0, seed=0, kinds=self.target_kinds, **shared)

    @property
    def target_kinds(self) -> list[str | None]:
        """Each target's given kind or None; or an empty list if all are to be found."""
        names, given = self.data.targets or ["y1", "y2"], self.kinds
        kinds = dict(zip(match_names(names, list(map(str, given))), given.values(), strict=True))
        return [kinds.get(name) for name in names] if kinds else []


class TabularScoring(Settings):
    samples: int


def rows(settings: TabularSettings) -> list[Row]:
    """A row for each γ, which tries the rest of the grid; or one row that searches γ too."""
    grid, counts = settings.grid, settings.samples
    gammas = {f"disco_gamma{number(gamma)}": gamma for gamma in grid.gamma}
    if settings.search.space.get("gamma"):
        gammas = {"disco": grid.gamma[-1]}
    return [
        Row.of(
            name,
            settings.trial(gamma),
            grid,
            TabularScoring(samples=counts.validation),
            TabularScoring(samples=counts.test),
            refit=settings.refit,
        )
        for name, gamma in gammas.items()
    ]


def score(model: TabularModel, batch: Batch, noise: Noise, scoring: TabularScoring) -> Batch:
    samples = model.network.sample(batch, scoring.samples, noise=noise)
    return with_roles(score_rows(samples, batch["target"], model.network.classes), batch)


def extras(settings: TabularSettings, data: Path, __: object) -> dict[str, Examples]:
    """Scores the baseline that ignores the inputs."""
    (_, train), (ids, test) = (read_split(data / f"{name}.h5") for name in ("train", "test"))
    classes = test["classes"][0].tolist() if "classes" in test else ()
    scores = score_baseline(as_batch(train), as_batch(test), settings.samples.test, classes)
    columns = {name: values.numpy() for name, values in scores.items()}
    return {BASELINE: Examples(ids, columns, Dataset.read(data / "dataset.json").kind)}


def export(
    settings: TabularSettings, data: Path, models: Mapping[str, TabularModel]
) -> dict[str, TableModel]:
    """Wraps the selected networks that are calibrated as estimators."""
    header, dataset = Header.read(data / COLUMNS), Dataset.read(data / "dataset.json")
    in_time = "time" in read_split(data / "validation.h5")[1]
    return {
        row: model_for(header.targets, header.classes, **asdict(model.settings)).adopt(
            deepcopy(model.network),
            header.columns,
            header.targets,
            header.classes,
            in_time=in_time,
            trained_on=str(dataset),
        )
        for row, model in models.items()
        if keeps_spread(model.settings.gamma, model.settings.beta)
    }
