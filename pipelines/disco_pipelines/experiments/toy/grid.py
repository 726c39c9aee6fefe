"""The block `toy` of `params.yaml`, its two rows, and their metrics."""

from collections.abc import Mapping
from pathlib import Path

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator

from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.api import Axes, Axis, Examples, Row, Searchable, Settings
from disco_pipelines.experiments.toy.data import MixtureSettings, Pair
from disco_pipelines.experiments.toy.model import Gaussian, Steps, ToyTrial

FITTED = "fitted"


class Losses(Settings):
    """The weights of the two squared differences."""

    delta_a: Pair[PositiveFloat]
    delta_b: Pair[PositiveFloat]


class SampleCounts(Settings):
    train: int = Field(ge=2, le=1000)
    test: int = Field(ge=2, le=1000)


class ToySettings(Searchable):
    data: MixtureSettings
    losses: Losses
    means: Steps
    stds: Steps
    samples: SampleCounts
    seed: NonNegativeInt | Axis[NonNegativeInt]

    def row_keys(self) -> tuple[str, ...]:
        return ("weights",)

    @field_validator("stds")
    @classmethod
    def _check_positive(cls, stds: Steps) -> Steps:
        if min(stds.first, stds.last) <= 0:
            raise ValueError("first and last must be above zero")
        return stds


class ToyScoring(Settings):
    samples: int
    losses: Losses


def rows(settings: ToySettings) -> list[Row]:
    scoring = ToyScoring(samples=settings.samples.test, losses=settings.losses)
    seeds = Axes(seed=settings.seed)

    def row(name: str, weights: list[float]) -> Row:
        trial = ToyTrial(
            seed=0,
            weights=weights,
            means=settings.means,
            stds=settings.stds,
            samples=settings.samples.train,
        )
        return Row.of(f"trained_{name}", trial, seeds, scoring, scoring, criterion=name)

    return [row(name, weights) for name, weights in settings.losses]


def score(model: Gaussian, batch: Batch, noise: Noise, scoring: ToyScoring) -> Batch:
    samples = model.sample(batch, scoring.samples, noise=noise)
    losses = {**scoring.losses.model_dump(), "prob_loss": None}
    return {name: energy_score(samples, batch["point"], weights=w) for name, w in losses.items()}


def extras(_: ToySettings, __: Path, models: Mapping[str, Gaussian]) -> dict[str, Examples]:
    """The fitted parameters, with a line for each row."""
    columns = {
        name: torch.stack([getattr(model, name) for model in models.values()]).numpy(force=True)
        for name in ("mean", "std")
    }
    return {FITTED: Examples(list(models), columns, "synthetic")}
