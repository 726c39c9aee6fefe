"""The kind of a target: which values it can take, and whether its tail is heavy."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from scipy.stats import skew
from torch import Tensor

from disco.errors import InputError
from disco.parsing import parse_numbers

_WORDS: dict[str, dict[str, Any]] = {
    "real": {},
    "positive": {"low": 0.0},
    "count": {"low": 0.0, "step": 1.0},
    "whole": {"step": 1.0},
    "halves": {"step": 0.5},
    "zeros": {"zeros": True},
    "heavy": {"heavy": True},
}
_PILE, _FEWEST = 0.02, 5
"""The share and the count of rows from which one value is a mass of its own."""
_HEAVY = 15
"""The median deviations from which a tail is heavy: about ten standard ones, if it were normal."""
_GAP, _LINEAR = 4, 4
"""Outliers lie this many times as far out as all others, and the scale is linear this far."""
_MOST_RATINGS = 21
_CROWDED, _TOUCHING = 2.1, 0.02
_BEYOND = math.log(3)
"""In a heavy tail, a sample lies at most three times as far out as any value seen."""


@dataclass(frozen=True)
class TargetKind:
    """A target's kind. A file stores the fields in this order.

    Attributes:
        low, high: Its bounds.
        step: It is a multiple of this, unless this is zero.
        zeros: Whether being exactly zero is an outcome of its own.
        heavy: Whether its far values are learnt on a logarithmic scale.
        least, most: The outermost values seen, apart from such zeros.
        pivot, knee: The scale is linear within about `knee` of `pivot`.
        classes: If not zero, the target is a label, and its values are this many codes from 0.
    """

    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0
    zeros: bool = False
    heavy: bool = False
    least: float = 0.0
    most: float = 0.0
    pivot: float = 0.0
    knee: float = 1.0
    classes: int = 0

    @property
    def outcomes(self) -> int:
        """The number of classes of its discrete outcome, or 0 if it has none."""
        return 2 if self.zeros else int(self.classes)

    @property
    def skewed(self) -> bool:
        """Whether it has one long tail, upwards."""
        return bool(self.heavy) and self.pivot <= self.least

    @classmethod
    def parse(cls, text: str) -> Self:
        """Reads words and a range, joined by `+`, such as `whole+1..5`."""
        found: dict[str, Any] = {}
        for word in map(str.strip, str(text).lower().split("+")):
            low, dots, high = word.partition("..")
            ends = {end: text for end, text in (("low", low), ("high", high)) if text.strip()}
            bounds = parse_numbers(list(ends.values()))
            if word not in _WORDS and not (dots and ends and np.isfinite(bounds).all()):
                raise InputError(
                    f"{word!r} is no kind of target. Use {', '.join(_WORDS)} or a range such as "
                    "0..100, and join several with +"
                )
            found |= _WORDS.get(word, dict(zip(ends, bounds.tolist(), strict=True)))
        return cls(**found)

    @classmethod
    def find(cls, values: NDArray, weights: NDArray) -> Self:
        """Finds the narrowest kind that the values show."""
        distinct, places = np.unique(values, return_inverse=True)
        if len(distinct) == 1:
            return cls()
        shares = np.bincount(places, weights) / weights.sum()
        steps = (1.0, 0.5) if len(distinct) <= _MOST_RATINGS else (1.0,)
        exact = abs(distinct).max() < 2**50
        step = next((size for size in steps if exact and not (distinct % size).any()), 0.0)
        piled = (shares >= _PILE) & (np.bincount(places) >= _FEWEST)
        if step and len(distinct) > _MOST_RATINGS:  # Only a value that stands out is a limit.
            piled &= shares > 2 * np.minimum(np.roll(shares, 1), np.roll(shares, -1))
        # A value that recurs only because the target has few is no limit, unless it ends a scale.
        scale = bool(step) and _is_a_scale(distinct, shares)
        alone = piled & (shares >= 3 * np.median(shares))
        at_zero = shares[distinct == 0].sum()
        if len(distinct) == 2:  # Nothing or a fixed amount, unless rounding says that already.
            zeros = at_zero > 0 and np.ptp(distinct) != step
        elif step:
            zeros = at_zero > 0.5 or (at_zero >= 0.3 and not scale)
        else:
            zeros = at_zero > 0.5 or alone[distinct == 0].any()
        sides = _tails(values[values != 0] if zeros else values)[2]
        bounds = _bounds(values, piled if scale else alone)
        return cls(*bounds, step, bool(zeros), bool(max(sides) > _HEAVY))

    def fitted_to(self, values: NDArray) -> Self:
        """Checks the values against this kind, and returns a copy with their range and scale."""
        if self.classes:
            return self
        if len(odd := values[~self.allows(values)]):
            raise InputError(f"{odd[0]:g} is among its values, which the kind {self} rules out")
        values = values[values != 0] if self.zeros else values
        if not len(values):
            return replace(self, zeros=False, low=0.0, high=0.0)
        least, most = values.min().item(), values.max().item()
        median, deviation, (below, above) = _tails(values)
        if reach := _reach_without_outliers(abs(values - median), deviation):
            return replace(self, least=least, most=most, pivot=median, knee=_LINEAR * reach)
        if not self.heavy or below >= min(above, _HEAVY) / 2:
            return replace(self, least=least, most=most, pivot=median, knee=deviation)
        # One long tail: the scale on which the values lie most evenly is often the logarithm.
        pivot, knees = 0.0 if 0 < least < deviation else least, deviation / 2 ** np.arange(6)
        skews = [abs(skew(np.arcsinh((values - pivot) / knee))) for knee in knees]
        return replace(
            self, least=least, most=most, pivot=pivot, knee=knees[np.argmin(skews)].item()
        )

    def allows(self, values: NDArray) -> NDArray:
        within = (self.low <= values) & (values <= self.high)
        return within & (values % self.step == 0) if self.step else within

    def transform(self, values: Tensor) -> Tensor:
        """Maps values to the scale on which they are learnt. A zero that is an outcome is NaN."""
        learnt = ((values - self.pivot) / self.knee).asinh() if self.heavy else values
        return learnt.masked_fill(values == 0, math.nan) if self.zeros else learnt

    def inverse_transform(self, learnt: Tensor) -> Tensor:
        """Maps back to values that the kind allows, other than such a zero."""
        values = learnt
        if self.heavy:
            low = math.asinh((self.least - self.pivot) / self.knee) - _BEYOND
            high = math.asinh((self.most - self.pivot) / self.knee) + _BEYOND
            values = self.pivot + self.knee * learnt.clamp(low, high).sinh()
        values = -_above(-_above(values, self.least, self.low), -self.most, -self.high)
        if self.zeros and self.step and self.low >= 0:
            values = values.clamp(min=self.step)
        return self.snap(values)

    def snap(self, values: Tensor) -> Tensor:
        """Rounds to the nearest values that are allowed."""
        if not self.step:
            return values.clamp(self.low, self.high)
        low, high = np.ceil(self.low / self.step), np.floor(self.high / self.step)
        return (values / self.step).round().clamp(low, high) * self.step + 0.0  # Never −0.

    def __str__(self) -> str:
        """As `parse` reads it."""
        return "+".join(word for word, _ in self._parts()) or "real"

    def describe(self) -> str:
        return f"{self} ({'; '.join(meaning for _, meaning in self._parts()) or 'any number'})"

    def _parts(self) -> Iterator[tuple[str, str]]:
        if self.classes:
            yield "labels", f"one of {self.classes:.0f}"
        positive = (self.low, self.high) == (0, math.inf)
        if positive and self.step == 1:
            yield "count", "whole numbers from 0"
        else:
            if self.step:
                yield ("whole", "whole numbers") if self.step == 1 else ("halves", "steps of 0.5")
            low, high = (f"{x:.15g}" if math.isfinite(x) else "" for x in (self.low, self.high))
            if positive:
                yield "positive", "never negative"
            elif low and high:
                yield f"{low}..{high}", f"at least {low} and at most {high}"
            elif low or high:
                yield f"{low}..{high}", f"at least {low}" if low else f"at most {high}"
        if self.zeros:
            yield "zeros", "often exactly 0"
        if self.heavy:
            yield "heavy", "some values lie far out"


def _is_a_scale(distinct: NDArray, shares: NDArray) -> bool:
    """Whether whole values are ratings, and so have a top. A small count fades out instead."""
    fades = distinct[0] == 0 and len(distinct) > 2 and shares[-1] < shares[-2] / 2
    return bool(distinct[-1] <= 10 and shares[-1] >= _PILE and not fades)


def _bounds(values: NDArray, is_limit: NDArray) -> tuple[float, float]:
    """Finds bounds: ends where values pile up, or towards which they crowd, as prices do to zero.

    They crowd towards zero if they run right up to it, or if their long tail, mirrored in the
    median, would cross it. Shares crowd towards 1 or 100 if clearly more than a tenth of them lie
    in the last tenth of their range.
    """
    least, median, most = np.quantile(values, [0, 0.5, 1]).tolist()
    near, far = sorted([abs(least), abs(most)])
    at_zero = near <= _TOUCHING * far or far > _CROWDED * abs(median)
    low = 0.0 if least >= 0 and at_zero else -math.inf
    high = 0.0 if most <= 0 and at_zero else math.inf
    at_the_top = (values > most - (most - least) / 10).mean() > 0.1 + 0.9 / math.sqrt(len(values))
    for whole in (1.0, 100.0):
        if least >= 0 and 0.99 * whole < most <= whole and at_the_top:
            low, high = 0.0, whole
    return least if is_limit[0] else low, most if is_limit[-1] else high


def _tails(values: NDArray) -> tuple[float, float, tuple[float, float]]:
    """Returns the median, the median deviation, and how many deviations each end lies out."""
    median = float(np.median(values))
    apart = abs(values - median)
    deviation = float(np.median(apart[apart > 0])) if apart.any() else 1.0
    sides = (median - values.min()) / deviation, (values.max() - median) / deviation
    return median, deviation, sides


def _reach_without_outliers(apart: NDArray, deviation: float) -> float:
    """Returns how far the other values lie, if a few outliers beyond a wide gap exist; else 0."""
    reach = apart[apart <= _HEAVY * deviation].max()
    outliers = apart[apart > reach]
    return reach if 0 < len(outliers) <= len(apart) / 20 and outliers.min() > _GAP * reach else 0.0


def _above(values: Tensor, least: float, bound: float) -> Tensor:
    """Keeps values above a bound. Well below the least value seen, they bend towards it."""
    room = (least - bound) / 4
    if not room or not math.isfinite(room):
        return values.clamp(min=bound)
    return values.where(values >= bound + room, bound + room * ((values - bound) / room - 1).exp())
