"""The paper's metrics for a trained hand model, and its calibration."""

import math
from typing import Any

from torch import Tensor

from disco.hands.metrics import DECISIONS, Decision, pose_metrics
from disco.scoring.calibration import coverage, rank_histogram
from disco.scoring.coefficients import energy_score
from disco.scoring.uncertainty import BLOCK
from disco_pipelines.api import Batch, Noise, Settings
from disco_pipelines.experiments.hand.learner import noise_of
from disco_pipelines.experiments.hand.model import JointWeights

LEVELS = (50, 80, 95)


class HandScoring(Settings):
    """How a model is scored.

    Attributes:
        sigma: The variance, in mm², of the Gaussian noise that makes BASE's samples.
        gaussian: Whether the samples are those of the model's Gaussian head.
        without_palm: Whether calibration leaves out the last joint. In NYU's skeleton that is the
            palm, which the paper's cubes give away.
    """

    samples: int
    sigma: float = 0.0
    task: JointWeights | None = None
    decision: Decision = "meu"
    gaussian: bool = False
    without_palm: bool = True


class HandValidation(HandScoring):
    """Only the losses by which trials are selected. Decisions and calibration wait for the test."""


def score(model: Any, batch: Batch, noise: Noise, scoring: HandScoring) -> Batch:
    noise = noise_of(batch, noise)
    sample = model.sample_gaussian if scoring.gaussian else model.sample
    samples, truth = sample(batch, scoring.samples, noise=noise), batch["pose"]
    if scoring.sigma:
        samples = samples + math.sqrt(scoring.sigma) * noise.normal(*samples.shape[1:])
    values = {"prob_loss": energy_score(samples, truth)}
    if scoring.task:
        values["task_loss"] = energy_score(samples, truth, weights=scoring.task.by_coordinate())
    if isinstance(scoring, HandValidation):
        return values
    values |= pose_metrics(DECISIONS[scoring.decision](samples), truth)
    values["distance"] = energy_score(samples, truth, gamma=0)
    values["spread"] = 2 * (values["distance"] - values["prob_loss"])
    if scoring.without_palm:
        samples, truth = samples[..., :-3], truth[..., :-3]
    covered = 100 * coverage(samples, truth, [level / 100 for level in LEVELS])
    values |= {f"coverage{level}": covered[:, index] for index, level in enumerate(LEVELS)}
    return {**values, "ranks": rank_histogram(samples, truth), **about_frames(batch)}


def about_frames(batch: Batch) -> dict[str, Tensor]:
    """What is stored with every prediction: its label, and any camera and video."""
    known = {name: batch[name] for name in ("camera", BLOCK) if name in batch}
    return {"truth": batch["pose"], **known}
