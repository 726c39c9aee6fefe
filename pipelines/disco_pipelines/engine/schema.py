"""The bases of all typed settings, and of all stored JSON documents."""

import hashlib
import itertools
import json
import math
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import getitem
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from disco.errors import InputError
from disco.files import AnyPath, check_format, write_whole

if TYPE_CHECKING:
    from disco_pipelines.engine.storage import Place

T = TypeVar("T")
MAX_CANDIDATES = 10_000

DataKind = Literal["original", "substitute", "synthetic"]

Axis = Annotated[
    list[T],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(lambda values: sorted(set(values))),
]
"""The values that a grid tries for one setting. Their order and repeats mean nothing."""


class Settings(BaseModel):
    """Frozen, typed, and with no room for an unknown key."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """A checked copy, with other values for some dotted keys."""
        tree = self.model_dump(mode="json")
        for dotted, value in changes.items():
            *parents, key = dotted.split(".")
            reduce(getitem, parents, tree)[key] = value
        return self.model_validate_json(json.dumps(tree))

    def varied(self, axes: Mapping[str, Any]) -> list[Self]:
        """A copy for each point of a grid over dotted keys."""
        points = itertools.product(*axes.values())
        return [self.changed(dict(zip(axes, point, strict=True))) for point in points]


class Axes(Settings):
    """A grid, whose fields are each an `Axis`."""

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if (count := self._count()) > MAX_CANDIDATES:
            raise ValueError(f"it has {count:,} candidates, and the limit is {MAX_CANDIDATES:,}")
        return self

    def _count(self) -> int:
        return math.prod(len(values) for _, values in self)


class Document(BaseModel):
    """A JSON file with a format version."""

    format: int = 1

    def write(self, path: AnyPath) -> None:
        write_whole(path, f"{self.model_dump_json(indent=1)}\n".encode())

    @classmethod
    def read(cls, path: AnyPath) -> Self:
        if (document := cls.find(path)) is None:
            raise InputError(f"{path} is missing: run `dvc repro`")
        return document

    @classmethod
    def find(cls, path: AnyPath) -> Self | None:
        try:
            content = json.loads(path.read_bytes())
            check_format(path, content["format"], cls.model_fields["format"].default)
            return cls.model_validate(content)
        except FileNotFoundError:
            return None
        except InputError:
            raise
        except (ValueError, KeyError, TypeError) as error:
            raise InputError(f"{path} is damaged: delete it, and run `dvc repro`") from error


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": each for inner, each in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def number(value: float) -> str:
    """The shortest text that tells a value from every other."""
    return repr(value).removesuffix(".0")


def describe(settings: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """Some dotted keys' values in few words, such as `C=0.001`."""
    flat = flatten(settings)
    return [f"{key.rpartition('.')[2]}={flat[key]}".removesuffix(".0") for key in keys]


def digest(*parts: Any) -> str:
    """A hash of plain values and settings."""
    text = json.dumps(parts, sort_keys=True, default=lambda part: part.model_dump(mode="json"))
    return hashlib.sha256(text.encode()).hexdigest()


def hash_file(path: "Place") -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
