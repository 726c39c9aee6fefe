"""How well samples of a table's targets fit the truth, and the baseline that they must beat."""

import torch
from torch import Tensor

from disco.scoring.calibration import coverage, quantiles
from disco.scoring.coefficients import energy_score
from disco.training.noise import Noise


def score_rows(samples: Tensor, truth: Tensor) -> dict[str, Tensor]:
    """Computes each row's metrics in the targets' units, and the `quantiles` behind them."""
    found = quantiles(samples, [0.05, 0.5, 0.95])
    return {
        "prob_loss": energy_score(samples, truth),
        "mae": (found[:, 1] - truth).abs().mean(-1),
        "coverage90": 100 * coverage(samples, truth, 0.9),
        "quantiles": found,
        "truth": truth,
    }


def score_baseline(known: Tensor, truth: Tensor, count: int) -> dict[str, Tensor]:
    """The same for `count` samples a row that ignore its inputs: `known` targets, at random."""
    parts = []
    for rows in torch.arange(len(truth)).split(256):
        shares = (Noise(rows, "baseline").uniform(count).double() + 1) / 2
        parts.append(score_rows(known[(shares * len(known)).long()], truth[rows]))
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
