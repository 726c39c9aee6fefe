"""The block `hand` of `params.yaml`, and the rows that it calls for."""

import itertools
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, model_validator

from disco.hands.network import Architecture
from disco.training.recipe import Recipe
from disco_pipelines.engine.experiment import Row
from disco_pipelines.engine.schema import Axis, Settings
from disco_pipelines.experiments.hand.data import DataSettings
from disco_pipelines.experiments.hand.model import HandTrial
from disco_pipelines.experiments.hand.scoring import HandScoring

MAX_TRIALS, MAX_SAMPLES = 10_000, 10_000


class Grid(Settings):
    gamma: Axis[Annotated[float, Field(ge=0, le=1)]]
    beta: Axis[Annotated[float, Field(gt=0, le=2)]]
    C: Axis[Annotated[float, Field(ge=0)]]
    seed: Axis[Annotated[int, Field(ge=0)]]
    sigma: Axis[Annotated[float, Field(ge=0)]]

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        per_row = len(self.C) * len(self.seed)
        count = per_row * len(self.beta) * (len(self.gamma) + len(self.sigma))
        if count > MAX_TRIALS:
            raise ValueError(f"its rows have {count:,} candidates, and the limit is {MAX_TRIALS:,}")
        return self


class SampleCounts(Settings):
    """The paper's K."""

    train: int = Field(ge=2, le=MAX_SAMPLES)
    validation: int = Field(ge=2, le=MAX_SAMPLES)
    test: int = Field(ge=2, le=MAX_SAMPLES)


class HandSettings(Settings):
    data: DataSettings
    network: Architecture
    training: Recipe
    samples: SampleCounts
    grid: Grid

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        self.network.count_features(self.data.size)
        if self.network.noise_size < 1:
            raise ValueError("network.noise_size must be at least 1; BASE does without it anyway")
        return self


def rows(settings: HandSettings) -> list[Row]:
    """For each β: BASE, trained once for all its σ, and DISCO at each γ."""
    grid, counts = settings.grid, settings.samples

    def candidates(
        network: Architecture, gamma: float, beta: float, samples: int
    ) -> list[HandTrial]:
        return [
            HandTrial(
                training=settings.training,
                C=C,
                seed=seed,
                network=network,
                image_size=settings.data.size,
                gamma=gamma,
                beta=beta,
                samples=samples,
            )
            for C, seed in itertools.product(grid.C, grid.seed)
        ]

    def scorings(sigma: float) -> tuple[HandScoring, HandScoring]:
        return (
            HandScoring(samples=counts.validation, sigma=sigma),
            HandScoring(samples=counts.test, sigma=sigma),
        )

    planned = []
    for beta in grid.beta:
        suffix = "" if beta == 1 else f"_beta{number(beta)}"
        base = candidates(replace(settings.network, noise_size=0), 0.0, beta, 1)
        for sigma in grid.sigma:
            name = f"base_sigma{number(sigma)}{suffix}"
            planned.append(Row(name, base, *scorings(sigma), model=f"base{suffix}"))
        for gamma in grid.gamma:
            disco = candidates(settings.network, gamma, beta, counts.train)
            planned.append(
                Row(f"disco_gamma{number(gamma)}{suffix}", disco, *scorings(0.0), refit=True)
            )
    return planned


def number(value: float) -> str:
    """The shortest text that tells a value from every other."""
    return repr(value).removesuffix(".0")
