"""From a trial's settings to its trained model. What this module imports identifies a trial."""

from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from disco.datasets.store import read_split
from disco.training.checkpoints import Checkpoints
from disco.training.loop import Batch, History, train
from disco.training.noise import derive_seed
from disco.training.recipe import Recipe
from disco_pipelines.engine.schema import Settings


class TrialSettings(Settings):
    """All that decides a trained model, but for data and code. An experiment adds its own keys."""

    training: Recipe
    C: float
    seed: int


def load_splits(paths: Sequence[Path]) -> Batch:
    """The examples of one or more prepared splits, as one set of tensors."""
    first, *others = (read_split(path)[1] for path in paths)
    for other in others:
        first = {name: np.concatenate([values, other[name]]) for name, values in first.items()}
    return {name: torch.from_numpy(values) for name, values in first.items()}


def fit(
    build: Callable[..., nn.Module],
    settings: TrialSettings,
    data: Batch,
    *,
    device: torch.device,
    checkpoints: Checkpoints,
    after_epoch: Callable[[nn.Module, History], None],
) -> tuple[nn.Module, History]:
    torch.manual_seed(derive_seed(settings.seed, "weights"))
    model = build(settings).to(device)
    history = train(
        model,
        data,
        settings.training,
        seed=settings.seed,
        weight_decay=settings.C,
        checkpoints=checkpoints,
        after_epoch=lambda history: after_epoch(model, history),
    )
    return model, history
