"""The metrics of sampled keypoints. Only observed joints count."""

from torch import Tensor

from disco.error_bars import WEIGHT
from disco.scoring.calibration import coverage, quantiles
from disco.scoring.energy import energy_score

PCK_RADIUS, LEVEL = 0.1, 0.8


def keypoint_metrics(samples: Tensor, truth: Tensor, observed: Tensor) -> dict[str, Tensor]:
    """Scores each example's samples (B, K, J, 2), given labels (B, J, 2) and `observed` (B, J).

    ProbLoss is a mean over examples. The others are over joints, so they come with weights.
    """
    truth, count = truth.where(observed[..., None], 0), observed.sum(1)
    flat, mask = (samples.flatten(2), truth.flatten(1)), observed.repeat_interleave(2, dim=1)
    errors = (samples.mean(1) - truth).norm(dim=-1)
    over_joints = {
        "joint_error": (errors * observed).sum(1) / count,
        "pck": 100 * (observed & (errors <= PCK_RADIUS)).sum(1) / count,
        "coverage80": 100 * coverage(*flat, LEVEL, mask=mask),
    }
    return {
        "prob_loss": energy_score(*flat, mask=mask),
        **over_joints,
        **{WEIGHT + name: count for name in over_joints},
        "mean": samples.mean(1),
        "interval": quantiles(flat[0], [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).unflatten(-1, (-1, 2)),
        "truth": truth,
        "observed": observed,
    }
