"""The prepared splits. Each holds the rows of all sets, padded to the widest one."""

from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, NonNegativeInt, field_validator
from torch import Tensor

from disco.datasets.multilabel import SETS, read_multilabel
from disco.training.batches import as_batch
from disco_pipelines.api import Batch, Dataset, Download, Settings, Source, write_split

SetName = Literal["emotions", "yeast", "enron"]

_NAME = "multilabel"
_MULAN = "tsoumakas/mulan/43f6389095ad71984264db4387a8074b22bc7d4a/data/multi-label"
_INPUTS, _LABELS, *_ = map(max, zip(*SETS.values(), strict=True))


class LabelData(Settings):
    """The block `labels.data`. With no sets the table is empty, as there are no generated data."""

    sets: list[SetName]
    validation: float = Field(gt=0, le=0.25)
    seed: NonNegativeInt

    @field_validator("sets")
    @classmethod
    def _without_repeats(cls, sets: list[SetName]) -> list[SetName]:
        return list(dict.fromkeys(sets))

    def held_out(self, rows: int) -> int:
        return max(2, round(self.validation * rows))


def sources(data: LabelData) -> list[Source]:
    downloads = {
        file: Download(f"https://raw.githubusercontent.com/{_MULAN}/{name}/{file}", None)
        for name in data.sets
        for file in (f"{name}-train.arff", f"{name}-test.arff")
    }
    source = Source(_NAME, downloads, size=10**6 * len(data.sets), patterns=("*.csv", "*.arff"))
    return [source] if downloads else []


def prepare(data: LabelData, folders: Mapping[str, Path], out: Path) -> Dataset:
    splits: dict[str, tuple[list[str], list[dict[str, NDArray]]]] = {
        split: ([], []) for split in ("train", "validation", "test")
    }
    for name in data.sets:
        known, new = (read_multilabel(folders[_NAME], name, file) for file in ("train", "test"))
        order = np.random.default_rng(data.seed).permutation(len(known[0]))
        validation, train = map(np.sort, np.split(order, [data.held_out(len(order))]))
        test = np.arange(len(new[0]))
        parts = ("train", known, train), ("train", known, validation), ("test", new, test)
        for (ids, chunks), (file, (x, y), rows) in zip(splits.values(), parts, strict=True):
            ids += [f"{name}-{file}/{at + 1}" for at in rows]
            chunks.append(_padded(name, x[rows], y[rows]))
    for split, (ids, chunks) in splits.items():
        write_split(out / f"{split}.h5", ids, chunks)
    counts = " / ".join(f"{len(ids):,}" for ids, _ in splits.values())
    about = f"Mulan's {', '.join(data.sets)}; {counts} rows for training / validation / test"
    empty = "none, as labels.data.sets is empty"
    return Dataset(kind="substitute", description=about if data.sets else empty)


def stand_in(data: LabelData) -> tuple[Batch, dict[str, int]]:
    rng, chosen = np.random.default_rng(0), [SETS[name] for name in data.sets]
    parts = [
        _padded(name, rng.random((40, sizes.inputs)), rng.integers(2, size=(40, sizes.labels)))
        for name, sizes in SETS.items()
    ]
    held = sum(data.held_out(sizes.train) for sizes in chosen)
    train, test = sum(sizes.train for sizes in chosen), sum(sizes.test for sizes in chosen)
    arrays = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    return as_batch(arrays), {"train": train - held, "validation": held, "test": test}


def rows_of(name: str, batch: Batch) -> tuple[Tensor, Batch]:
    """Returns a mask of one set's examples, and those examples as a table's model takes them."""
    own, sizes = batch["set"][:, 0] == list(SETS).index(name), SETS[name]
    numbers, target = batch["numbers"][own, : sizes.inputs], batch["labels"][own, : sizes.labels]
    return own, {
        "numbers": numbers.double(),
        "categories": target[:, :0].long(),
        "target": target.double(),
        "classes": torch.full_like(target, 2),
    }


def _padded(name: str, inputs: NDArray, labels: NDArray) -> dict[str, NDArray]:
    return {
        "set": np.full((len(inputs), 1), list(SETS).index(name), np.int8),
        "numbers": np.pad(inputs, [(0, 0), (0, _INPUTS - inputs.shape[1])]).astype(np.float32),
        "labels": np.pad(labels, [(0, 0), (0, _LABELS - labels.shape[1])]).astype(np.int8),
    }
