"""Widens or narrows a model's samples, so that their intervals hold on frames it has not seen."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from disco.scoring.calibration import quantiles
from disco.scoring.coefficients import energy_score

TYPICAL_SPREAD = 0.05
"""About the deviation of a trained model's samples, in a cube that runs from −1 to 1."""

LEVEL = 0.8
_POWERS = (0.0, 0.25, 0.5, 0.75)
_MOST_COST = 1.1


class Parts(NamedTuple):
    """Samples, as their middle (B, 1, D), their offsets (B, K, D), and their spread (B, 1, 1)."""

    middle: Tensor
    offsets: Tensor
    spread: Tensor


class Widening(nn.Module):
    """Multiplies the samples' offsets from their middle by factor · (spread / typical)^power.

    A network learns its spread from its errors on training frames, which are too small. They are
    most too small on the hardest frames, hence the power. Until it is fitted, it changes nothing.
    """

    factor: Tensor
    power: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("factor", torch.ones(()))
        self.register_buffer("power", torch.zeros(()))

    def forward(self, parts: Parts) -> Tensor:
        """Returns the widened samples (B, K, D)."""
        scale = self.factor * (parts.spread / TYPICAL_SPREAD) ** self.power
        return parts.middle + scale * parts.offsets

    def fit(self, offsets: Tensor, errors: Tensor, spread: Tensor) -> None:
        """Makes the 80% intervals cover 80%, with the power that then has the best energy score.

        Args:
            offsets: Of the samples from their middle, (N, K, D), on held-out frames.
            errors: Of the labels from that middle, (N, D).
            spread: Each frame's, (N, 1, 1).
        """
        needed = factors_to_reach(offsets, errors)
        fits = []
        for power in _POWERS:
            shape = (spread / TYPICAL_SPREAD) ** power
            factor = covering_factor(needed / shape[:, 0])
            score = energy_score(factor * shape * offsets, errors).mean()
            fits.append((float(score), factor, power))
        best_score, best_factor, best_power = min(fits)
        # A network that has hardly learnt would need absurd widths, and is better left as it is.
        if best_score < _MOST_COST * energy_score(offsets, errors).mean():
            self.factor.fill_(best_factor)
            self.power.fill_(best_power)


def factors_to_reach(offsets: Tensor, errors: Tensor) -> Tensor:
    """The factor (N, D) at which each coordinate's 80% interval would just reach its label."""
    low, high = quantiles(offsets, [(1 - LEVEL) / 2, (1 + LEVEL) / 2]).unbind(1)
    return errors.abs() / torch.where(errors > 0, high, -low).clamp(min=1e-9)


def covering_factor(factors: Tensor) -> float:
    """The least factor at which 80% of those intervals reach their labels."""
    return float(factors.flatten().kthvalue(round(LEVEL * factors.numel())).values)
