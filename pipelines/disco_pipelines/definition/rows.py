"""A row of a table, and the search for its best settings.

`Axes` lists values to try, and `Search` adds ranges for Optuna, screening and a test of
convergence. `Row.of` applies either to a trial, which gives the row's candidates.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    AfterValidator,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from disco.errors import InputError
from disco_pipelines.definition.trial import Baseline, Scoring, TrialSettings
from disco_pipelines.records.params import spelling_hint
from disco_pipelines.records.settings import Settings, flatten
from disco_pipelines.records.trials import RowPlan, SweepRow

MAX_CANDIDATES, MAX_CONFIGURATIONS = 10_000, 1000
VALIDATION, TEST = Scoring(split="validation"), Scoring(split="test")
_CONVERGENCE_FACTORS = {"half": 0.5, "double": 2.0, None: None}


class Range(Settings):
    """The range of a setting, with both ends. A whole-number setting gets whole numbers."""

    low: float
    high: float
    log: bool = False

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.low > self.high:
            raise ValueError(f"low is {self.low:g}, which is above high")
        if self.log and self.low <= 0:
            raise ValueError("with log, low must be above zero")
        return self


def _distinct(values: list[Any]) -> list[Any]:
    """Drops repeats. It compares the values' text, since lists have no hash and 1 equals True."""
    return list({repr(value): value for value in values}.values())


Choices = Annotated[list[bool | int | float | str | None], Field(min_length=1)]
Dimension = Annotated[
    Annotated[Range, Tag("[range]")] | Annotated[Choices, Tag("[choices]")],
    Discriminator(lambda value: "[choices]" if isinstance(value, list) else "[range]"),
]
Values = Annotated[
    list[Any],
    Field(min_length=1),
    BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
    AfterValidator(_distinct),
]


def check_count(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise InputError(f"it has {count:,} candidates, and the limit is {MAX_CANDIDATES:,}")


def _check_key(key: str, known: Collection[str], prefix: str, fixed: Collection[str]) -> None:
    if key in fixed:
        raise InputError(f"{prefix}{key} tells the rows or seeds apart, or is fixed by the data")
    if key not in known:
        free = ", ".join(sorted(set(known) - set(fixed)))
        raise InputError(f"{prefix}{key} is not one of the trial's settings: {free}")


def _check_values(trial: Settings, key: str, values: Sequence[Any], prefix: str) -> None:
    try:
        trial.varied({key: values})
    except ValidationError as error:
        first = error.errors()[0]
        problem = first["msg"].removeprefix("Value error, ") + spelling_hint(first)
        raise InputError(f"{prefix}{key} cannot take all of {values}: {problem}") from None


class Axes(Settings):
    """The values to try, by dotted key of a trial: `{C: [0, 0.1], training.epochs: 5, seed: 0}`.

    A subclass may declare fields, such as an `Axis` whose values each make a row. Those are for
    the experiment to read, and are not tried.
    """

    model_config = ConfigDict(extra="allow")
    __pydantic_extra__: dict[str, Values] = Field(init=False)

    if TYPE_CHECKING:

        def __init__(self, **values: Any) -> None: ...

    @property
    def tried(self) -> dict[str, list[Any]]:
        return self.__pydantic_extra__

    @property
    def seed(self) -> list[int]:
        return self.tried.get("seed", [0])

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        check_count(math.prod(len(values) for _, values in self if isinstance(values, list)))
        return self

    def check(self, trial: Settings, prefix: str = "", fixed: Collection[str] = ()) -> None:
        """Refuses a key that the trial lacks or that is `fixed`, and values that it cannot take.

        The message starts with `prefix` and the key.
        """
        for key, values in self.tried.items():
            _check_key(key, flatten(trial.model_dump()), prefix, fixed)
            _check_values(trial, key, values, prefix)


class Search(Axes):
    """Values to try, and how to spend fewer trials on poor ones.

    Attributes:
        space: A range or a list of choices for some dotted keys of a trial. None skips a key.
            With any, Optuna's TPE sampler picks the settings, also among the values to try, and
            judges each such configuration by its mean over the seeds.
        configurations: How many it picks.
        batch: How many of those it proposes at once.
        random_first: How many are drawn at random, before TPE takes over.
        stop_from_epoch: From this epoch on, a configuration ends once its first seed is worse on
            validation than the median of the complete ones of earlier batches.
        screening: The share of its training for which each setting is tried, with one seed. Only
            a row's best setting is then trained in full, with all seeds.
        convergence: Trains each row's choice once more, for half or double the steps, to learn on
            validation what doubling them gains.
    """

    space: dict[str, Dimension | None] = {}
    configurations: int = Field(default=12, ge=1, le=MAX_CONFIGURATIONS)
    batch: int = Field(default=2, ge=1)
    random_first: int = Field(default=4, ge=0)
    sampler_seed: int = Field(default=0, ge=0, lt=2**32)
    stop_from_epoch: int | None = Field(default=None, ge=1)
    screening: float | None = Field(default=None, gt=0, lt=1)
    convergence: Literal["half", "double"] | None = None

    @property
    def dimensions(self) -> dict[str, Range | list[Any]]:
        """The settings that are searched, sorted so that their order in the file is irrelevant."""
        return {key: span for key, span in sorted(self.space.items()) if span is not None}

    def extremes(self, key: str, trial: Settings) -> list[Any]:
        """Returns a dimension's choices or its two ends, as the setting's type."""
        dimension = self.dimensions[key]
        if isinstance(dimension, list):
            return dimension
        ends, whole = (dimension.low, dimension.high), False
        try:
            trial.changed({key: dimension.high})
        except ValidationError as error:
            whole = error.errors()[0]["type"] == "int_type"
        return [int(end) if whole and end.is_integer() else end for end in ends]

    def check(self, trial: Settings, prefix: str = "", fixed: Collection[str] = ()) -> None:
        super().check(trial, prefix, fixed)
        for key in self.dimensions:
            _check_key(key, flatten(trial.model_dump()), f"{prefix}space.", {"seed", *fixed})
            _check_values(trial, key, self.extremes(key, trial), f"{prefix}space.")


class Adaptive(Search):
    """A `Search` that must have a `space`, for the key `adaptive` and for `Row.adaptive`."""

    @model_validator(mode="after")
    def _check_space(self) -> Self:
        if not self.dimensions:
            raise ValueError("its space has no setting to search")
        return self


class Searchable(Settings):
    """The base class of an experiment's block. Its key `search` applies to all rows alike."""

    # Left out where it is the default, so that the settings of stored results still match.
    search: Search = Field(default=Search(), exclude_if=lambda given: given == Search())

    def row_keys(self) -> Collection[str]:
        """The settings of a trial that tell rows apart or follow the data. None is searched."""
        return ()

    @model_validator(mode="after")
    def _check_search(self) -> Self:
        if key := next(iter(self.search.tried), None):  # Each row brings its own values.
            raise ValueError(f"search.{key} is not one of {', '.join(Search.model_fields)}")
        return self


@dataclass(frozen=True)
class Row:
    """A row of a table. It shows the mean over the seeds of its best setting on validation.

    Make one with `Row.of`. Rows may share trials, which are then trained only once.

    Attributes:
        name: Its name in the CSV, and that of its saved model.
        candidates: The trials to choose among, such as one for each weight decay and seed.
        validation: The `scoring` that `Experiment.score` is given on the validation split.
        test: The same for the test split.
        criterion: The metric whose lowest mean on validation selects the trial.
        starts_from: Earlier rows. Its trials start from the weights of their best selected trial.
        adaptive: A search with Optuna, which varies the row's single candidate.
        warning: Text to print before the search.
        refit: Whether the row competes for being trained again, on training and validation data.
        model: What its trials are called, if other rows share them.
        kind: A word of your choice, by which tables find related rows: `results.sweep.of_kind`.
        screening: The share of their training for which settings are tried; see `Search`.
        control: The test of convergence trains its choice once more, this many times as long.
            With 1 it is not tested, which suits a row that no claim compares.
        best_seed: Whether it shows its best seed on validation alone, as a paper may ask.
    """

    name: str
    candidates: Sequence[TrialSettings]
    validation: Settings = VALIDATION
    test: Settings = TEST
    criterion: str = "prob_loss"
    starts_from: Sequence[str] = ()
    adaptive: Adaptive | None = None
    warning: str = ""
    refit: bool = False
    model: str | None = None
    kind: str = ""
    screening: float | None = None
    control: float | None = None
    best_seed: bool = False

    @classmethod
    def of(
        cls,
        name: str,
        trial: TrialSettings,
        search: Axes,
        validation: Settings = VALIDATION,
        test: Settings = TEST,
        **options: Any,
    ) -> "Row":
        """Returns the row that looks for the best settings of `trial`, as `search` describes.

        Args:
            name: The row's name.
            trial: Has the settings that are not searched. Nothing tunes a `Baseline`.
            search: The values to try. A `Search` may add ranges, screening and convergence.
            validation: What `score` is told on validation. By default that is just the split.
            test: The same for the test.
            **options: Its other attributes.
        """
        if isinstance(trial, Baseline):
            seeds = None if trial.deterministic else search.tried.get("seed")
            search, options["refit"] = Axes(seed=seeds or trial.seed), False
        try:
            search.check(trial)
            row = cls(name, trial.varied(search.tried), validation, test, **options)
        except ValueError as error:
            raise InputError(f"{error} (in the row {name})") from None
        return _apply_search(row, search) if isinstance(search, Search) else row

    @property
    def size(self) -> int:
        """The most trials that it can have."""
        if self.adaptive:
            return self.adaptive.configurations * len(self.adaptive.seed)
        return len(self.candidates)

    @property
    def seeds(self) -> list[int]:
        seeds = self.adaptive.seed if self.adaptive else (trial.seed for trial in self.candidates)
        return list(dict.fromkeys(seeds))

    def axes(self) -> dict[str, list[Any]]:
        """Returns the values of each dotted key, but the seed, in which its candidates differ."""
        trials = [flatten(trial.model_dump(mode="json")) for trial in self.candidates]
        axes = {key: _distinct([trial[key] for trial in trials]) for key in trials[0]}
        return {key: values for key, values in axes.items() if len(values) > 1 and key != "seed"}

    def varied(self) -> list[str]:
        """Returns the dotted keys that it searches."""
        return list(self.adaptive.dimensions if self.adaptive else self.axes())

    def screened(self) -> "Row | None":
        """Returns the short trials that choose its setting, as a row, or None if there are none."""
        shorter = self.candidates[0].scaled(self.screening) if self.screening else {}
        if not shorter or not self.varied() or shorter.keys() & set(self.varied()):
            return None
        seed = self.seeds[0]
        trials = [trial for trial in self.candidates if self.adaptive or trial.seed == seed]
        adaptive = self.adaptive and self.adaptive.changed({"seed": [seed]})
        return self._part("screening", [trial.changed(shorter) for trial in trials], adaptive)

    def in_full(self, chosen: Mapping[str, Any]) -> "Row":
        """Returns the row after screening: the chosen setting, at full length with all seeds."""
        flat = flatten(chosen)
        template = self.candidates[0].changed({key: flat[key] for key in self.varied()})
        candidates = template.varied({"seed": self.seeds})
        return replace(self, candidates=candidates, adaptive=None, screening=None)

    def control_of(self, chosen: TrialSettings) -> "Row | None":
        """Returns the trial that tests the chosen one's convergence, as a row, if there is one."""
        changes = chosen.scaled(self.control) if self.control else {}
        return self._part("control", [chosen.changed(changes)], None) if changes else None

    def parts(self) -> list["Row"]:
        """Returns its screening, main trials and test of convergence, if the first one wins."""
        first, screening = self.candidates[0], self.screened()
        main = self.in_full(first.model_dump(mode="json")) if screening else self
        return [part for part in (screening, main, self.control_of(first)) if part]

    def _part(self, name: str, candidates: list[TrialSettings], adaptive: Adaptive | None) -> "Row":
        names = {"name": f"{self.name} {name}", "model": f"{self.model or self.name} {name}"}
        plain: dict[str, Any] = {"screening": None, "control": None, "refit": False, **names}
        return replace(self, candidates=candidates, adaptive=adaptive, **plain)


def with_search(rows: Sequence[Row], settings: Settings) -> list[Row]:
    """Applies an experiment's key `search` to all its rows, so that they compare fairly."""
    if not rows or not isinstance(settings, Searchable):
        return list(rows)
    known = {key for row in rows for key in _searchable_keys(row)}
    for key in settings.search.dimensions:
        _check_key(key, known, "search.space.", {"seed", *settings.row_keys()})
    return [_apply_search(row, settings.search) for row in rows]


def _searchable_keys(row: Row) -> set[str]:
    trial = row.candidates[0]
    return set() if isinstance(trial, Baseline) else set(flatten(trial.model_dump()))


def _apply_search(row: Row, search: Search) -> Row:
    """Adds the search's screening, test of convergence and ranges, where the row has none."""
    keys = _searchable_keys(row)
    if not keys:
        return row
    row = replace(
        row,
        screening=row.screening or search.screening,
        control=row.control or _CONVERGENCE_FACTORS[search.convergence],
    )
    ranges = {key: span for key, span in search.dimensions.items() if key in keys}
    if row.adaptive or not ranges:
        return row
    fields = search.model_dump(include=set(Search.model_fields))
    fields |= {"space": row.axes() | ranges, "seed": sorted(row.seeds)}
    try:
        adaptive = Adaptive.model_validate(fields)
        adaptive.check(row.candidates[0], "search.")
    except ValueError as error:
        raise InputError(f"{error} (in the row {row.name})") from None
    return replace(row, candidates=row.candidates[:1], adaptive=adaptive)


def is_baseline(row: SweepRow) -> bool:
    return row.settings.get("untuned") is True


def record_row(row: Row) -> SweepRow:
    """Returns the row's entry in a sweep, with its plan but no trials yet."""
    first, screening = row.candidates[0].model_dump(mode="json"), row.screened()
    main = row.in_full(first) if screening else row
    trials = [flatten(trial.model_dump(mode="json")) for trial in main.candidates]
    listed = [*main.axes(), "seed"]
    plan = RowPlan(
        settings=first,
        candidates=[{key: trial[key] for key in listed} for trial in trials],
        starts_from=list(row.starts_from),
        refit=row.refit,
    )
    if adaptive := main.adaptive:
        plan.configurations, plan.seeds = adaptive.configurations, adaptive.seed
        plan.space = adaptive.model_dump(mode="json")["space"]
    return SweepRow(
        name=row.name,
        kind=row.kind,
        plan=plan,
        scoring=row.validation.model_dump(mode="json"),
        criterion=row.criterion,
        varied=row.varied(),
        averaged=not row.best_seed,
        screening=record_row(screening) if screening else None,
    )
