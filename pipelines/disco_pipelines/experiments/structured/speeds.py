"""Trials in which some parameters learn faster than the rest, as `params.yaml`'s gains say."""

from abc import abstractmethod
from typing import Any, TypeVar

import torch
from torch import Tensor, nn

from disco_pipelines.api import Descent

M = TypeVar("M", bound=nn.Module)

_UNSCALED = "unscaled_weights"
"""Marks a state dict. The first release had none, and stored each weight divided by its speed."""


class GroupedTrial(Descent):
    """Scores have much further to go from zero than a pre-trained network's weights."""

    @abstractmethod
    def speed(self, name: str) -> float:
        """How many times as fast as the network a parameter learns, given its dotted name."""

    def with_speeds(self, model: M) -> M:
        """Has the training loop put each parameter into the optimiser's group for its speed."""
        marked: Any = model
        marked.speeds = {each: self.speed(name) for name, each in model.named_parameters()}
        marked.register_buffer(_UNSCALED, torch.tensor(True))
        return model

    def start(self, model: nn.Module, weights: dict[str, Tensor]) -> None:
        """The weights are those of the unary network, or of a part of it."""
        model.load_state_dict(model.state_dict() | weights)

    def upgrade(self, weights: dict[str, Tensor]) -> dict[str, Tensor]:
        if _UNSCALED in weights:
            return weights
        scaled = {name: self.speed(name) * each for name, each in weights.items()}
        return scaled | {_UNSCALED: torch.tensor(True)}
