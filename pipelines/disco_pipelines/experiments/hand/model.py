"""What all hand trials share, and the paper's network with its loss, the energy score.

A trial holds one model's settings and builds it. The model's `forward` is its training loss.
"""

from abc import abstractmethod
from collections.abc import Callable, Mapping
from statistics import fmean
from typing import Any, Self, TypeVar

import torch
from pydantic import Field, NonNegativeFloat, model_validator
from torch import Tensor

from disco.errors import InputError
from disco.generative.disconet import DiscoNet
from disco.hands.depth import Centre
from disco.hands.network import Architecture, hand_network
from disco.hands.skeleton import FINGERS, NYU_SKELETON
from disco.scoring.energy import energy_score
from disco.training.batches import Data
from disco_pipelines.api import Batch, Checkpoints, Descent, History, Model, Noise, Settings
from disco_pipelines.experiments.hand.migrations import upgrade_weights

MAX_SAMPLES = 10_000
NYU_JOINTS = len(NYU_SKELETON.names)

Array = TypeVar("Array")


def finger_of(joint: str) -> str | None:
    """Returns the finger that a joint's name mentions, if any."""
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
    """Finger weights with the joints' names. A joint that names no finger counts as the palm."""

    joints: list[str] = list(NYU_SKELETON.names)

    def by_coordinate(self) -> list[float]:
        """Returns each coordinate's weight. Their mean is 1, so the loss keeps its scale."""
        weights = [getattr(self, finger_of(joint) or "palm") for joint in self.joints]
        if not any(weights):
            raise InputError("hand.task.weights gives none of the joints a weight above zero")
        return [weight / fmean(weights) for weight in weights for _ in "xyz"]


class HandTrial(Descent):
    """The base of all hand trials: cubes of `image_size` pixels a side, around a `centre`."""

    image_size: int
    centre: Centre = "label_free"

    @abstractmethod
    def build(self, joints: int = NYU_JOINTS) -> "HandModel": ...

    def build_for_data(self, data: Data) -> "HandModel":
        return self.build(data["pose"].shape[1] // 3)

    def build_for_weights(self, weights: Mapping[str, Tensor]) -> "HandModel":
        return self.build(int(weights["joints"]))

    def upgrade(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        return upgrade_weights(weights)

    def select_cubes(self, arrays: Mapping[str, Array]) -> dict[str, Array]:
        """Returns the arrays with this trial's cubes as `depth` and `centre`.

        Data that are centred on the labelled palm also hold the locator's cubes, as `located_…`.
        """
        selected = {name: values for name, values in arrays.items() if "located_" not in name}
        if self.centre == "label_free" and "located_depth" in arrays:
            selected |= {"depth": arrays["located_depth"], "centre": arrays["located_centre"]}
        return selected

    def train(
        self,
        model: Any,
        data: Data,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        return super().train(model, self.select_cubes(data), checkpoints, after_epoch)


class HandModel(Model):
    """The base of all hand models. It stores its number of joints with its weights."""

    def __init__(self, trial: HandTrial, joints: int, network: DiscoNet) -> None:
        super().__init__()
        self.register_buffer("joints", torch.tensor(joints))
        self.trial, self.network = trial, network

    @abstractmethod
    def sample(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        """Draws poses (B, num_samples, 3 J) in camera coordinates."""


class PaperTrial(HandTrial):
    """A trial of the paper's network, whatever its loss."""

    network: Architecture
    samples: int = Field(ge=1, le=MAX_SAMPLES)

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        self.network.sides(self.image_size)
        return self


class PaperModel(HandModel):
    """The paper's network. It learns in cube coordinates, from −1 to 1, and samples in mm."""

    def __init__(self, trial: PaperTrial, joints: int) -> None:
        super().__init__(trial, joints, hand_network(trial.network, trial.image_size, joints))

    def sample(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        batch = self.trial.select_cubes(batch)
        distinct = num_samples if self.network.noise_size else 1  # BASE's are all the same.
        samples = self.network.sample(crops(batch), distinct, noise=noise)
        centre, half_side = _cube(batch)
        return (centre[:, None] + half_side[:, None] * samples).expand(-1, num_samples, -1)


class DiscoTrial(PaperTrial):
    """A trial of the energy score. BASE is the one with no noise, γ = 0 and one sample."""

    gamma: float = Field(ge=0, le=1)
    beta: float = Field(gt=0, le=2)
    weights: JointWeights | None = None

    @model_validator(mode="after")
    def _check_samples(self) -> Self:
        if self.gamma and self.samples < 2:
            raise ValueError("gamma above zero needs at least two samples")
        return self

    def build(self, joints: int = NYU_JOINTS) -> "DiscoModel":
        return DiscoModel(self, joints)


class DiscoModel(PaperModel):
    trial: DiscoTrial

    def __init__(self, trial: DiscoTrial, joints: int) -> None:
        super().__init__(trial, joints)
        self.capturable = not trial.weights  # Weights are copied to the device at each step.

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        trial = self.trial
        return energy_score(
            self.network.sample(crops(batch), trial.samples, noise=noise),
            pose_in_cube(batch),
            beta=trial.beta,
            gamma=trial.gamma,
            weights=trial.weights.by_coordinate() if trial.weights else None,
        )


def crops(batch: Batch) -> Tensor:
    """Returns a network's input, (B, 1, S, S)."""
    return batch["depth"][:, None].float()


def pose_in_cube(batch: Batch) -> Tensor:
    """Returns the labels in cube coordinates."""
    centre, half_side = _cube(batch)
    return (batch["pose"] - centre) / half_side


def _cube(batch: Batch) -> tuple[Tensor, Tensor]:
    """Returns each cube's centre, repeated for every joint, and half its side."""
    return batch["centre"].repeat(1, batch["pose"].shape[1] // 3), batch["cube_mm"][:, None] / 2
