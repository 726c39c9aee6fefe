"""A ready-made block of `params.yaml`, for an experiment with one kind of trial."""

import itertools
import math
import re
from collections.abc import Collection
from typing import Generic, Self, TypeVar

from pydantic import Field, JsonValue, ValidationError, model_validator

from disco_pipelines.definition.rows import Row
from disco_pipelines.definition.space import Adaptive, Choices, Searchable
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.records.settings import MAX_CANDIDATES, Settings, describe, flatten

T = TypeVar("T", bound=TrialSettings)


class Grid(Searchable, Generic[T]):
    """The settings of a simple experiment. Write `Grid[YourTrial]`, and it supplies the rows too.

    Attributes:
        data: Any keys, which `prepare` and `sources` are given as a dict.
        trial: The settings of a trial, which the next three vary by their dotted keys.
        rows: Lists of values. Each combination is a row of the table.
        candidates: Lists of values. Each row shows its best combination on validation.
        adaptive: A search with Optuna, which adds the row `adaptive`.
        criterion: The metric that selection minimises.
        refit: Whether the best trial is trained again, on training and validation data.
    """

    data: dict[str, JsonValue] = Field(default_factory=dict)
    trial: T
    rows: dict[str, Choices] = Field(default_factory=dict)
    candidates: dict[str, Choices] = Field(default_factory=dict)
    adaptive: Adaptive | None = None
    criterion: str = "prob_loss"
    refit: bool = False

    def row_keys(self) -> Collection[str]:
        return self.rows

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        known, axes = flatten(self.trial.model_dump()), self.rows | self.candidates
        for key in self.rows.keys() & self.candidates.keys():
            raise ValueError(f"{key} is in both rows and candidates")
        if (count := math.prod(map(len, axes.values()))) > MAX_CANDIDATES:
            raise ValueError(f"it has {count:,} trials, and the limit is {MAX_CANDIDATES:,}")
        for key, values in axes.items():
            if key not in known:
                raise ValueError(f"{key} is not one of the trial's settings: {', '.join(known)}")
            try:
                self.trial.varied({key: values})
            except ValidationError as error:
                problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                raise ValueError(f"{key} cannot take all of {values}: {problem}") from None
        if self.adaptive:
            self.adaptive.check(self.trial)
        return self


def grid_rows(settings: Grid) -> list[Row]:
    """Rows are named by their values, such as `gamma0.5`. With no `rows`, there is one: `model`."""
    rows, scoring, criterion = {}, Settings(), settings.criterion
    for point in itertools.product(*settings.rows.values()):
        trial = settings.trial.changed(dict(zip(settings.rows, point, strict=True)))
        words = "_".join(describe(trial.model_dump(mode="json"), settings.rows))
        name = re.sub(r"[^\w.+-]", "", words) or "model"
        candidates = trial.varied(settings.candidates)
        rows[name] = Row(name, candidates, scoring, scoring, criterion, refit=settings.refit)
    if adaptive := settings.adaptive:
        first = Row("adaptive", [settings.trial], scoring, scoring, criterion, adaptive=adaptive)
        rows[first.name] = first
    return list(rows.values())
