"""The paper's metrics for a trained hand model."""

import math

from disco.hands.metrics import sample_metrics
from disco.training.loop import Batch
from disco.training.noise import Noise
from disco_pipelines.engine.schema import Settings
from disco_pipelines.experiments.hand.model import HandModel


class HandScoring(Settings):
    """`sigma` is the variance, in mm², of the Gaussian noise that makes BASE's samples."""

    samples: int
    sigma: float = 0.0


def score(model: HandModel, batch: Batch, noise: Noise, scoring: HandScoring) -> Batch:
    samples = model.sample(batch, noise, scoring.samples)
    if scoring.sigma:
        samples = samples + math.sqrt(scoring.sigma) * noise.normal(*samples.shape[1:])
    return {**sample_metrics(samples, batch["pose"]), "truth": batch["pose"]}
