"""A trial: one model with one choice of settings, and how it is trained."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import torch
from pydantic import BaseModel, Field
from torch import nn

from disco.errors import InputError
from disco.files import AnyPath
from disco.training.batches import Batch, Data
from disco.training.checkpoints import Checkpoints, load_state
from disco.training.generators import seed_generators
from disco.training.loop import History, train
from disco.training.model import is_trainable
from disco.training.noise import derive_seed
from disco.training.recipe import Recipe
from disco_pipelines.definition.identity import Computation, hash_computation
from disco_pipelines.records.settings import Settings


class TrialSettings(Settings):
    """Everything that decides a trained model, apart from its data and code.

    Subclass `Descent` to use the training loop, or this class to train in your own way. A trial is
    trained again when its fields change, or the code, files or libraries that it uses.
    """

    reads_from_disk: ClassVar[bool] = False

    seed: int

    @abstractmethod
    def build(self) -> nn.Module:
        """Returns the untrained model."""

    def start(self, model: Any, weights: dict[str, torch.Tensor]) -> None:
        """Initialises the model from pre-trained weights, or from the trial it starts from."""
        model.load_state_dict(weights)

    def calibrate(self, model: Any, validation: Data) -> None:
        """Fits a few last numbers of the trained model, such as a temperature, on validation.

        Keep them in buffers, so that they are stored. A refit has no validation, and skips this.
        """

    def upgrade(self, weights: dict[str, torch.Tensor]) -> dict[str, torch.Tensor]:
        """Converts stored weights, in case an earlier version of the model saved them."""
        return weights

    def scaled(self, factor: float) -> dict[str, Any]:
        """The changes, by dotted key, that make it train `factor` times as long, if any do."""
        return {}

    def first_epoch(self, examples: int) -> tuple[Self, int]:
        """Returns a one-epoch version of this trial for `disco plan` to time, and its epochs."""
        return self, 1

    @abstractmethod
    def train(
        self,
        model: Any,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        """Trains the model in place, and calls `after_epoch` after each pass over the data."""


class Descent(TrialSettings):
    """A trial that is trained by gradient descent. Add your own fields, and define `build`.

    The model's `forward(batch, noise)` must return one loss for each example;
    `disco.training.model.Model` has the whole contract. For a model with nothing to train,
    subclass `Baseline`.

    Attributes:
        training: The optimiser and its schedule.
        C: The weight decay.
    """

    reads_from_disk: ClassVar[bool] = True

    training: Recipe
    C: float = Field(ge=0)

    def scaled(self, factor: float) -> dict[str, Any]:
        epochs = max(1, round(factor * self.training.epochs))
        return {"training.epochs": epochs} if epochs != self.training.epochs else {}

    def train(
        self,
        model: nn.Module,
        data: Data,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        if not is_trainable(model):
            raise InputError(
                f"The model of {type(self).__name__} has no parameter to train. "
                "If it is a baseline, subclass api.Baseline in place of api.Descent."
            )
        return train(
            model,
            data,
            self.training,
            seed=self.seed,
            weight_decay=self.C,
            checkpoints=checkpoints,
            after_epoch=after_epoch,
        )


def fit(
    settings: TrialSettings,
    data: Any,
    *,
    device: torch.device,
    start: AnyPath | None = None,
    checkpoints: Checkpoints | None = None,
    after_epoch: Callable[[nn.Module, History], None],
) -> tuple[nn.Module, History]:
    """Builds and trains a trial's model. `start` is a file of weights to begin with."""
    seed_generators(derive_seed(settings.seed, "weights"))
    model = settings.build().to(device)
    if start:
        settings.start(model, settings.upgrade(load_state(start)["model"]))
    return model, settings.train(
        model, data, checkpoints, lambda so_far: after_epoch(model, so_far)
    )


def training_code(settings: TrialSettings) -> Computation:
    """The hash of all code that can affect this trial's weights."""
    return hash_computation(fit, *dict.fromkeys(classes_in(settings)))


def classes_in(value: object) -> Iterator[type]:
    """The classes of some settings at any depth. A field may hold a subclass of its type."""
    if isinstance(value, BaseModel):
        yield type(value)
        value = dict(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from classes_in(item)
