"""The prepared splits of the OCR letters, by their folds."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from disco.datasets.ocr import ARCHIVE, MAX_LENGTH, NUM_WORDS, SHAPE, UNPACKED, read_ocr
from disco.errors import InputError
from disco.training.batches import Batch
from disco.training.split_files import write_split
from disco_pipelines.api import Dataset, Download, Settings, Source

Fold = Annotated[int, Field(ge=0, le=9)]

LETTERS = Source(
    "ocr-letters",
    {
        ARCHIVE: Download(
            f"https://ai.stanford.edu/~btaskar/ocr/{ARCHIVE}",
            "4ef9522ffeaa68cad889ad8d02ad3fca411fe6a656546c236a183866157b3b34",
        )
    },
    size=2 * 10**6,
    patterns=(UNPACKED,),
)


class OcrData(Settings):
    """The block `ocr.data`. With no source there are no rows, as nothing stands in for OCR."""

    shape: ClassVar = (MAX_LENGTH, *SHAPE)

    source: Literal["taskar"] | None
    validation_fold: Fold
    test_fold: Fold

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        if self.validation_fold == self.test_fold:
            raise ValueError("validation_fold and test_fold must differ")
        return self


def sources(data: OcrData) -> list[Source]:
    return [LETTERS] if data.source else []


def prepare(data: OcrData, folders: Mapping[str, Path], out: Path) -> Dataset:
    held = {"validation": data.validation_fold, "test": data.test_fold}
    if not data.source:
        for split in ("train", *held):
            write_split(out / f"{split}.h5", [], [])
        return Dataset(kind="substitute", description="none, as ocr.data.source is null")
    folder = folders[LETTERS.name]
    path = folder / (UNPACKED if (folder / UNPACKED).is_file() else ARCHIVE)
    arrays = read_ocr(path)
    numbers, folds = arrays.pop("number"), arrays.pop("fold")
    splits = {"train": ~np.isin(folds, list(held.values()))}
    splits |= {split: folds == fold for split, fold in held.items()}
    for split, rows in splits.items():
        if rows.sum() < 2:
            raise InputError(f"{path} has {rows.sum()} words for the {split} split")
        ids = [f"word/{number}" for number in numbers[rows]]
        write_split(out / f"{split}.h5", ids, [{k: each[rows] for k, each in arrays.items()}])
    return Dataset(
        kind="substitute",
        description=f"Taskar's OCR letters; "
        f"{' / '.join(f'{rows.sum():,}' for rows in splits.values())} words for training / "
        f"validation (fold {data.validation_fold}) / test (fold {data.test_fold})",
    )


def stand_in(data: OcrData) -> tuple[Batch, dict[str, int]]:
    generator = torch.Generator().manual_seed(0)
    mask = torch.arange(MAX_LENGTH) < torch.arange(3, MAX_LENGTH + 1)[:, None]
    images = 255 * torch.randint(2, (*mask.shape, *SHAPE), generator=generator).byte()
    labels = torch.randint(26, mask.shape, generator=generator)
    fold = NUM_WORDS // 10 if data.source else 0
    counts = {"train": 8 * fold, "validation": fold, "test": fold}
    return {"images": images, "labels": labels, "mask": mask}, counts
