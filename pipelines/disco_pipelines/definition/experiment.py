"""The parts that an experiment supplies, and `Grid`, the ready-made settings of a simple one."""

import math
import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from pathlib import Path
from typing import Any, Generic, Self, TypeVar

from pydantic import Field, JsonValue, model_validator

from disco.errors import InputError
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.definition.rows import (
    Adaptive,
    Axes,
    Row,
    Searchable,
    check_count,
    with_search,
)
from disco_pipelines.definition.trial import Scorer, TrialSettings
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.settings import Settings, describe, flatten
from disco_pipelines.records.trials import Dataset
from disco_pipelines.sources import Source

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
    trials = list({trial.model_dump_json(): trial for trial in trials}.values())  # No repeats.
    values = [flatten(trial.model_dump(mode="json")) for trial in trials]
    names = ["_".join(map(_word, describe(flat, keys))) or "model" for flat in values]
    if len(set(names)) < len(names):  # Such as for 1 and "1".
        names = [", ".join(f"{key}={flat[key]!r}" for key in keys) for flat in values]
    rows = [
        Row.of(name, trial, settings.candidates, criterion=criterion, refit=settings.refit)
        for name, trial in zip(names, trials, strict=True)
    ]
    if settings.adaptive:
        rows.append(Row.of("adaptive", settings.trial, settings.adaptive, criterion=criterion))
    return rows


def _word(setting: str) -> str:
    """`gamma=0.5` becomes `gamma0.5`. A value with other characters stays as in `rule=x<5`."""
    key, _, value = setting.partition("=")
    return key + value if re.fullmatch(r"[\w.+-]*", value) else setting


def _no_sources(_: object) -> list[Source]:
    return []


def _nothing(*_: object) -> dict[str, Any]:
    return {}


@dataclass(frozen=True)
class Experiment:
    """An experiment, as `params.yaml` names it. All but `settings` are given by keyword.

    Attributes:
        settings: The class of its block in `params.yaml`, which must have a `data` key.
            `Grid[YourTrial]` is a ready-made one.
        prepare: `prepare(data, folders, out)` writes `train.h5`, `validation.h5` and `test.h5`
            into `out`, and describes them. `folders` has each source's folder by its name.
            If it also writes `pretrained.pt`, trials start from those weights.
        score: `score(model, batch, noise, scoring)` returns named values for each example. Those
            that are one number an example are the metrics. `weight_<metric>` weighs one's mean.
            `scoring` is the row's `validation` or `test`, by default a `Scoring`.
        sources: `sources(data)` lists the raw files that the `data` settings call for.
        stand_in: `stand_in(data)` returns a few made-up examples and the size of each split, from
            which `disco plan` estimates time and space while the data are not yet prepared.
        rows: `rows(settings)` lists the rows of the tables, each by `Row.of`. A `Grid` has them.
        extras: `extras(settings, data, models)` returns further results by name, such as samples
            for a figure. `data` is the prepared folder, and `models` has each row's selected model.
        reporting: Where its `Reporting` is, as `module:name`. The default is one table of all rows
            and metrics. It is a path, so that training stages need not import any plotting.
        scored_at_once: The size of the batches that `score` is given.
        export: `export(settings, data, models)` returns, for some rows, a model that
            `disco.load_model` can open. These are saved with the results, and logged to MLflow.
            Return only models whose intervals can be believed.
        gpu_share: How much of a GPU a trial takes where there are any, unless `params.yaml` says.
            With 0.25 four trials share one, and with 0 they use CPUs.
        preparing: `preparing(data)` returns a function that does the work of preparing a single
            made-up example. `disco plan` times it.
    """

    settings: type[Settings]
    _: KW_ONLY
    prepare: Callable[[Any, Mapping[str, Path], Path], Dataset]
    score: Callable[[Any, Batch, Noise, Any], Batch]
    sources: Callable[[Any], Sequence[Source]] = _no_sources
    stand_in: Callable[[Any], tuple[Batch, Mapping[str, int]]] | None = None
    rows: Callable[[Any], Sequence[Row]] = grid_rows
    extras: Callable[[Any, Path, Mapping[str, Any]], Mapping[str, Examples]] = _nothing
    reporting: str = "disco_pipelines.definition.reporting:PLAIN"
    scored_at_once: int = 64
    export: Callable[[Any, Path, Mapping[str, Any]], Mapping[str, Any]] = _nothing
    gpu_share: float = 1.0
    preparing: Callable[[Any], Callable[[], object]] | None = None

    def __post_init__(self) -> None:
        if not 0 <= self.gpu_share <= 1:
            raise ValueError(f"gpu_share must be from 0 to 1, not {self.gpu_share}")
        if self.rows is grid_rows and not issubclass(self.settings, Grid):
            raise ValueError("an Experiment needs `rows`, unless its settings are a Grid")

    def planned_rows(self, settings: Settings) -> list[Row]:
        """Returns its `rows`, with the settings' key `search` applied to them."""
        rows = with_search(self.rows(settings), settings)
        earlier: set[str] = set()
        for row in rows:
            if unknown := [name for name in row.starts_from if name not in earlier]:
                raise InputError(
                    f"{row.name} starts from {unknown[0]}, which is not an earlier row"
                )
            if row.name in earlier:
                raise InputError(f"two rows have the name {row.name}")
            earlier.add(row.name)
        return rows

    @property
    def scorer(self) -> Scorer:
        return Scorer(self.score, self.scored_at_once)
