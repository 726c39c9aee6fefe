"""From a trial's settings to its trained model. What these modules import identifies a trial."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from pydantic import Field
from torch import nn

from disco.datasets.store import read_split
from disco.files import AnyPath
from disco.training.checkpoints import Checkpoints, load_state
from disco.training.loop import Batch, History, train
from disco.training.noise import derive_seed
from disco.training.recipe import Recipe
from disco_pipelines.engine.schema import Settings


class TrialSettings(Settings):
    """All that decides a trained model, but for data and code.

    A trial is trained again when the module of its class changes, or one that this imports.
    """

    seed: int

    @abstractmethod
    def build(self) -> nn.Module:
        """The untrained model."""

    def start(self, model: Any, weights: dict[str, torch.Tensor]) -> None:
        """Take over what is wanted of the trial that its row starts from."""
        model.load_state_dict(weights)

    def first_epoch(self, examples: int) -> tuple[Self, int]:
        """For `disco plan` to time: a trial of one epoch, and how many epochs this one has."""
        return self, 1

    @abstractmethod
    def train(
        self,
        model: Any,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History: ...


class Descent(TrialSettings):
    """A trial of the training loop. Its model maps a batch and noise to one loss an example."""

    training: Recipe
    C: float = Field(ge=0)

    def train(
        self,
        model: nn.Module,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        return train(
            model,
            data,
            self.training,
            seed=self.seed,
            weight_decay=self.C,
            checkpoints=checkpoints,
            after_epoch=after_epoch,
        )


def load_splits(paths: Sequence[Path]) -> Batch:
    """The examples of one or more prepared splits, as one set of tensors."""
    first, *others = (read_split(path)[1] for path in paths)
    for other in others:
        first = {name: np.concatenate([values, other[name]]) for name, values in first.items()}
    return {name: torch.from_numpy(values) for name, values in first.items()}


def fit(
    settings: TrialSettings,
    data: Batch,
    *,
    device: torch.device,
    start: AnyPath | None = None,
    checkpoints: Checkpoints | None = None,
    after_epoch: Callable[[nn.Module, History], None],
) -> tuple[nn.Module, History]:
    torch.manual_seed(derive_seed(settings.seed, "weights"))
    model = settings.build().to(device)
    if start:
        settings.start(model, load_state(start)["model"])
    return model, settings.train(
        model, data, checkpoints, lambda so_far: after_epoch(model, so_far)
    )
