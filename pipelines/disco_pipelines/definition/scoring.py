"""Computes an experiment's metrics for a trained model, over a whole split."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import torch
from torch import Tensor, nn

from disco.files import AnyPath
from disco.scoring.uncertainty import statistics
from disco.training.batches import Batch, Data
from disco.training.checkpoints import load_state
from disco.training.generators import seeded
from disco.training.model import device_of
from disco.training.noise import Noise, derive_seed
from disco.training.predict import predict
from disco_pipelines.definition.baseline import Baseline, make_room
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.records.settings import Settings


class Scoring(Settings):
    """What `score` is told by default. On validation it may leave out all but the criterion."""

    split: Literal["validation", "test"]


VALIDATION, TEST = Scoring(split="validation"), Scoring(split="test")


@dataclass(frozen=True)
class Scorer:
    """The part of an experiment that a worker needs besides its trial."""

    score: Callable[[Any, Batch, Noise, Any], Batch]
    batch_size: int

    def values(
        self, model: nn.Module, data: Data, scoring: Settings, split: str
    ) -> dict[str, Tensor]:
        """What `score` gives for each example. Its random draws repeat, and move no training."""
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
        """The mean of each metric, or None where it is not finite."""
        values = self.values(model, data, scoring, split)
        means = statistics({name: each.numpy() for name, each in values.items()})
        return {name: x.value if math.isfinite(x.value) else None for name, x in means.items()}


def load_model(settings: TrialSettings, weights: AnyPath, device: torch.device) -> nn.Module:
    with seeded(derive_seed(settings.seed, "weights"), device):  # For draws that are not stored.
        model = settings.build()
    state = settings.upgrade(load_state(weights)["model"])
    if isinstance(settings, Baseline):
        make_room(model, state)
    model.load_state_dict(state)
    return model.to(device).eval()
