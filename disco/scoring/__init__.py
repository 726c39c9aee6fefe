"""Scores of sampled predictions, and ways to turn samples into one prediction."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from disco.scoring.calibration import coverage, quantiles, rank_histogram
    from disco.scoring.coefficients import dissimilarity, energy_score
    from disco.scoring.decisions import meu, random_sample, sample_mean
    from disco.scoring.kernels import hamming_kernel, kernel_score, mixture_kernel_score
    from disco.scoring.label_decisions import best_labels
    from disco.scoring.losses import euclidean, manhattan, squared_euclidean
    from disco.scoring.minimisers import best_decision
    from disco.scoring.scorers import energy_scorer
    from disco.scoring.uncertainty import mean_and_sem

__all__ = [
    "best_decision",
    "best_labels",
    "coverage",
    "dissimilarity",
    "energy_score",
    "energy_scorer",
    "euclidean",
    "hamming_kernel",
    "kernel_score",
    "manhattan",
    "mean_and_sem",
    "meu",
    "mixture_kernel_score",
    "quantiles",
    "random_sample",
    "rank_histogram",
    "sample_mean",
    "squared_euclidean",
]

_MODULES = (
    *("uncertainty", "calibration", "coefficients", "decisions"),
    *("kernels", "label_decisions", "losses", "minimisers", "scorers"),
)


def __getattr__(name: str) -> Any:
    """Import on first use, since error bars need no torch."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    modules = (import_module(f"{__name__}.{module}") for module in _MODULES)
    return next(getattr(module, name) for module in modules if hasattr(module, name))


def __dir__() -> list[str]:
    return __all__
