"""The prepared splits of the 50 words. No glyph is in two of them."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, ClassVar, Literal

import numpy as np
import torch
from pydantic import Field

from disco.datasets import glyphs, words
from disco.training.batches import Batch
from disco.training.split_files import write_split
from disco_pipelines.api import Dataset, Download, Settings, Source

Count = Annotated[int, Field(ge=2, le=10**6)]

_PATH = f"CVSSP/demos/chars74k/{glyphs.CHARS74K_ARCHIVE}"
CHARS74K = Source(
    "chars74k",
    {
        glyphs.CHARS74K_ARCHIVE: Download(
            f"https://info-ee.surrey.ac.uk/{_PATH}",
            "md5:85d157e0c58f998e1cda8def62bcda0d",
            mirrors=(f"http://www.ee.surrey.ac.uk/{_PATH}",),
        )
    },
    size=134 * 10**6,
    patterns=(f"{glyphs.CHARS74K_TREE}/Sample*/img*.png",),
)


class WordCounts(Settings):
    train: Count
    validation: Count
    test: Count


class ComposedData(Settings):
    shape: ClassVar = (words.LENGTH, words.SIDE, words.SIDE)

    source: Literal["chars74k", "fonts"]
    words: WordCounts
    seed: int = Field(ge=0)


def sources(data: ComposedData) -> list[Source]:
    return [CHARS74K] if data.source == "chars74k" else []


def prepare(data: ComposedData, folders: Mapping[str, Path], out: Path) -> Dataset:
    real = data.source == "chars74k"
    letters = glyphs.from_chars74k(folders[CHARS74K.name]) if real else glyphs.from_fonts()
    parts, counts = letters.split(data.seed), data.words.model_dump()
    for number, (split, count) in enumerate(counts.items()):
        ids = [f"{split}/{index + 1}" for index in range(count)]
        rng = np.random.default_rng((data.seed, number))
        write_split(out / f"{split}.h5", ids, words.compose(parts[number], count, rng))
    return Dataset(
        kind="synthetic",
        description=f"The 50 words, composed from {sum(len(part.letters) for part in parts):,} "
        f"glyphs of {'Chars74K' if real else 'fonts'}; "
        f"{' / '.join(f'{count:,}' for count in counts.values())} words for training / validation "
        f"/ test",
    )


def stand_in(data: ComposedData) -> tuple[Batch, dict[str, int]]:
    (chunk,) = words.compose(glyphs.from_fonts(), 64, np.random.default_rng(0))
    return {name: torch.from_numpy(each) for name, each in chunk.items()}, data.words.model_dump()


def preparing(_: ComposedData) -> Callable[[], object]:
    letters, rng = glyphs.from_fonts(), np.random.default_rng(0)
    return lambda: list(words.compose(letters, 1, rng))
