"""The paper's network with its objective."""

from typing import Self

from pydantic import Field, model_validator
from torch import Tensor, nn

from disco.hands.network import Architecture, hand_network
from disco.hands.skeleton import NUM_SCORED
from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.api import Descent
from disco_pipelines.experiments.hand.fingers import FingerWeights

MAX_SAMPLES = 10_000


class PaperTrial(Descent):
    """A trial of the paper's network, whatever its objective."""

    network: Architecture
    image_size: int
    samples: int = Field(ge=1, le=MAX_SAMPLES)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        self.network.sides(self.image_size)
        return self


class HandTrial(PaperTrial):
    """BASE is the trial with no noise, γ = 0 and one sample."""

    gamma: float = Field(ge=0, le=1)
    beta: float = Field(gt=0, le=2)
    weights: FingerWeights | None = None

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        if self.gamma and self.samples < 2:
            raise ValueError("gamma above zero needs at least two samples")
        return self

    def build(self) -> "HandModel":
        return HandModel(self)


class PaperModel(nn.Module):
    """The paper's network. It learns in the cube's coordinates, and predicts in millimetres."""

    def __init__(self, trial: PaperTrial) -> None:
        super().__init__()
        self.network = hand_network(trial.network, trial.image_size)

    def sample(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        """Poses (B, num_samples, 42) in camera coordinates. BASE's are all the same."""
        centre, half = _cube(batch)
        samples = self.sample_in_cube(
            batch, num_samples if self.network.noise_size else 1, noise=noise
        )
        return (centre[:, None] + half[:, None] * samples).expand(-1, num_samples, -1)

    def sample_in_cube(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        return self.network.sample(crops(batch), num_samples, noise=noise)


class HandModel(PaperModel):
    def __init__(self, trial: HandTrial) -> None:
        super().__init__(trial)
        self.trial, self.capturable = trial, not trial.weights

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        trial = self.trial
        return energy_score(
            self.sample_in_cube(batch, trial.samples, noise=noise),
            pose_in_cube(batch),
            beta=trial.beta,
            gamma=trial.gamma,
            weights=trial.weights.by_coordinate() if trial.weights else None,
        )


def crops(batch: Batch) -> Tensor:
    return batch["depth"][:, None].float()


def pose_in_cube(batch: Batch) -> Tensor:
    centre, half = _cube(batch)
    return (batch["pose"] - centre) / half


def _cube(batch: Batch) -> tuple[Tensor, Tensor]:
    """Each cube's centre, once for every joint, and half its side."""
    return batch["centre"].repeat(1, NUM_SCORED), batch["cube_mm"][:, None] / 2
