"""An experiment's metrics for a trained model, over a whole split."""

import math

import numpy as np
import torch
from torch import Tensor, nn

from disco.files import AnyPath
from disco.scoring.uncertainty import summarise
from disco.training.checkpoints import load_state
from disco.training.loop import Batch
from disco.training.predict import predict
from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.engine.fit import TrialSettings
from disco_pipelines.engine.params import Resources
from disco_pipelines.engine.schema import Settings


def device_here(resources: Resources) -> torch.device:
    """For work outside Ray, on a machine that may lack the workers' GPU."""
    return torch.device(
        "cuda" if resources.gpus_per_worker and torch.cuda.is_available() else "cpu"
    )


def load_model(settings: TrialSettings, weights: AnyPath, device: torch.device) -> nn.Module:
    model = settings.build()
    model.load_state_dict(load_state(weights)["model"])
    return model.to(device).eval()


def score_split(
    experiment: Experiment, model: nn.Module, data: Batch, scoring: Settings, split: str
) -> dict[str, Tensor]:
    return predict(
        model,
        data,
        lambda batch, noise: experiment.score(model, batch, noise, scoring),
        key=split,
        batch_size=experiment.scored_at_once,
    )


def validate(
    experiment: Experiment,
    model: nn.Module,
    data: Batch,
    scoring: Settings,
    split: str = "validation",
) -> dict[str, float | None]:
    """The mean of each metric, or None where it is not finite."""
    values = score_split(experiment, model, data, scoring, split)
    with np.errstate(invalid="ignore"):
        means = summarise({name: each.numpy() for name, each in values.items()})
    return {name: mean if math.isfinite(mean) else None for name, (mean, _) in means.items()}
