"""Scores of sampled predictions, and ways to turn samples into one prediction."""

from disco.scoring.calibration import coverage, rank_histogram
from disco.scoring.coefficients import dissimilarity, energy_score
from disco.scoring.decisions import meu, random_sample, sample_mean
from disco.scoring.losses import euclidean
from disco.scoring.uncertainty import mean_and_sem

__all__ = [
    "coverage",
    "dissimilarity",
    "energy_score",
    "euclidean",
    "mean_and_sem",
    "meu",
    "random_sample",
    "rank_histogram",
    "sample_mean",
]
