"""The energy score as a scorer for scikit-learn."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from disco.scoring.coefficients import energy_score

_SAMPLES = 100


def energy_scorer(
    estimator: Any, X: ArrayLike, y: ArrayLike, sample_weight: ArrayLike | None = None
) -> float:
    """Minus the mean energy score, so that greater is better. Pass it as `scoring=`.

    A search then judges the whole distribution, where the default R² sees only its mean.

    Args:
        estimator: A fitted `DiscoRegressor`, or a `Pipeline` that ends in one.
        X: The inputs.
        y: The true targets, (N,) or (N, D).
        sample_weight: How much each row counts.
    """
    from sklearn.utils import check_consistent_length

    check_consistent_length(X, y, sample_weight)
    while hasattr(estimator, "steps"):
        X = estimator[:-1].transform(X) if len(estimator) > 1 else X
        estimator = estimator[-1]
    truth, done, scores = estimator.true_values(y), 0, []
    for samples in estimator.iter_samples(X, _SAMPLES, random_state=0):
        own = truth[done : (done := done + len(samples))]
        scores += energy_score(samples, np.nan_to_num(own)).tolist()
    known = ~np.isnan(truth).any(1)
    weights = np.ones(len(truth)) if sample_weight is None else np.array(sample_weight)
    return -float(np.average(np.array(scores)[known], weights=weights[known]))
