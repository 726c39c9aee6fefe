"""The keys that all structured experiments have."""

from collections.abc import Sequence
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt

from disco.training.recipe import Recipe
from disco_pipelines.engine.experiment import Row
from disco_pipelines.engine.schema import Axes, Axis, Settings
from disco_pipelines.experiments.structured.model import Pairs, Stopping, StructuredTrial


class Grid(Axes):
    C: Axis[NonNegativeFloat]
    seed: Axis[NonNegativeInt]


class StructuredSettings(Settings):
    """`second_stage` trains the rows that start from the trained unary model."""

    training: Recipe
    second_stage: Recipe
    pairs: Pairs
    inference: Stopping
    grid: Grid
    refit: bool

    def row(
        self, name: str, trial: StructuredTrial, starts_from: Sequence[str] = (), **changes: Any
    ) -> Row:
        if starts_from:
            changes["training"] = self.second_stage
        candidates = trial.model_copy(update=changes).varied(self.grid.model_dump())
        refit = self.refit and "joint" in name
        return Row(
            name, candidates, self.inference, self.inference, starts_from=starts_from, refit=refit
        )
