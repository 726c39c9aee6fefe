"""What `disco predict` writes for a table: the columns' names, and their values in chunks."""

import sys
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from torch import Tensor

from disco.errors import InputError
from disco.generative.regressor import DiscoRegressor, Point, samples_for, summaries
from disco.generative.tabular.estimator import TableModel
from disco.scoring.label_decisions import LabelLoss
from disco.scoring.losses import euclidean
from disco.tables.scores import embedded

Written = tuple[list[str], Iterator[list[NDArray]]]


def points(
    model: TableModel, inputs: pd.DataFrame, point: Point, levels: list[float], ends: NDArray | None
) -> Written:
    """For each number, its prediction, its quantiles, and any `ends` (N, 2, D) of an interval.

    For each label, its prediction, and the probability of each class.
    """
    suffixes = ["", *(f"_q{level}" for level in levels), *["_low", "_high"] * (ends is not None)]
    numeric = [at for at, count in enumerate(model.network_.classes) if not count]
    names = [model.target_names_[at] + suffix for at in numeric for suffix in suffixes]
    for name, classes in model.labels_.items():
        names += [name, *(f"{name}_p_{each}" for each in classes)]

    def distance(a: Tensor, b: Tensor) -> Tensor:
        return euclidean(*(embedded(each, model.network_.classes) for each in (a, b)))

    def of_numbers() -> Iterator[list[NDArray]]:
        """Ends with the codes of the labels in the same sample, if one is picked."""
        done = 0
        for found in summaries(model, inputs, count, point, levels, distance):
            own = slice(done, done := done + len(found))
            values = found.numpy() if ends is None else np.hstack([found.numpy(), ends[own]])
            yield [*values.T[numeric].reshape(-1, len(values)), *values[:, 0].T[picked]]

    def of_labels() -> Iterator[list[NDArray]]:
        loss: LabelLoss = "subset" if point == "meu" and not numeric else "hamming"
        for each in model.even_batches(inputs, count):
            best, means = (values.numpy() for values in model.network_.decide(*each, loss))
            yield [
                column
                for at, classes in enumerate(model.labels_.values())
                for column in (classes[best[:, at]], *means[:, at, : len(classes)].T)
            ]

    count = samples_for(levels)
    picked = [at for at, size in enumerate(model.network_.classes) if size and point == "meu"]
    if not (numeric and model.labels_):
        return names, of_numbers() if numeric else of_labels()
    # The two come in chunks of different lengths.
    numbers, labels = (
        list(map(np.concatenate, zip(*each, strict=True))) for each in (of_numbers(), of_labels())
    )
    split = len(numbers) - len(picked)
    columns = numbers[:split] + labels
    for (name, classes), codes in zip(model.labels_.items(), numbers[split:], strict=False):
        columns[names.index(name, split)] = classes[codes.astype(int)]
    return names, iter([columns])


def ends(model: DiscoRegressor, inputs: pd.DataFrame, level: float, joint: bool) -> NDArray:
    if model.labels_:
        raise InputError("--interval is for targets that are all numbers")
    if model.calibration_ is None:
        raise InputError("--interval needs a model from `disco fit --conformal`")
    with warnings.catch_warnings(record=True) as caught:
        found = model.predict_interval(inputs, level, conformal=True, joint=joint)
    for each in caught:
        print(f"Note: {each.message}", file=sys.stderr)
    return np.stack(found, axis=1).reshape(len(inputs), 2, -1)


def samples(model: TableModel, inputs: pd.DataFrame, count: int, seed: int) -> Written:
    def chunks() -> Iterator[list[NDArray]]:
        done = 0
        for drawn in model.iter_samples(inputs, count, random_state=seed):
            rows, draws = np.indices(drawn.shape[:2]).reshape(2, -1) + 1
            yield [done + rows, draws, *drawn.reshape(len(rows), -1).T]
            done += len(drawn)

    return ["row_number", "sample_number", *model.target_names_], chunks()
