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
    from disco.scoring.uncertainty import error_bar, mean_and_sem

__all__ = [
    "best_decision",
    "best_labels",
    "coverage",
    "dissimilarity",
    "energy_score",
    "energy_scorer",
    "error_bar",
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

_HOMES = {
    "best_decision": "minimisers",
    "best_labels": "label_decisions",
    "coverage": "calibration",
    "dissimilarity": "coefficients",
    "energy_score": "coefficients",
    "energy_scorer": "scorers",
    "error_bar": "uncertainty",
    "euclidean": "losses",
    "hamming_kernel": "kernels",
    "kernel_score": "kernels",
    "manhattan": "losses",
    "mean_and_sem": "uncertainty",
    "meu": "decisions",
    "mixture_kernel_score": "kernels",
    "quantiles": "calibration",
    "random_sample": "decisions",
    "rank_histogram": "calibration",
    "sample_mean": "decisions",
    "squared_euclidean": "losses",
}


def __getattr__(name: str) -> Any:
    """Import on first use, since error bars need no torch, and training needs no SciPy."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
