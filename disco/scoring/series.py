"""The variance of the sum of a series whose neighbours may be alike, such as a video's frames.

Cutting a series into B + 1 blocks leaves B contrasts between their means. Here the contrasts are
its B slowest cosines, which are blocks with soft edges: far less leaks from one into the next.
"""

import numpy as np
from numpy.typing import NDArray

_SHORTEST = 10
"""A shorter series cannot show whether its neighbours are alike."""
_EVIDENCE = 6.0
"""Twice the log-likelihood ratio at which they count as alike. Chance reaches it 2% of the time."""
_FLAT = 0.7
"""Cosines are used while their expected power is at least this share of the slowest's."""
_FEWEST_COSINES = 5
_BANDS = 100
_SLOW_SHARES = np.array([0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 1])


def series_variance(residuals: NDArray) -> tuple[float, int] | None:
    """Returns that variance and its degrees of freedom, or None if neighbours are not alike."""
    count = len(residuals)
    if count < _SHORTEST or not np.ptp(residuals):
        return None
    mirrored = np.concatenate([residuals, residuals[::-1]]) - residuals.mean()
    power = abs(np.fft.rfft(mirrored)[1:count]) ** 2 / 2
    if not (fitted := _fit(power)):
        return None
    expected = _spectrum(np.pi * np.arange(count) / count, *fitted)
    relative = expected[1:] / expected[0]
    used = max(_FEWEST_COSINES, int((relative >= _FLAT).sum()))
    return float(np.mean(power[:used] / relative[:used])), used


def _spectrum(frequency: NDArray, correlation: NDArray, share: NDArray) -> NDArray:
    """That of white noise plus a first-order autoregression, which has `share` of the variance."""
    slow = (1 - correlation**2) / (1 - 2 * correlation * np.cos(frequency) + correlation**2)
    return 1 - share + share * slow


def _fit(power: NDArray) -> tuple[NDArray, NDArray] | None:
    """The likeliest correlation and share, by Whittle's likelihood over bands of frequencies."""
    count = len(power)
    edges = np.unique(np.geomspace(1, count + 1, _BANDS).round().astype(int))
    sums, sizes = np.add.reduceat(power, edges[:-1] - 1), np.diff(edges)
    middles = np.pi * (edges[:-1] + edges[1:] - 1) / 2 / (count + 1)
    correlations = 1 - np.geomspace(0.98, 3 / count, 60)
    shapes = _spectrum(middles, correlations[:, None, None], _SLOW_SHARES[:, None])
    deviance = np.log(shapes) @ sizes + count * np.log((sums / shapes).sum(-1) / sums.sum())
    # The simpler model, with no white noise, wins unless the other is clearly better.
    deviance[:, :-1] += 2
    row, column = np.unravel_index(deviance.argmin(), deviance.shape)
    return (correlations[row], _SLOW_SHARES[column]) if -deviance.min() > _EVIDENCE else None
