"""The block `tabular` of `params.yaml`, its rows, and their metrics."""

import operator
from typing import Annotated, Self

from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from disco.generative.tabular.crossfit import MAX_HIDDEN_SIZE
from disco.generative.tabular.supports import Support
from disco.tables.names import match_names
from disco.tables.scores import score_rows, with_roles
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.api import Axes, Axis, Row, Searchable, Settings, number
from disco_pipelines.experiments.tabular.data import Name, TableData
from disco_pipelines.experiments.tabular.model import Gamma, TabularModel, TabularTrial

SampleCount = Annotated[int, Field(ge=2, le=10_000)]


class Gammas(Axes):
    gamma: Axis[Gamma]


class SampleCounts(Settings):
    validation: SampleCount
    test: SampleCount


class TabularSettings(Searchable):
    data: TableData
    weights: list[PositiveFloat] | None
    kinds: dict[Name, Name] = Field({}, exclude_if=operator.not_)
    hidden_size: int = Field(ge=1, le=MAX_HIDDEN_SIZE)
    max_steps: PositiveInt | None
    samples: SampleCounts
    grid: Gammas
    refit: bool

    @model_validator(mode="after")
    def _check_parts_together(self) -> Self:
        # Labels take none, and only the file can tell which targets those are.
        counts = range(1, len(self.data.targets) + 1) or [2]
        if self.weights is not None and len(self.weights) not in counts:
            raise ValueError("weights must have one number for each numeric target")
        for kind in filter(None, self.target_kinds):
            Support.parse(kind)
        self.grid.check(self.trial(0), "grid.")
        return self

    def trial(self, gamma: float) -> TabularTrial:
        shared = self.model_dump(include={"weights", "hidden_size", "max_steps"})
        return TabularTrial(gamma=gamma, beta=1, C=0, seed=0, kinds=self.target_kinds, **shared)

    @property
    def target_kinds(self) -> list[str | None]:
        """In the targets' order, or empty if all are to be found."""
        names, given = self.data.targets or ["y1", "y2"], self.kinds
        told = dict(zip(match_names(names, list(map(str, given))), given.values(), strict=True))
        return [told.get(name) for name in names if told]


class TabularScoring(Settings):
    samples: int


def rows(settings: TabularSettings) -> list[Row]:
    """A row for each γ, which tries the rest of the grid; or one row that searches γ too."""
    grid, counts = settings.grid, settings.samples
    gammas = {f"disco_gamma{number(gamma)}": gamma for gamma in grid.gamma}
    if settings.search.space.get("gamma"):
        gammas = {"disco": grid.gamma[-1]}
    return [
        Row.of(
            name,
            settings.trial(gamma),
            grid,
            TabularScoring(samples=counts.validation),
            TabularScoring(samples=counts.test),
            refit=settings.refit,
        )
        for name, gamma in gammas.items()
    ]


def score(model: TabularModel, batch: Batch, noise: Noise, scoring: TabularScoring) -> Batch:
    samples = model.network.sample(batch, scoring.samples, noise=noise)
    return with_roles(score_rows(samples, batch["target"], model.network.classes), batch)
