"""The block `labels` of `params.yaml`, its rows, and their metrics."""

from collections.abc import Callable
from typing import Self

import torch
from pydantic import Field, PositiveInt, model_validator
from torch import Tensor

from disco.error_bars import WEIGHT
from disco.scoring.energy import energy_score
from disco.scoring.labels import draw_labels, kernel_score
from disco.tabular.model.training import MAX_HIDDEN_SIZE
from disco_pipelines.api import Axes, Batch, Checkpoints, History, Noise, Row, Searchable, Settings
from disco_pipelines.experiments.labels.data import LabelData, SetName, rows_of
from disco_pipelines.experiments.tabular.experiment import SampleCounts, TabularModel, TabularTrial

INDEPENDENT, DISCO = "independent", "disco"


class LabelSettings(Searchable):
    data: LabelData
    hidden_size: int = Field(ge=1, le=MAX_HIDDEN_SIZE)
    max_steps: PositiveInt | None
    samples: SampleCounts
    grid: Axes

    def row_keys(self) -> list[str]:
        return ["set", "gamma", "beta", "weights"]

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        self.grid.check(self.trial("yeast"), "grid.", self.row_keys())
        return self

    def trial(self, name: SetName) -> "LabelTrial":
        shared = self.model_dump(include={"hidden_size", "max_steps"})
        return LabelTrial(set=name, gamma=0.5, beta=1, C=0, seed=0, weights=None, **shared)


class LabelTrial(TabularTrial):
    """The network of `DiscoClassifier`, on the rows of one set."""

    set: SetName

    def train(
        self,
        model: TabularModel,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        return super().train(model, rows_of(self.set, data)[1], checkpoints, after_epoch)


class LabelScoring(Settings):
    set: SetName
    samples: int
    kind: str


def rows(settings: LabelSettings) -> list[Row]:
    """Lists two rows for each set. They share their trials, and each selects its own."""
    return [
        Row.of(
            f"{name}_{kind}",
            settings.trial(name),
            settings.grid,
            LabelScoring(set=name, samples=settings.samples.validation, kind=kind),
            LabelScoring(set=name, samples=settings.samples.test, kind=kind),
            model=name,
            kind=kind,
        )
        for name in settings.data.sets
        for kind in (INDEPENDENT, DISCO)
    ]


def score(model: TabularModel, batch: Batch, noise: Noise, scoring: LabelScoring) -> Batch:
    """Scores the examples of one set. Those of other sets get zeros, and no weight."""
    (own, data), network = rows_of(scoring.set, batch), model.network
    truth, predicted = data["target"], torch.zeros_like(batch["labels"])
    draws = noise.uniform(scoring.samples, network.noise_size)[own]
    coins = noise.uniform(scoring.samples, truth.shape[1])[own]
    if not len(truth):
        best, samples = truth, coins
    elif scoring.kind == DISCO:
        best, samples = network.decide(data, draws, "subset")[0], network(data, draws)
    else:
        best, marginals = network.decide(data, draws, "hamming")
        samples = draw_labels(marginals[:, None], coins)
    predicted[own, : truth.shape[1]] = best.to(predicted)
    metrics = {
        "prob_loss": energy_score(samples.to(truth), truth),
        "kernel_score": kernel_score(samples.to(truth), truth),
        "set_accuracy": 100.0 * (best == truth).all(1),
    }

    def padded(values: Tensor) -> Tensor:
        return own.double().masked_scatter(own, values.double())

    return {
        **{name: padded(values) for name, values in metrics.items()},
        **{WEIGHT + name: own.double() for name in metrics},
        "predicted": predicted,
        "truth": batch["labels"],
    }
