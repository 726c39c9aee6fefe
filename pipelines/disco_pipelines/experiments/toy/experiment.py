"""The block `toy` of `params.yaml`, its model, its two rows, and their scores.

The model is a Gaussian with diagonal covariance, which is fitted by a grid search.
"""

import time
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import torch
from pydantic import Field, NonNegativeInt, PositiveFloat, field_validator
from torch import Tensor, nn

from disco.scoring.energy import energy_score
from disco.training.batches import Batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History
from disco.training.noise import Noise
from disco_pipelines.api import Axes, Axis, Examples, Row, Searchable, Settings, TrialSettings
from disco_pipelines.experiments.toy.data import MixtureSettings, Pair

FITTED = "fitted"


class Steps(Settings):
    """Evenly spaced values, with both ends."""

    first: float
    last: float
    count: int = Field(ge=1, le=50)

    def values(self) -> Tensor:
        return torch.linspace(self.first, self.last, self.count)


class Losses(Settings):
    """The paper's two losses, each as the weights of the squared differences along x₁ and x₂."""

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


class Gaussian(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.mean, self.std = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.ones(2))

    def sample(self, _: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        return self.mean + self.std * noise.normal(num_samples, 2)


class ToyTrial(TrialSettings):
    """Each of μ₁ and μ₂ takes the values of `means`, and each of σ₁ and σ₂ those of `stds`."""

    weights: list[float]
    means: Steps
    stds: Steps
    samples: int

    def build(self) -> Gaussian:
        return Gaussian()

    @torch.no_grad()
    def train(
        self,
        model: Gaussian,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        """Tries every point of the grid. All get the same noise, so that luck favours none."""
        began, points = time.monotonic(), data["point"].cpu()  # Too little work for a GPU.
        noise = Noise(torch.arange(len(points)), self.seed, "train").normal(self.samples, 2)
        means = torch.cartesian_prod(self.means.values(), self.means.values())
        stds = torch.cartesian_prod(self.stds.values(), self.stds.values())
        losses = torch.stack([self._losses(std * noise, points) for std in stds])
        best_std, best_mean = divmod(int(losses.argmin()), len(means))
        model.mean.copy_(means[best_mean])
        model.std.copy_(stds[best_std])
        loss = losses.min().item()
        history = History([loss], [{"epoch": 1, "loss": loss}], time.monotonic() - began)
        after_epoch(history)
        return history

    def _losses(self, offsets: Tensor, points: Tensor) -> Tensor:
        """Returns the energy score at each pair of means. All share its diversity term."""
        score = partial(energy_score, offsets, points, weights=self.weights)
        diversity = score() - score(gamma=0)
        errors = (offsets - points[:, None]).flatten(0, 1)
        across, down = (
            weight * (self.means.values()[:, None] + error).square()
            for weight, error in zip(self.weights, errors.T, strict=True)
        )
        return torch.cat([(line + down).sqrt_().mean(1) for line in across]) + diversity.mean()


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
    """Returns the fitted parameters, with a line for each row."""
    columns = {
        name: torch.stack([getattr(model, name) for model in models.values()]).numpy(force=True)
        for name in ("mean", "std")
    }
    return {FITTED: Examples(list(models), columns, "synthetic")}
