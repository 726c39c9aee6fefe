"""ProbLoss of NYU's test set, beside scoringrules."""

import numpy as np
import scoringrules
import torch
from harness import Pair

import disco


def prob_loss(scale: int) -> Pair:
    torch.manual_seed(0)
    truth = 700 + 50 * torch.randn(8252 * scale, 42)
    samples = torch.randn(len(truth), 100, 42).mul_(10).add_(truth[:, None])
    return Pair(
        "scoringrules with numba",
        10,
        lambda: disco.energy_score(samples, truth),
        lambda: scoringrules.es_ensemble(
            truth.numpy(), samples.numpy(), estimator="fair", backend="numba"
        ),
        lambda found, wanted: np.testing.assert_allclose(found, wanted, rtol=1e-4),
        repeats=3,
    )
