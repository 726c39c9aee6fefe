"""Typed settings, and grids over them."""

import itertools
import json
from collections.abc import Iterable, Mapping
from functools import reduce
from operator import getitem
from typing import Annotated, Any, Self, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

T = TypeVar("T")


Axis = Annotated[
    list[T],
    Field(min_length=1),
    BeforeValidator(lambda value: value if isinstance(value, list) else [value]),
    AfterValidator(lambda values: sorted(set(values))),
]
"""The values that a grid tries for one setting. Their order and repeats mean nothing."""


class Settings(BaseModel):
    """The base class of all settings: a frozen pydantic model that refuses unknown keys."""

    model_config = ConfigDict(frozen=True, extra="forbid", strict=True, allow_inf_nan=False)

    def changed(self, changes: Mapping[str, Any]) -> Self:
        """Returns a validated copy with some values replaced, as `{"training.epochs": 5}`."""
        tree = self.model_dump(mode="json")
        for dotted, value in changes.items():
            *parents, key = dotted.split(".")
            reduce(getitem, parents, tree)[key] = value
        return self.model_validate_json(json.dumps(tree))

    def varied(self, axes: Mapping[str, Any]) -> list[Self]:
        """Returns a copy for each point of a grid, such as `{"C": [0, 0.1], "seed": [0, 1]}`."""
        points = itertools.product(*axes.values())
        return [self.changed(dict(zip(axes, point, strict=True))) for point in points]


def flatten(tree: Mapping[str, Any]) -> dict[str, Any]:
    """Returns nested settings by their dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in tree.items():
        if isinstance(value, Mapping):
            flat |= {f"{key}.{inner}": leaf for inner, leaf in flatten(value).items()}
        else:
            flat[key] = value
    return flat


def number(value: float) -> str:
    """Formats a number for a name or label, exactly and with no trailing `.0`."""
    return repr(value).removesuffix(".0")


def describe(settings: Mapping[str, Any], keys: Iterable[str]) -> list[str]:
    """Formats the values of some dotted keys for a label, such as `C=0.001`."""
    flat = flatten(settings)
    return [f"{key.rpartition('.')[2]}={flat[key]}".removesuffix(".0") for key in keys]
