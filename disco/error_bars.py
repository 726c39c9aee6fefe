"""Error bars that allow for groups, for examples in time order, and for seeds.

A metric's error is, to first order, a sum with a term for each example. So one estimate of such
a sum's variance serves means, ratios, intersections over union, and paired differences of them.
This module lies outside `scoring` so that tables and the audit need not import torch.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disco.errors import InputError

WEIGHT = "weight_"
"""Before a metric's name, it names the column of that metric's weights."""
BLOCK = "block"
"""The column that says which examples form a group, such as a patient's rows."""
TIME = "observed_at"
"""The column that puts the examples in time order."""
CONFUSION = "confusion"
"""The column of confusion matrices, from which the metric `mean_iou` comes."""
LEVEL = 0.95
TOO_FEW = "too few independent blocks for an error bar"

_FEWEST_GROUPS = 4
_FEWEST_EFFECTIVE = 10
"""A series that is worth fewer independent examples cannot show how long its errors last."""
_SHORTEST = 10
"""A shorter series cannot show whether its neighbours are alike."""
_EVIDENCE = 6.0
"""Twice the log-likelihood ratio at which they count as alike. Chance reaches it 2% of the time."""
_FLAT = 0.7
"""Cosines are used while their expected power is at least this share of the slowest's."""
_FEWEST_COSINES = 5
_BANDS = 100
_SLOW_SHARES = np.array([0.003, 0.01, 0.02, 0.05, 0.1, 0.2, 0.35, 0.5, 0.65, 0.8, 0.9, 0.97, 1])


@dataclass(frozen=True)
class ErrorBar:
    """A mean with its standard error and its 95% interval, which a single example lacks.

    Attributes:
        independent_sem: What the standard error would be if the examples were independent.
        too_few: Whether they hold too few independent blocks for `sem` and `interval`.
    """

    mean: float
    sem: float | None = None
    interval: tuple[float, float] | None = None
    independent_sem: float | None = None
    too_few: bool = False


@dataclass(frozen=True)
class Statistic:
    """A metric's value on a data set.

    Attributes:
        terms: What each example adds to the value's error, to first order.
        shares: Each example's share of the total weight.
    """

    value: float
    terms: NDArray
    shares: NDArray

    @classmethod
    def mean(cls, values: ArrayLike, weights: ArrayLike | None = None) -> "Statistic":
        """Returns a weighted mean. An example of weight zero is ignored, even if it is NaN."""
        values = np.asarray(values, dtype=np.float64).ravel()
        if values.size == 0:
            raise InputError("the mean of no values is undefined")
        weights = np.ones(values.size) if weights is None else np.asarray(weights, np.float64)
        if weights.shape != values.shape:
            raise InputError(f"{values.size:,} values need one weight each, not {weights.shape}")
        values = np.where(weights == 0, 0, values)
        with np.errstate(invalid="ignore", divide="ignore"):
            mean, shares = (weights * values).sum() / weights.sum(), weights / weights.sum()
            return cls(float(mean), shares * (values - mean), shares)

    @classmethod
    def average(cls, parts: Sequence["Statistic"]) -> "Statistic":
        fields = zip(*((part.value, part.terms, part.shares) for part in parts), strict=True)
        with np.errstate(invalid="ignore"):
            value, terms, shares = (np.mean(field, axis=0) for field in fields)
        return cls(float(value), terms, shares)

    def __sub__(self, other: "Statistic") -> "Statistic":
        with np.errstate(invalid="ignore"):
            terms = self.terms - other.terms
        return Statistic(self.value - other.value, terms, (self.shares + other.shares) / 2)

    @property
    def independent_sem(self) -> float | None:
        if (count := len(self.terms)) < 2 or not math.isfinite(self.value):
            return None
        return math.sqrt((self.terms**2).sum() * count / (count - 1))


@dataclass(frozen=True)
class Dependence:
    """Which examples may be alike.

    Attributes:
        groups: A label for each example. Those of one group count as one block.
        times: A number for each. Those of one time count as one block, and neighbours may be alike.
        ordered: Whether the examples stand in time order, as frames do.
    """

    groups: NDArray | None = None
    times: NDArray | None = None
    ordered: bool = False

    @classmethod
    def of(cls, columns: Mapping[str, NDArray], *, ordered: bool = False) -> "Dependence":
        return cls(columns.get(BLOCK), columns.get(TIME), ordered)


class _Variance(NamedTuple):
    value: float
    freedom: float
    too_few: bool = False


def mean_and_sem(values: ArrayLike, weights: ArrayLike | None = None) -> tuple[float, float | None]:
    """The mean of independent values and its standard error, which a single value lacks.

    For frames, days or groups, use `error_bar`. With weights, such as each word's number of
    letters, the standard error is that of a ratio estimator.

    Examples:
        >>> mean_and_sem([1.0, 3.0])
        (2.0, 1.0)
    """
    mean = Statistic.mean(values, weights)
    return mean.value, mean.independent_sem


def error_bar(
    values: ArrayLike,
    weights: ArrayLike | None = None,
    *,
    groups: ArrayLike | None = None,
    times: ArrayLike | None = None,
    ordered: bool = False,
) -> ErrorBar:
    """The mean of per-example values, with an error that allows for their dependence.

    Args:
        values: (N,), or (S, N) for S seeds. The error then counts both seeds and examples.
        weights: (N,), how much each example counts.
        groups: (N,), a label for each example, such as its patient.
        times: (N,), a number for each example, such as its day.
        ordered: Whether the examples stand in time order, as the frames of a video do.

    Examples:
        >>> bar = error_bar([1, 1, 3, 3, 5, 5, 7, 7], groups=list("aabbccdd"))
        >>> round(bar.sem, 2), round(bar.independent_sem, 2)
        (1.29, 0.85)
    """
    values = np.atleast_2d(np.asarray(values, dtype=np.float64))
    if values.ndim > 2 or not values.size:
        raise InputError(f"values must have shape (N,) or (S, N), not {values.shape}")
    labels = [None if given is None else np.asarray(given) for given in (groups, times)]
    if any(given is not None and given.shape != values.shape[1:] for given in labels):
        raise InputError(f"{values.shape[1]:,} examples need one group or time each")
    seeds = [Statistic.mean(row, weights) for row in values]
    return estimate(seeds, Dependence(labels[0], labels[1], ordered))


def statistics(columns: Mapping[str, NDArray]) -> dict[str, Statistic]:
    """The mean of each column that is a metric, and any `mean_iou`."""
    others = {BLOCK, TIME, *(WEIGHT + name for name in columns)}
    found = {
        name: Statistic.mean(values, columns.get(WEIGHT + name))
        for name, values in columns.items()
        if values.ndim == 1 and name not in others
    }
    if CONFUSION in columns:
        ious = class_ious(columns[CONFUSION])
        found["mean_iou"] = Statistic.average([x for x in ious if not math.isnan(x.value)] or ious)
    return found


def class_ious(confusion: NDArray) -> list[Statistic]:
    """Each class's intersection over union in per cent, from each image's confusion (N, L, L).

    A class that is neither present nor predicted has NaN.
    """
    both = confusion.diagonal(axis1=1, axis2=2)
    either = confusion.sum(1) + confusion.sum(2) - both
    return list(map(Statistic.mean, (100.0 * both / np.maximum(either, 1)).T, either.T))


def summarise(columns: Mapping[str, NDArray], *, ordered: bool = False) -> dict[str, ErrorBar]:
    """The error bar of each of the columns' `statistics`."""
    dependence = Dependence.of(columns, ordered=ordered)
    return {name: estimate([found], dependence) for name, found in statistics(columns).items()}


def estimate(
    seeds: Sequence[Statistic], dependence: Dependence, minus: Sequence[Statistic] = ()
) -> ErrorBar:
    """The mean over seeds, or its difference from that of other seeds on the same examples.

    The variances over examples and over each side's seeds add up, as in Welch's test. A side with
    one seed adds none.
    """
    mean = Statistic.average(seeds)
    if minus:
        mean -= Statistic.average(minus)
    if not math.isfinite(mean.value) or np.count_nonzero(mean.shares) < 2:
        return ErrorBar(mean.value)
    parts = _over_examples(mean, dependence)
    if any(part.too_few for part in parts):
        return ErrorBar(mean.value, independent_sem=mean.independent_sem, too_few=True)
    for side in (seeds, minus):
        if len(side) > 1:
            spread = float(np.var([seed.value for seed in side], ddof=1))
            parts.append(_Variance(spread / len(side), len(side) - 1))
    variance, half_width = sum(part.value for part in parts), 0.0
    if variance:
        from scipy.special import stdtrit  # Slow to load, and training does without it.

        freedom = 1 / sum((part.value / variance) ** 2 / part.freedom for part in parts)
        half_width = float(stdtrit(freedom, (1 + LEVEL) / 2)) * math.sqrt(variance)
    ends = mean.value - half_width, mean.value + half_width
    return ErrorBar(mean.value, math.sqrt(variance), ends, mean.independent_sem)


def _over_examples(statistic: Statistic, dependence: Dependence) -> list[_Variance]:
    counted = np.flatnonzero(statistic.shares)
    terms, shares = statistic.terms[counted], statistic.shares[counted]
    times = counted if dependence.times is None else dependence.times[counted]
    moments = np.unique(times, return_inverse=True)[1]
    ordered = dependence.ordered or dependence.times is not None
    if dependence.groups is None:
        return [_over_blocks(terms, shares, moments, ordered=ordered)]
    groups = np.unique(dependence.groups[counted], return_inverse=True)[1]
    by_mean_time = (np.bincount(groups, moments) / np.bincount(groups)).argsort(kind="stable")
    parts = [_over_blocks(terms, shares, by_mean_time.argsort()[groups], ordered=ordered)]
    if dependence.times is not None and moments.max() + 1 >= _FEWEST_GROUPS:
        # What all groups share at one time, as shops do the weather, cancels between groups.
        within = terms - shares * (np.bincount(groups, terms) / np.bincount(groups, shares))[groups]
        shared = _over_blocks(within, shares, moments, ordered=True)
        parts.append(_Variance(max(0, shared.value - (within**2).sum()), shared.freedom))
    return parts


def _over_blocks(terms: NDArray, shares: NDArray, blocks: NDArray, *, ordered: bool) -> _Variance:
    """Returns the variance of the terms' sum. `blocks` numbers the blocks from 0, in time order."""
    sums, sizes = np.bincount(blocks, terms), np.bincount(blocks, shares)
    if len(sums) < min(_FEWEST_GROUPS, len(terms)):
        return _Variance(math.nan, 0, too_few=True)
    # A heavy block pulls the mean towards itself, which hides that share of its variance.
    variance = float((sums**2 / np.maximum(1 - sizes, 1e-12)).sum())
    freedom = max(1, 1 / (sizes**2).sum() - 1)
    if not ordered or not (found := _series_variance(sums)):
        return _Variance(variance, freedom)
    serial, cosines = found
    effective = len(sums) * variance / serial
    return _Variance(max(variance, serial), min(freedom, cosines), effective < _FEWEST_EFFECTIVE)


def _series_variance(residuals: NDArray) -> tuple[float, int] | None:
    """Returns the variance of a series' sum and its degrees of freedom, if it is autocorrelated.

    Cutting a series into B + 1 blocks leaves B contrasts between their means. Here the contrasts
    are its B slowest cosines, which are blocks with soft edges: less leaks from one into the next.
    """
    count = len(residuals)
    if count < _SHORTEST or not np.ptp(residuals):
        return None
    mirrored = np.concatenate([residuals, residuals[::-1]]) - residuals.mean()
    power = abs(np.fft.rfft(mirrored)[1:count]) ** 2 / 2
    if not (fitted := _fit_spectrum(power)):
        return None
    expected = _spectrum(np.pi * np.arange(count) / count, *fitted)
    relative = expected[1:] / expected[0]
    used = max(_FEWEST_COSINES, int((relative >= _FLAT).sum()))
    return float(np.mean(power[:used] / relative[:used])), used


def _spectrum(frequency: NDArray, correlation: NDArray, share: NDArray) -> NDArray:
    """The spectrum of white noise plus an AR(1) process, which has `share` of the variance."""
    slow = (1 - correlation**2) / (1 - 2 * correlation * np.cos(frequency) + correlation**2)
    return 1 - share + share * slow


def _fit_spectrum(power: NDArray) -> tuple[NDArray, NDArray] | None:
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
