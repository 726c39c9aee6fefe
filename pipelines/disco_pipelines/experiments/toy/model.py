"""A Gaussian with diagonal covariance, fitted by trying every point of a grid."""

import time
from collections.abc import Callable

import torch
from pydantic import Field
from torch import Tensor, nn

from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History
from disco.training.noise import Noise
from disco_pipelines.api import Settings, TrialSettings


class Steps(Settings):
    """Evenly spaced values, with both ends."""

    first: float
    last: float
    count: int = Field(ge=1, le=50)

    def values(self) -> Tensor:
        return torch.linspace(self.first, self.last, self.count)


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
        """Every candidate meets the same noise, so that luck favours none."""
        began, points = time.monotonic(), data["point"].cpu()  # Too little work for a GPU.
        noise = Noise(torch.arange(len(points)), self.seed, "train").normal(self.samples, 2)
        means, stds = (
            torch.cartesian_prod(*[each.values()] * 2) for each in (self.means, self.stds)
        )
        losses = torch.stack([self._losses(std * noise, points) for std in stds])
        best_std, best_mean = divmod(int(losses.argmin()), len(means))
        model.mean.copy_(means[best_mean])
        model.std.copy_(stds[best_std])
        loss = losses.min().item()
        history = History([loss], [{"epoch": 1, "loss": loss}], time.monotonic() - began)
        after_epoch(history)
        return history

    def _losses(self, offsets: Tensor, points: Tensor) -> Tensor:
        """The mean energy score at each pair of means. Its diversity term is the same for all."""
        diversity = energy_score(offsets, points, weights=self.weights) - energy_score(
            offsets, points, gamma=0, weights=self.weights
        )
        errors = (offsets - points[:, None]).flatten(0, 1)
        across, down = (
            weight * (self.means.values()[:, None] + error).square()
            for weight, error in zip(self.weights, errors.T, strict=True)
        )
        return torch.cat([(each + down).sqrt_().mean(1) for each in across]) + diversity.mean()
