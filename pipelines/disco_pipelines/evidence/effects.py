"""Lays out the plot of a claim's effects, in per cent of whatever width the page gives it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from disco_pipelines.records.results import Effect

_MARGIN = 4


@dataclass(frozen=True)
class Bar:
    """One effect. `holds` is the stretch in which the claim does; `at` is None off the scale."""

    name: str
    text: str
    at: float | None
    interval: tuple[float, float] | None
    holds: tuple[float, float]


@dataclass(frozen=True)
class Plot:
    bars: list[Bar]
    zero: float


def lay_out(effects: Sequence[Effect]) -> Plot:
    """On one axis, which takes in zero and every finite value and bound."""
    numbers = (x for e in effects for x in (e.value, *(e.interval or ()), e.above, e.below))
    finite = [0, *(x for x in numbers if x is not None and math.isfinite(x))]
    low, span = min(finite), max(finite) - min(finite) or 1

    def place(value: float) -> float:
        return round(min(98, max(2, _MARGIN + (100 - 2 * _MARGIN) * (value - low) / span)), 1)

    def bar(effect: Effect) -> Bar:
        text, ends = f"{effect.value:+z.3g}".replace("inf", "∞"), None
        if effect.interval and all(map(math.isfinite, effect.interval)):
            text += " ({:+z.3g} to {:+z.3g})".format(*effect.interval)
            ends = place(effect.interval[0]), place(effect.interval[1])
        holds = (
            0 if effect.above is None else place(effect.above),
            100 if effect.below is None else place(effect.below),
        )
        at = None if math.isnan(effect.value) else place(effect.value)
        return Bar(effect.name, text, at, ends, holds)

    return Plot(list(map(bar, effects)), place(0))
