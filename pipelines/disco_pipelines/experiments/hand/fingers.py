"""The task-specific loss: a weight for each finger."""

from statistics import fmean
from typing import Self

from pydantic import NonNegativeFloat, model_validator

from disco.hands.skeleton import SCORED
from disco_pipelines.api import Settings


class FingerWeights(Settings):
    """The weight of each finger's squared differences. Only their ratios matter."""

    thumb: NonNegativeFloat
    index: NonNegativeFloat
    middle: NonNegativeFloat
    ring: NonNegativeFloat
    pinky: NonNegativeFloat
    palm: NonNegativeFloat

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not any(self.model_dump().values()):
            raise ValueError("at least one weight must be above zero")
        return self

    def by_coordinate(self) -> list[float]:
        """Scaled to a mean of 1, so that the loss keeps its unit and SGD its step size."""
        weights = [getattr(self, joint.split()[0]) for joint in SCORED]
        return [weight / fmean(weights) for weight in weights for _ in "xyz"]
