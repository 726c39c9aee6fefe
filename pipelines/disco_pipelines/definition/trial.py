"""A trial: one model with one choice of settings, and how it is trained, loaded and scored."""

import math
import time
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Literal, Self

import torch
from pydantic import BaseModel, Field
from torch import nn

from disco.error_bars import statistics
from disco.errors import InputError
from disco.files import AnyPath
from disco.training.batches import Batch, Data
from disco.training.checkpoints import Checkpoints, load_state
from disco.training.loop import History, train
from disco.training.model import device_of, is_trainable
from disco.training.noise import Noise, derive_seed, seed_generators, seeded
from disco.training.predict import predict
from disco.training.recipe import Recipe
from disco_pipelines.records.settings import Settings
from disco_pipelines.reuse.identity import Computation, hash_computation


class TrialSettings(Settings):
    """Everything that decides a trained model, apart from its data and code.

    Subclass `Descent` to use the training loop, or this class to train in your own way. A trial is
    trained again when its fields change, or the code, files or libraries that it uses.
    """

    seed: int

    @abstractmethod
    def build(self) -> nn.Module:
        """Returns the untrained model. It must need nothing but the settings."""

    def build_for_data(self, data: Data) -> nn.Module:
        """Returns the model to train. Override it if the data's shapes decide the model's."""
        return self.build()

    def build_for_weights(self, weights: dict[str, torch.Tensor]) -> nn.Module:
        """Returns the model to load stored weights into. Override it with `build_for_data`."""
        return self.build()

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
        """Returns the changes, by dotted key, that make it train `factor` times as long, if any."""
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


class Baseline(TrialSettings):
    """A model that takes no steps, such as a constant. Define `build`, and `fit` if it needs data.

    Its row is never searched, screened, tested for convergence or refitted, and a claim does not
    count its budget.

    Attributes:
        deterministic: Whether `fit` draws no random numbers, so that one seed is enough. The
            `noise` that `score` is given does not count: it is the same for every seed.
        untuned: Marks it as a baseline in the stored results.
    """

    seed: int = 0
    deterministic: bool = True
    untuned: Literal[True] = True

    def fit(self, model: Any, data: Batch) -> None:
        """Keeps what the model needs of the training data, in buffers that it may add or resize."""

    def start(self, model: Any, weights: dict[str, torch.Tensor]) -> None:
        """Ignores the pre-trained weights, which are those of the experiment's networks."""

    def train(
        self,
        model: Any,
        data: Batch,
        checkpoints: Checkpoints | None,
        after_epoch: Callable[[History], None],
    ) -> History:
        began = time.monotonic()
        self.fit(model, data)
        history = History([], [{"epoch": 1, "loss": None}], time.monotonic() - began)
        after_epoch(history)
        return history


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
    model = settings.build_for_data(data).to(device)
    if start:
        settings.start(model, settings.upgrade(load_state(start)["model"]))
    history = settings.train(model, data, checkpoints, lambda so_far: after_epoch(model, so_far))
    return model, history


def load_model(settings: TrialSettings, weights: AnyPath, device: torch.device) -> nn.Module:
    """Builds a trial's model, and gives it the stored weights."""
    state = settings.upgrade(load_state(weights)["model"])
    with seeded(derive_seed(settings.seed, "weights"), device):  # For draws that are not stored.
        model = settings.build_for_weights(state)
    if isinstance(settings, Baseline):  # Its `fit` may have added or resized buffers.
        parameters = dict(model.named_parameters(remove_duplicate=False))
        for name, values in state.items():
            if name not in parameters:
                owner, _, buffer = name.rpartition(".")
                model.get_submodule(owner).register_buffer(buffer, values)
    model.load_state_dict(state)
    return model.to(device).eval()


def training_code(settings: TrialSettings) -> Computation:
    """Hashes all code that can affect this trial's weights."""
    return hash_computation(fit, *dict.fromkeys(classes_in(settings)))


def classes_in(value: object) -> Iterator[type]:
    """Yields the classes of some settings at any depth, since a field may hold a subclass."""
    if isinstance(value, BaseModel):
        yield type(value)
        value = dict(value)
    if isinstance(value, dict | list | tuple):
        for item in value.values() if isinstance(value, dict) else value:
            yield from classes_in(item)


class Scoring(Settings):
    """What `score` is told by default. On validation it may leave out all but the criterion."""

    split: Literal["validation", "test"]


@dataclass(frozen=True)
class Scorer:
    """Applies an experiment's `score` to a whole split, in batches."""

    score: Callable[[Any, Batch, Noise, Any], Batch]
    batch_size: int

    def values(
        self, model: nn.Module, data: Data, scoring: Settings, split: str
    ) -> dict[str, torch.Tensor]:
        """Returns each example's scores. The draws are seeded, and do not affect the training."""
        with seeded(derive_seed(split), device_of(model)):
            return predict(
                model,
                data,
                lambda batch, noise: self.score(model, batch, noise, scoring),
                key=split,
                batch_size=self.batch_size,
            )

    def means(
        self, model: nn.Module, data: Data, scoring: Settings, split: str = "validation"
    ) -> dict[str, float | None]:
        """Returns the mean of each metric, or None where it is not finite."""
        values = self.values(model, data, scoring, split)
        means = statistics({name: column.numpy() for name, column in values.items()})
        return {name: x.value if math.isfinite(x.value) else None for name, x in means.items()}
