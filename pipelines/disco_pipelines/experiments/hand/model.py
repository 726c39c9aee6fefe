"""The paper's network, trained by the energy score, or by one with a weight for each finger."""

from statistics import fmean
from typing import Self

from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor

from disco.errors import InputError
from disco.hands.network import Architecture, hand_network
from disco.hands.skeleton import FINGERS, NYU_SKELETON
from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.api import Settings
from disco_pipelines.experiments.hand.learner import CubeTrial, Learner, crops

MAX_SAMPLES = 10_000


def finger_of(joint: str) -> str | None:
    """The finger that a joint's name mentions."""
    return next((finger for finger in FINGERS if finger in joint.lower()), None)


class FingerWeights(Settings):
    """The weight of each finger's squared differences. Only their ratios matter."""

    thumb: NonNegativeFloat
    index: NonNegativeFloat
    middle: NonNegativeFloat
    ring: NonNegativeFloat
    pinky: NonNegativeFloat
    palm: NonNegativeFloat

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(getattr(self, part) for part in (*FINGERS, "palm")):
            raise ValueError("at least one weight must be above zero")
        return self


class JointWeights(FingerWeights):
    """The same, with the joints that they apply to. One that names no finger is the palm's."""

    joints: list[str] = list(NYU_SKELETON.names)

    def by_coordinate(self) -> list[float]:
        """Scaled to a mean of 1, so that the loss keeps its unit and SGD its step size."""
        weights = [getattr(self, finger_of(joint) or "palm") for joint in self.joints]
        if not any(weights):
            raise InputError("hand.task.weights gives none of the joints a weight above zero")
        return [weight / fmean(weights) for weight in weights for _ in "xyz"]


class PaperTrial(CubeTrial):
    """A trial of the paper's network, whatever its objective."""

    network: Architecture
    samples: int = Field(ge=1, le=MAX_SAMPLES)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        self.network.sides(self.image_size)
        return self


class HandTrial(PaperTrial):
    """BASE is the trial with no noise, γ = 0 and one sample."""

    gamma: float = Field(ge=0, le=1)
    beta: float = Field(gt=0, le=2)
    weights: JointWeights | None = None

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        if self.gamma and self.samples < 2:
            raise ValueError("gamma above zero needs at least two samples")
        return self

    def build(self) -> "HandModel":
        return HandModel(self)


class PaperModel(Learner):
    """The paper's network. It learns in the cube's coordinates, and predicts in millimetres."""

    def _add_layers(self, joints: int) -> None:
        self.network = hand_network(self.trial.network, self.trial.image_size, joints)

    def _sample(self, batch: Batch, num_samples: int, noise: Noise) -> Tensor:
        """BASE's samples are all the same."""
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
        self.capturable = not trial.weights

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        trial = self.trial
        return energy_score(
            self.sample_in_cube(batch, trial.samples, noise=noise),
            pose_in_cube(batch),
            beta=trial.beta,
            gamma=trial.gamma,
            weights=trial.weights.by_coordinate() if trial.weights else None,
        )


def pose_in_cube(batch: Batch) -> Tensor:
    centre, half = _cube(batch)
    return (batch["pose"] - centre) / half


def _cube(batch: Batch) -> tuple[Tensor, Tensor]:
    """Each cube's centre, once for every joint, and half its side."""
    return batch["centre"].repeat(1, batch["pose"].shape[1] // 3), batch["cube_mm"][:, None] / 2
