"""A ready-made block of `params.yaml`, for an experiment with one kind of trial."""

import math
import re
from collections.abc import Collection
from typing import Generic, Self, TypeVar

from pydantic import Field, JsonValue, model_validator

from disco_pipelines.definition.rows import Row
from disco_pipelines.definition.space import Adaptive, Axes, Searchable, check_count
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.records.settings import describe, flatten

T = TypeVar("T", bound=TrialSettings)


class Grid(Searchable, Generic[T]):
    """The settings of a simple experiment. Write `Grid[YourTrial]`, and it supplies the rows too.

    Attributes:
        data: Any keys, which `prepare` and `sources` are given as a dict.
        trial: The settings of a trial, which the next three vary by their dotted keys.
        rows: Each combination of these values is a row of the table.
        candidates: Each row takes the best combination of these values on validation, and shows
            its mean over any seeds among them.
        adaptive: A search with Optuna, which adds the row `adaptive`.
        criterion: The metric that selection minimises.
        refit: Whether the best trial is trained again, on training and validation data.
    """

    data: dict[str, JsonValue] = Field(default_factory=dict)
    trial: T
    rows: Axes = Axes()
    candidates: Axes = Axes()
    adaptive: Adaptive | None = None
    criterion: str = "prob_loss"
    refit: bool = False

    def row_keys(self) -> Collection[str]:
        return self.rows.tried

    @model_validator(mode="after")
    def _check_axes(self) -> Self:
        if shared := self.rows.tried.keys() & self.candidates.tried.keys():
            raise ValueError(f"{min(shared)} is in both rows and candidates")
        check_count(math.prod(map(len, (self.rows.tried | self.candidates.tried).values())))
        self.rows.check(self.trial, "rows.")
        self.candidates.check(self.trial, "candidates.")
        if self.adaptive:
            self.adaptive.check(self.trial, "adaptive.")
        return self


def grid_rows(settings: Grid) -> list[Row]:
    """Returns a `Grid`'s rows, named by their values as in `gamma0.5`, or else just `model`."""
    criterion, keys = settings.criterion, list(settings.rows.tried)
    trials = settings.trial.varied(settings.rows.tried)
    dumps = {trial.model_dump_json(): trial for trial in trials}
    values = [flatten(trial.model_dump(mode="json")) for trial in dumps.values()]
    names = ["_".join(map(_word, describe(flat, keys))) or "model" for flat in values]
    if len(set(names)) < len(names):  # Such as for 1 and "1".
        names = [", ".join(f"{key}={flat[key]!r}" for key in keys) for flat in values]
    rows = [
        Row.of(name, trial, settings.candidates, criterion=criterion, refit=settings.refit)
        for name, trial in zip(names, dumps.values(), strict=True)
    ]
    if settings.adaptive:
        rows.append(Row.of("adaptive", settings.trial, settings.adaptive, criterion=criterion))
    return rows


def _word(setting: str) -> str:
    """`gamma=0.5` becomes `gamma0.5`. A value with other characters stays as in `rule=x<5`."""
    key, _, value = setting.partition("=")
    return key + value if re.fullmatch(r"[\w.+-]*", value) else setting


def bare_name(row: str) -> str:
    """The row's name in the results of earlier releases, which dropped the punctuation."""
    return re.sub(r"[^\w.+-]", "", row)
