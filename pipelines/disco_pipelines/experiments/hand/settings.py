"""The block `hand` of `params.yaml`. Each part beyond the paper's Table 2 may be null."""

from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from disco.hands.augmentation import Augmentation
from disco.hands.network import Architecture
from disco.hands.residual import ResidualArchitecture
from disco.hands.voting import MAX_VIEWS
from disco.training.recipe import Recipe
from disco_pipelines.api import Adaptive, Axes, Axis, Searchable, Settings
from disco_pipelines.experiments.hand.data_settings import DataSettings
from disco_pipelines.experiments.hand.model import MAX_SAMPLES, FingerWeights, HandTrial

SampleCount = Annotated[int, Field(ge=2, le=MAX_SAMPLES)]


class PaperRows(Axes):
    """For each β, each γ is a row of DISCO, and each σ one of BASE."""

    gamma: Axis[Annotated[float, Field(ge=0, le=1)]]
    beta: Axis[Annotated[float, Field(gt=0, le=2)]]
    sigma: Axis[NonNegativeFloat]


class Cgan(Settings):
    """With `equal_steps`, the fixed convolutions are learnt in the first half of the epochs."""

    learning_rate: Axis[PositiveFloat]
    penalty: Axis[NonNegativeFloat]
    C: Axis[NonNegativeFloat]
    seed: Axis[NonNegativeInt]
    # Left out where it is the default, so that the settings of stored results still match.
    equal_steps: bool = Field(default=False, exclude_if=lambda given: not given)


class SampleCounts(Settings):
    """The paper's K."""

    train: SampleCount
    validation: SampleCount
    test: SampleCount


class Task(Settings):
    weights: FingerWeights
    C: Axis[NonNegativeFloat]


class EqualTime(Settings):
    """The control: γ = ½ with the usual network and optimiser, for as long as the modern recipe."""

    epochs: int = Field(ge=1)
    C: Axis[NonNegativeFloat]
    seed: Axis[NonNegativeInt] | None = None


class Voting(Settings):
    """The views in which the voting network sees a crop, and how far they are turned."""

    views: int = Field(ge=1, le=MAX_VIEWS)
    turn_degrees: float = Field(ge=0, le=180)


class Modern(Settings):
    network: ResidualArchitecture
    voting: Voting | None = None
    augmentation: Augmentation
    training: Recipe
    samples: SampleCount
    C: Axis[NonNegativeFloat]
    seed: Axis[NonNegativeInt] | None = None
    equal_time: EqualTime | None


class HandSettings(Searchable):
    data: DataSettings
    network: Architecture
    training: Recipe
    samples: SampleCounts
    grid: PaperRows
    task: Task | None
    cgan: Cgan | None
    adaptive: Adaptive | None
    modern: Modern | None

    def row_keys(self) -> tuple[str, ...]:
        return ("gamma", "beta", "image_size", "centre", "weights", "network.noise_size", "samples")

    @model_validator(mode="after")
    def _check_parts_together(self) -> Self:
        self.network.sides(self.data.size)
        if self.network.noise_size < 1:
            raise ValueError("network.noise_size must be at least 1; BASE does without it anyway")
        if (
            self.modern
            and self.modern.voting
            and (self.modern.voting.turn_degrees > self.modern.augmentation.turn_degrees)
        ):
            raise ValueError("modern.voting turns its views further than modern.augmentation does")
        self.grid.check(self.trial(), "grid.", self.row_keys())
        if self.adaptive:
            self.adaptive.check(self.trial(), "adaptive.", ["image_size", "centre", "weights"])
        return self

    def trial(self) -> HandTrial:
        """The paper's network with the energy score: the trial that the rows vary."""
        return HandTrial(
            training=self.training,
            C=0,
            seed=0,
            network=self.network,
            image_size=self.data.size,
            gamma=0.5,
            beta=1,
            samples=self.samples.train,
        )
