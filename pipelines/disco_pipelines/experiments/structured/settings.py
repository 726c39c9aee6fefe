"""The keys that all structured experiments have."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

from pydantic import NonNegativeFloat, NonNegativeInt

from disco.training.recipe import Recipe
from disco_pipelines.engine.experiment import Row
from disco_pipelines.engine.fit import Descent
from disco_pipelines.engine.schema import Axes, Axis, Settings
from disco_pipelines.experiments.structured.model import Pairs, Stopping

UNARY, LONGER, PIECEWISE, JOINT = "unary", "unary_longer", "piecewise", "joint_pretrained"
"""The rows over a pre-trained backbone. The second is the control: it takes the joint model's
further steps, without pairs."""


class Grid(Axes):
    C: Axis[NonNegativeFloat]
    seed: Axis[NonNegativeInt]


class Regimes(Settings):
    """`second_stage` trains the rows that start from the trained unary model."""

    training: Recipe
    second_stage: Recipe
    grid: Grid
    refit: bool

    @property
    @abstractmethod
    def scoring(self) -> Settings: ...

    def row(
        self, name: str, trial: Descent, starts_from: Sequence[str] = (), **changes: Any
    ) -> Row:
        if starts_from:
            changes["training"] = self.second_stage
        candidates = trial.model_copy(update=changes).varied(self.grid.model_dump())
        refit = self.refit and "joint" in name
        return Row(
            name, candidates, self.scoring, self.scoring, starts_from=starts_from, refit=refit
        )


class StructuredSettings(Regimes):
    pairs: Pairs
    inference: Stopping

    @property
    def scoring(self) -> Stopping:
        return self.inference
