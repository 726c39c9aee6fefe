"""Three multi-label sets of the Mulan collection, in their usual splits."""

from pathlib import Path
from typing import NamedTuple

import arff
import numpy as np
import pandas as pd
from numpy.typing import NDArray

from disco.errors import InputError


class Sizes(NamedTuple):
    inputs: int
    labels: int
    train: int
    test: int


SETS = {
    "emotions": Sizes(72, 6, 391, 202),
    "yeast": Sizes(103, 14, 1500, 917),
    "enron": Sizes(1001, 53, 1123, 579),
}


def read_multilabel(folder: Path, name: str, split: str) -> tuple[NDArray, NDArray]:
    """Reads the inputs and labels of `<name>-<split>.arff`, or of the same columns in a `.csv`."""
    sizes, path = SETS[name], folder / f"{name}-{split}.csv"
    try:
        if path.exists():
            table = pd.read_csv(path).to_numpy(float)
        else:
            path = path.with_suffix(".arff")
            text = path.read_text(encoding="utf-8-sig")
            table = np.array(arff.loads(text)["data"], float, ndmin=2)
    except (OSError, ValueError, arff.ArffException) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    inputs, labels = np.split(table, [sizes.inputs], axis=1)
    if len(table) < 2 or labels.shape[1] != sizes.labels or not np.isin(labels, (0, 1)).all():
        raise InputError(
            f"{path} must have rows of {sizes.inputs} inputs, then {sizes.labels} labels of 0 or 1"
        )
    return inputs, labels.astype(int)
