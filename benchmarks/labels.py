"""DiscoClassifier beside three peers, on three public multi-label sets in their usual splits.

DISCO_DATA=… .venv/bin/python benchmarks/labels.py [--validate] [SET ...]
"""

import argparse
import itertools
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.preprocessing import StandardScaler

import disco
from disco.datasets.multilabel import SETS, read_multilabel

SEEDS, SAMPLES = range(3), 200

Answer = tuple[NDArray, NDArray]
"""Samples (N, K, T), and the decisions (N, T) for whole sets."""
Method = Callable[[NDArray, NDArray, NDArray, int], Answer]


def ours(x: NDArray, y: NDArray, new: NDArray, seed: int) -> Answer:
    model = disco.DiscoClassifier(random_state=seed).fit(x, y)
    return model.sample(new, SAMPLES, random_state=seed), model.predict(new, loss="subset")


def logistic(x: NDArray, y: NDArray, new: NDArray, seed: int, C: float, *, chain: bool) -> Answer:
    """A logistic regression for each label. In a chain, each also sees the labels before it."""
    rng, scaler = np.random.default_rng(seed), StandardScaler().fit(x)
    # The inputs are shrunk, so that one penalty suits them and the few labels alike.
    x, new = (np.sqrt(C) * scaler.transform(rows) for rows in (x, new))
    samples = np.zeros((len(new), SAMPLES, y.shape[1]), int)
    order = rng.permutation(y.shape[1]) if chain else np.arange(y.shape[1])
    for turn, at in enumerate(order):
        if y[:, at].any():
            before = order[: turn * chain]
            model = LogisticRegression(max_iter=500).fit(np.hstack([x, y[:, before]]), y[:, at])
            own, linked = np.split(model.coef_[0], [x.shape[1]])
            odds = (new @ own + model.intercept_)[:, None] + samples[..., before] @ linked
            samples[..., at] = rng.logistic(size=odds.shape) < odds
    return samples, commonest(samples) if chain else samples.mean(1) > 0.5


def forest(x: NDArray, y: NDArray, new: NDArray, seed: int, leaf: int) -> Answer:
    """Each tree gives all labels of a training row in its leaf, and so samples them jointly."""
    rng = np.random.default_rng(seed)
    model = RandomForestClassifier(SAMPLES, min_samples_leaf=leaf, random_state=seed).fit(x, y)
    drawn = []
    for known, wanted in zip(model.apply(x).T, model.apply(new).T, strict=True):
        order = known.argsort()
        ends = (known[order].searchsorted(wanted, side) for side in ("left", "right"))
        drawn.append(y[order[rng.integers(*ends)]])
    return (samples := np.stack(drawn, axis=1)), commonest(samples)


def commonest(samples: NDArray) -> NDArray:
    counted = (np.unique(drawn, axis=0, return_counts=True) for drawn in samples)
    return np.array([sets[counts.argmax()] for sets, counts in counted])


def tuned(method: Callable[..., Answer], settings: list[float]) -> Method:
    """With the setting that is best on a fifth of the training rows."""

    def fit(x: NDArray, y: NDArray, new: NDArray, seed: int) -> Answer:
        known_x, held_x, known_y, held_y = train_test_split(x, y, test_size=0.2, random_state=seed)
        losses = [score(method(known_x, known_y, held_x, seed, s)[0], held_y) for s in settings]
        return method(x, y, new, seed, settings[np.argmin(losses)])

    return fit


def score(samples: NDArray, truth: NDArray) -> float:
    """Between vectors of 0 and 1, the Euclidean distance is the root of the Hamming loss."""
    return disco.energy_score(samples.astype("f4"), truth.astype("f4")).mean().item()


PENALTIES = [0.001, 0.003, 0.01, 0.03, 0.1]
METHODS: dict[str, Method] = {
    "DiscoClassifier": ours,
    "Independent": tuned(partial(logistic, chain=False), PENALTIES),
    "Chains": tuned(partial(logistic, chain=True), PENALTIES),
    "Forest": tuned(forest, [1, 3, 10]),
}


def read(name: str, split: str) -> tuple[NDArray, NDArray]:
    return read_multilabel(Path(os.environ["DISCO_DATA"], "multilabel"), name, split)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--validate", action="store_true", help="score a quarter of `train`")
    given = parser.parse_args()
    for name, (title, method) in itertools.product(given.sets, METHODS.items()):
        found = []
        for seed in SEEDS:
            x, y = read(name, "train")
            if given.validate:
                x, new, y, truth = train_test_split(x, y, test_size=0.25, random_state=seed)
            else:
                new, truth = read(name, "test")
            began = time.process_time()
            samples, best = method(x, y, new, seed)
            seconds = time.process_time() - began
            found.append([score(samples, truth), 100 * (best == truth).all(1).mean(), seconds])
        means = "{:.4f}{:6.1f}% of sets right{:5.0f} s".format(*np.mean(found, axis=0))
        print(f"{name:<10}{title:<17}{means}", flush=True)
