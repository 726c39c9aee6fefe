"""The description of a search: values to try, ranges for Optuna, screening and convergence.

`Row.of` turns a trial and such a description into a row.
"""

import math
from collections.abc import Collection, Sequence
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
from disco_pipelines.records.params import spelling_hint
from disco_pipelines.records.settings import Settings, flatten

MAX_CANDIDATES, MAX_CONFIGURATIONS = 10_000, 1000


class Range(Settings):
    """Both ends are included. It gives whole numbers to a setting that is one."""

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


Choices = Annotated[list[bool | int | float | str | None], Field(min_length=1)]
Dimension = Annotated[
    Annotated[Range, Tag("[range]")] | Annotated[Choices, Tag("[choices]")],
    Discriminator(lambda value: "[choices]" if isinstance(value, list) else "[range]"),
]
Values = Annotated[
    list[Any],
    Field(min_length=1),
    BeforeValidator(lambda given: given if isinstance(given, list) else [given]),
    AfterValidator(lambda values: list({repr(value): value for value in values}.values())),
]


def check_count(count: int) -> None:
    if count > MAX_CANDIDATES:
        raise InputError(f"it has {count:,} candidates, and the limit is {MAX_CANDIDATES:,}")


def check_key(key: str, known: Collection[str], prefix: str, fixed: Collection[str]) -> None:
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
            check_key(key, flatten(trial.model_dump()), prefix, fixed)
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
        """A dimension's choices or its two ends, as the setting's type."""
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
            check_key(key, flatten(trial.model_dump()), f"{prefix}space.", {"seed", *fixed})
            _check_values(trial, key, self.extremes(key, trial), f"{prefix}space.")


class Adaptive(Search):
    """A `Search` that is sure to have a `space`, as the key `adaptive` must."""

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
