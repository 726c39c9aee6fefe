"""Networks that sample from p(y | x), and the scores that train and judge them."""

from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

from disco.migrations import OldModules

if TYPE_CHECKING:
    from disco import hands, scoring, structured
    from disco.generative.disconet import DiscoNet, DiscreteDiscoNet
    from disco.loading import load_model
    from disco.scoring import dissimilarity, energy_score, kernel_score, meu
    from disco.tabular.estimators import DiscoClassifier, DiscoMixed, DiscoRegressor

__all__ = [
    "DiscoClassifier",
    "DiscoMixed",
    "DiscoNet",
    "DiscoRegressor",
    "DiscreteDiscoNet",
    "dissimilarity",
    "energy_score",
    "hands",
    "kernel_score",
    "load_model",
    "meu",
    "scoring",
    "structured",
]

_HOMES = {
    "DiscoClassifier": "disco.tabular.estimators",
    "DiscoMixed": "disco.tabular.estimators",
    "DiscoNet": "disco.generative.disconet",
    "DiscoRegressor": "disco.tabular.estimators",
    "DiscreteDiscoNet": "disco.generative.disconet",
    "dissimilarity": "disco.scoring",
    "energy_score": "disco.scoring",
    "kernel_score": "disco.scoring",
    "load_model": "disco.loading",
    "meu": "disco.scoring",
}

OldModules.install()


def __getattr__(name: str) -> Any:
    """Imports a name on first use, so that commands which need no torch start at once."""
    if name not in __all__:
        raise AttributeError(f"module 'disco' has no attribute {name!r}")
    return resolve_name(f"{_HOMES[name]}:{name}" if name in _HOMES else f"disco.{name}:")


def __dir__() -> list[str]:
    return __all__
