"""The keys that all structured experiments have."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, Self

from pydantic import Field, model_validator

from disco.training.recipe import Recipe
from disco_pipelines.api import Axes, Descent, Row, Searchable, Settings
from disco_pipelines.experiments.structured.model import Pairs, Stopping
from disco_pipelines.experiments.structured.scoring import Testing
from disco_pipelines.experiments.structured.whole.rows import Whole

UNARY, LONGER, PIECEWISE, JOINT = "unary", "unary_longer", "piecewise", "joint_pretrained"
"""The rows over a pre-trained backbone. The second is the control: it takes the joint model's
further steps, without pairs."""


class Regimes(Searchable):
    """`second_stage` trains the rows that start from the trained unary model."""

    training: Recipe
    second_stage: Recipe
    grid: Axes
    refit: bool

    def row_keys(self) -> tuple[str, ...]:
        of_the_data = ("length", "pixels", "num_labels", "backbone", "frozen_stages")
        of_the_model = ("order", "hidden_sizes", "pairs.hidden_size", "output", "output.noise_size")
        return ("piecewise", "loss", *of_the_model, *of_the_data)

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        self.grid.check(self.unary(), "grid.", self.row_keys())
        return self

    @abstractmethod
    def unary(self) -> Descent:
        """The trial without pairs, from which the others are made."""

    @property
    @abstractmethod
    def scoring(self) -> Settings: ...

    @property
    def testing(self) -> Settings:
        return self.scoring

    def row(
        self,
        kind: str,
        trial: Descent,
        starts_from: Sequence[str] = (),
        prefix: str = "",
        **changes: Any,
    ) -> Row:
        """The row `<prefix><kind>`. Those that train pairs and network jointly may be refitted."""
        if starts_from:
            changes["training"] = self.second_stage
        return Row.of(
            prefix + kind,
            trial.model_copy(update=changes),
            self.grid,
            self.scoring,
            self.testing,
            starts_from=starts_from,
            refit=self.refit and kind not in (UNARY, LONGER, PIECEWISE),
            kind=kind,
        )


class StructuredSettings(Regimes):
    pairs: Pairs
    inference: Stopping
    # Left out where it is the default, so that the settings of stored results still match.
    whole: Whole | None = Field(default=None, exclude_if=lambda given: not given)

    @property
    def scoring(self) -> Stopping:
        return self.inference

    @property
    def testing(self) -> Testing:
        return Testing(**self.inference.model_dump())
