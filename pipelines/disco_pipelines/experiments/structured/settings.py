"""The keys of `params.yaml` that the structured experiments share, and the rows that they give."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Annotated, Any, Self

from pydantic import Field, PositiveFloat, field_validator, model_validator

from disco.training.recipe import Recipe
from disco_pipelines.api import Axes, Descent, Row, Searchable, Settings
from disco_pipelines.experiments.structured.model import (
    DiscoSizes,
    Pairs,
    Sampling,
    SamplingForTest,
    Stopping,
    StoppingForTest,
    StructuredTrial,
)

UNARY, LONGER, PIECEWISE, JOINT = "unary", "unary_longer", "piecewise", "joint_pretrained"
"""The network alone, and three rows that start from it. `LONGER` goes on without pairs, so that
it has as many steps as the other two."""

INDEPENDENT, GRAPH, NO_NOISE, DISCO = (
    "whole_independent",
    "whole_graph",
    "whole_control",
    "whole_disco",
)
"""The rows that compare whole outputs."""

SampleCount = Annotated[int, Field(ge=2, le=1000)]


class TwoStageSettings(Searchable):
    """The keys of an experiment that trains a network alone, and then further with pairs or a CRF.

    Attributes:
        second_stage: Trains the rows that start from the trained network.
    """

    training: Recipe
    second_stage: Recipe
    grid: Axes
    refit: bool

    @abstractmethod
    def unary(self) -> Descent:
        """Returns the trial of the network alone, from which the others are made."""

    @abstractmethod
    def scorings(self) -> tuple[Settings, Settings]:
        """Returns what `score` is told on validation, and on the test split."""

    def row(
        self,
        kind: str,
        trial: Descent,
        starts_from: Sequence[str] = (),
        prefix: str = "",
        **changes: Any,
    ) -> Row:
        """Returns the row `<prefix><kind>`, for the trial with some fields changed.

        Only rows that train the pairs and the network jointly compete for the refit.
        """
        if starts_from:
            changes["training"] = self.second_stage
        return Row.of(
            prefix + kind,
            trial.model_copy(update=changes),
            self.grid,
            *self.scorings(),
            starts_from=starts_from,
            refit=self.refit and kind not in (UNARY, LONGER, PIECEWISE),
            kind=kind,
        )

    def row_keys(self) -> tuple[str, ...]:
        of_the_data = ("length", "pixels", "num_labels", "backbone", "frozen_stages")
        of_the_model = ("order", "hidden_sizes", "pairs.hidden_size", "output", "output.noise_size")
        return ("piecewise", "loss", *of_the_model, *of_the_data)

    @model_validator(mode="after")
    def _check_grid(self) -> Self:
        self.grid.check(self.unary(), "grid.", self.row_keys())
        return self


class SampleCounts(Settings):
    validation: SampleCount
    test: SampleCount


class WholeMultipliers(Settings):
    """The learning-rate multipliers of the graphical model, and of the DISCO head."""

    pairs: PositiveFloat
    head: PositiveFloat


class Whole(Settings):
    """The key `whole`, for the rows that compare whole outputs."""

    head: DiscoSizes
    gains: WholeMultipliers
    samples: SampleCounts

    @field_validator("head")
    @classmethod
    def _has_noise(cls, head: DiscoSizes) -> DiscoSizes:
        if not head.noise_size:
            raise ValueError("noise_size must be at least 1: the control is the head without noise")
        return head


class StructuredSettings(TwoStageSettings):
    """The keys that `words`, `ocr` and `tags` share."""

    pairs: Pairs
    inference: Stopping
    # Left out where it is the default, so that the settings of stored results still match.
    whole: Whole | None = Field(default=None, exclude_if=lambda given: not given)

    def scorings(self) -> tuple[Stopping, StoppingForTest]:
        return self.inference, StoppingForTest(**self.inference.model_dump())

    def whole_rows(self, trial: StructuredTrial, starts_from: str) -> list[Row]:
        """Returns the rows that compare whole outputs. They differ only in their heads."""
        if not (whole := self.whole):
            return []
        without_noise = whole.head.changed({"noise_size": 0, "components": 2})
        heads: dict[str, dict[str, Any]] = {
            INDEPENDENT: {"output": "independent"},
            GRAPH: {"output": "graph", "gain": whole.gains.pairs},
            NO_NOISE: {"output": without_noise, "gain": whole.gains.head},
            DISCO: {"output": whole.head, "gain": whole.gains.head},
        }
        return [
            Row.of(
                name,
                trial.model_copy(update={"training": self.second_stage, **head}),
                self.grid,
                Sampling(samples=whole.samples.validation),
                SamplingForTest(samples=whole.samples.test),
                criterion="kernel_score",
                starts_from=[starts_from],
                kind=name,
                control=1,  # No claim depends on whether they have converged.
            )
            for name, head in heads.items()
        ]
