"""Upgrades the models that earlier releases stored: `.disco` files by version, and pickles.

The pipeline's documents have their own, in `disco_pipelines.records.migrations`.
"""

import math
import re
import sys
from collections.abc import Mapping
from dataclasses import asdict
from importlib.machinery import ModuleSpec
from pkgutil import resolve_name
from types import ModuleType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from torch import Tensor

_RENAMED_IN_VERSION_3 = {
    "amounts": "numeric",
    "choices": "discrete",
    "donors": "imputer",
    "gain": "inverse_std",
    "guides": "base",
    "known": "label_sets",
    "members": "ensemble",
    "smooth": "net",
}
_OLD_MODULES = re.compile(
    r"disco\.(tables|generative\.(classifier|discrete|members|regressor|scaling|tablenet|tabular))"
    r"(\.\w+)?"
)
_OLD_CLASSES = {
    "DiscoClassifier": "disco.tabular.estimators:DiscoClassifier",
    "DiscoRegressor": "disco.tabular.estimators:DiscoRegressor",
    "DiscreteDiscoNet": "disco:DiscreteDiscoNet",
    "TableModel": "disco.tabular.estimators:DiscoMixed",
}


def upgrade_hand_description(about: Mapping[str, Any]) -> Mapping[str, Any]:
    """Upgrades a hand model's description from version 1 or 2, in which all hands were NYU's."""
    if about["format"] > 2:
        return about
    nyu = {
        "skeleton": asdict(resolve_name("disco.hands.skeleton:NYU_SKELETON")),
        "camera": (588.03, 587.07, 320.0, 240.0),
        "frame_size": (640, 480),
    }
    return {**about, **nyu, "test_samples": None, "widening": 1.0}


def upgrade_table_weights(state: Mapping[str, "Tensor"]) -> Mapping[str, "Tensor"]:
    """Upgrades a table model's state dict. Its keys show the version, which trials do not store."""
    if "kinds" not in state:
        state = _version_1_to_2(state)
    if "uncertain_trend" not in state:
        state = _version_2_to_3(state)
    return state


def _version_1_to_2(state: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Version 1 is one bare network, whose targets may be any number."""
    scale = state["scale"]
    kinds = [[-math.inf, math.inf, 0, 0, 0, 0, 0, 0, knee or 1, 0] for knee in scale.tolist()]
    net = {"stretch": 0 * state["spread"], **state}
    return {"kinds": scale.new_tensor(kinds)} | {f"amounts.net.{k}": v for k, v in net.items()}


def _version_2_to_3(state: Mapping[str, "Tensor"]) -> dict[str, "Tensor"]:
    """Version 2 has other names for the parts, and carries a trend on without doubt."""
    renamed = {
        ".".join(_RENAMED_IN_VERSION_3.get(word, word) for word in key.split(".")): values
        for key, values in state.items()
    }
    return renamed | {"uncertain_trend": state["kinds"].new_zeros(()).bool()}


class OldModules:
    """An import hook that lets pickle find the classes which earlier releases had in other modules.

    A part of a network comes back as a plain `nn.Module`, since the estimator's `__setstate__`
    needs only its state dict.
    """

    @classmethod
    def install(cls) -> None:
        sys.meta_path.append(cls())

    def find_spec(self, name: str, *_: object) -> ModuleSpec | None:
        loader: Any = self
        return ModuleSpec(name, loader, is_package=True) if _OLD_MODULES.fullmatch(name) else None

    def create_module(self, _: ModuleSpec) -> None:
        """Asks for an ordinary module."""

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = _old_class


def _old_class(name: str) -> Any:
    if not name.lstrip("_")[:1].isupper():
        raise AttributeError(f"{name} has moved to disco.tabular")
    if name == "Columns":  # Its fields are all that is needed.
        return type(name, (), {})
    return resolve_name(_OLD_CLASSES.get(name, "torch.nn:Module"))
