"""Prepares the 50 words, which are composed from glyphs, and Taskar's handwritten words."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from disco.datasets import words
from disco.datasets.words import (
    CHARS74K_ARCHIVE,
    CHARS74K_TREE,
    OCR_ARCHIVE,
    OCR_FILE,
    OCR_MAX_LENGTH,
    OCR_SHAPE,
    OCR_WORDS,
    from_chars74k,
    from_fonts,
    read_ocr,
)
from disco.errors import InputError
from disco.training.batches import Batch
from disco.training.split_files import write_split
from disco_pipelines.api import Dataset, Download, Settings, Source

NUM_LETTERS = 26

Count = Annotated[int, Field(ge=2, le=10**6)]
Fold = Annotated[int, Field(ge=0, le=9)]

_PATH = f"CVSSP/demos/chars74k/{CHARS74K_ARCHIVE}"
CHARS74K = Source(
    "chars74k",
    {
        CHARS74K_ARCHIVE: Download(
            f"https://info-ee.surrey.ac.uk/{_PATH}",
            "md5:85d157e0c58f998e1cda8def62bcda0d",
            mirrors=(f"http://www.ee.surrey.ac.uk/{_PATH}",),
        )
    },
    size=134 * 10**6,
    patterns=(f"{CHARS74K_TREE}/Sample*/img*.png",),
)
LETTERS = Source(
    "ocr-letters",
    {
        OCR_ARCHIVE: Download(
            f"https://ai.stanford.edu/~btaskar/ocr/{OCR_ARCHIVE}",
            "4ef9522ffeaa68cad889ad8d02ad3fca411fe6a656546c236a183866157b3b34",
        )
    },
    size=2 * 10**6,
    patterns=(OCR_FILE,),
)


class WordCounts(Settings):
    train: Count
    validation: Count
    test: Count


class WordData(Settings):
    """The block `words.data`."""

    shape: ClassVar = (words.LENGTH, words.SIDE, words.SIDE)

    source: Literal["chars74k", "fonts"]
    words: WordCounts
    seed: int = Field(ge=0)


def word_sources(data: WordData) -> list[Source]:
    return [CHARS74K] if data.source == "chars74k" else []


def prepare_words(data: WordData, folders: Mapping[str, Path], out: Path) -> Dataset:
    """Splits the glyphs before it composes words, so that no glyph is in two splits."""
    real = data.source == "chars74k"
    letters = from_chars74k(folders[CHARS74K.name]) if real else from_fonts()
    parts, counts = letters.split(data.seed), data.words.model_dump()
    for number, (split, count) in enumerate(counts.items()):
        ids = [f"{split}/{index + 1}" for index in range(count)]
        rng = np.random.default_rng((data.seed, number))
        write_split(out / f"{split}.h5", ids, words.compose(parts[number], count, rng))
    sizes = " / ".join(f"{count:,}" for count in counts.values())
    return Dataset(
        kind="synthetic",
        description=f"The 50 words, composed from {sum(len(part.letters) for part in parts):,} "
        f"glyphs of {'Chars74K' if real else 'fonts'}; {sizes} words for training / validation "
        "/ test",
    )


def word_stand_in(data: WordData) -> tuple[Batch, dict[str, int]]:
    (chunk,) = words.compose(from_fonts(), 64, np.random.default_rng(0))
    batch = {name: torch.from_numpy(values) for name, values in chunk.items()}
    return batch, data.words.model_dump()


def preparing_words(_: WordData) -> Callable[[], object]:
    letters, rng = from_fonts(), np.random.default_rng(0)
    return lambda: list(words.compose(letters, 1, rng))


class OcrData(Settings):
    """The block `ocr.data`. With no source there are no rows, since OCR has no generated form."""

    shape: ClassVar = (OCR_MAX_LENGTH, *OCR_SHAPE)

    source: Literal["taskar"] | None
    validation_fold: Fold
    test_fold: Fold

    @model_validator(mode="after")
    def _check_folds(self) -> Self:
        if self.validation_fold == self.test_fold:
            raise ValueError("validation_fold and test_fold must differ")
        return self


def ocr_sources(data: OcrData) -> list[Source]:
    return [LETTERS] if data.source else []


def prepare_ocr(data: OcrData, folders: Mapping[str, Path], out: Path) -> Dataset:
    held = {"validation": data.validation_fold, "test": data.test_fold}
    if not data.source:
        for split in ("train", *held):
            write_split(out / f"{split}.h5", [], [])
        return Dataset(kind="substitute", description="none, as ocr.data.source is null")
    folder = folders[LETTERS.name]
    path = folder / (OCR_FILE if (folder / OCR_FILE).is_file() else OCR_ARCHIVE)
    arrays = read_ocr(path)
    numbers, folds = arrays.pop("number"), arrays.pop("fold")
    splits = {"train": ~np.isin(folds, list(held.values()))}
    splits |= {split: folds == fold for split, fold in held.items()}
    for split, rows in splits.items():
        if rows.sum() < 2:
            raise InputError(f"{path} has {rows.sum()} words for the {split} split")
        ids = [f"word/{number}" for number in numbers[rows]]
        chunk = {name: values[rows] for name, values in arrays.items()}
        write_split(out / f"{split}.h5", ids, [chunk])
    return Dataset(
        kind="substitute",
        description=f"Taskar's OCR letters; "
        f"{' / '.join(f'{rows.sum():,}' for rows in splits.values())} words for training / "
        f"validation (fold {data.validation_fold}) / test (fold {data.test_fold})",
    )


def ocr_stand_in(data: OcrData) -> tuple[Batch, dict[str, int]]:
    generator = torch.Generator().manual_seed(0)
    mask = torch.arange(OCR_MAX_LENGTH) < torch.arange(3, OCR_MAX_LENGTH + 1)[:, None]
    images = 255 * torch.randint(2, (*mask.shape, *OCR_SHAPE), generator=generator).byte()
    labels = torch.randint(NUM_LETTERS, mask.shape, generator=generator)
    fold = OCR_WORDS // 10 if data.source else 0
    counts = {"train": 8 * fold, "validation": fold, "test": fold}
    return {"images": images, "labels": labels, "mask": mask}, counts
