"""How a search spends its trials: ranges for Optuna, screening, and a test of convergence."""

from collections.abc import Collection
from typing import Annotated, Any, Literal, Self

from pydantic import Discriminator, Field, Tag, ValidationError, model_validator

from disco_pipelines.records.settings import Axis, Settings, flatten

MAX_CONFIGURATIONS = 1000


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


class Adaptive(Settings):
    """An adaptive search, in which Optuna's TPE sampler proposes settings a batch at a time.

    Attributes:
        space: A range or a list of choices for some dotted keys of a trial. None skips a key.
        seed: Each configuration is judged by its mean over these.
        random_first: How many configurations are drawn at random, before TPE takes over.
        stop_from_epoch: From this epoch on, a configuration ends once its first seed is worse on
            validation than the median of the complete ones of earlier batches.
    """

    space: dict[str, Dimension | None]
    seed: Axis[Annotated[int, Field(ge=0)]]
    configurations: int = Field(ge=1, le=MAX_CONFIGURATIONS)
    batch: int = Field(ge=1)
    random_first: int = Field(ge=0)
    sampler_seed: int = Field(ge=0, lt=2**32)
    stop_from_epoch: int | None = Field(ge=1)

    @property
    def dimensions(self) -> dict[str, Range | list[Any]]:
        """The settings that are searched, sorted so that their order in the file is irrelevant."""
        return {key: each for key, each in sorted(self.space.items()) if each is not None}

    def extremes(self, key: str, template: Settings) -> list[Any]:
        """A dimension's choices or its two ends, as the setting's type."""
        dimension = self.dimensions[key]
        if isinstance(dimension, list):
            return dimension
        ends, whole = (dimension.low, dimension.high), False
        try:
            template.changed({key: dimension.high})
        except ValidationError as error:
            whole = error.errors()[0]["type"] == "int_type"
        return [int(end) if whole and end.is_integer() else end for end in ends]

    def check(
        self, template: Settings, fixed: Collection[str] = (), block: str = "adaptive"
    ) -> None:
        """Refuse a space that varies a `fixed` key, or holds what such trials do not take."""
        known = [key for key in flatten(template.model_dump()) if key not in {"seed", *fixed}]
        if not self.dimensions:
            raise ValueError(f"{block}.space has no setting to search")
        for key in self.dimensions:
            if key not in known:
                raise ValueError(f"{block}.space.{key} is not one of {', '.join(known)}")
            for value in self.extremes(key, template):
                try:
                    template.changed({key: value})
                except ValidationError as error:
                    problem = error.errors()[0]["msg"].removeprefix("Value error, ")
                    raise ValueError(f"{block}.space.{key} reaches {value!r}: {problem}") from None


class Search(Settings):
    """The key `search` of an experiment. It applies to all rows alike, so that they compare fairly.

    Attributes:
        space: Ranges or choices for some dotted keys of a trial, which Optuna then searches in
            place of each row's grid. That and the next five are as in `Adaptive`.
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


class Searchable(Settings):
    """Settings that take the key `search`. Subclass it for an experiment's block."""

    # Left out where it is the default, so that the settings of stored results still match.
    search: Search = Field(default=Search(), exclude_if=lambda given: given == Search())

    def row_keys(self) -> Collection[str]:
        """The settings of a trial that tell rows apart or follow the data. None is searched."""
        return ()
