"""The paper's metrics for a trained hand model, and its calibration."""

import math
from typing import Protocol

from torch import Tensor

from disco.hands.metrics import sample_metrics
from disco.scoring.calibration import coverage, rank_histogram
from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.api import Settings
from disco_pipelines.experiments.hand.fingers import FingerWeights

LEVELS = (50, 80, 95)


class Sampler(Protocol):
    def sample(self, batch: Batch, num_samples: int, *, noise: Noise) -> Tensor:
        """Poses (B, num_samples, 42) in camera coordinates."""


class HandScoring(Settings):
    """`sigma` is the variance, in mm², of the Gaussian noise that makes BASE's samples."""

    samples: int
    sigma: float = 0.0
    task: FingerWeights | None = None


def score(model: Sampler, batch: Batch, noise: Noise, scoring: HandScoring) -> Batch:
    samples, truth = model.sample(batch, scoring.samples, noise=noise), batch["pose"]
    if scoring.sigma:
        samples = samples + math.sqrt(scoring.sigma) * noise.normal(*samples.shape[1:])
    values = sample_metrics(samples, truth)
    values["distance"] = energy_score(samples, truth, gamma=0)
    values["spread"] = 2 * (values["distance"] - values["prob_loss"])
    if scoring.task:
        values["task_loss"] = energy_score(samples, truth, weights=scoring.task.by_coordinate())
    # The last joint is the palm, which the paper's cubes give away.
    uncertain = samples[..., :-3], truth[..., :-3]
    covered = 100 * coverage(*uncertain, [level / 100 for level in LEVELS])
    values |= {f"coverage{level}": covered[:, index] for index, level in enumerate(LEVELS)}
    return {**values, "ranks": rank_histogram(*uncertain), "truth": truth}
