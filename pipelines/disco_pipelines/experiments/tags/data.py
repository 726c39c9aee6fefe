"""Prepares the tagged images, or the features that the backbone's frozen stages give for them."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import Field, model_validator
from tqdm import tqdm

from disco.datasets.tags import (
    IMAGES_ARCHIVE,
    MIN_SIZE,
    MIRFLICKR_TAGS,
    NUM_IMAGES,
    SCENE_TAGS,
    TAGS_ARCHIVE,
    Mirflickr,
    TaggedScenes,
    open_mirflickr,
)
from disco.devices import on_all_cores
from disco.errors import InputError
from disco.structured.backbones import NUM_STAGES, Backbone, Stages, backbone
from disco.training.batches import Batch
from disco.training.checkpoints import save_state
from disco.training.split_files import write_split
from disco_pipelines.api import PRETRAINED, DataKind, Dataset, Download, Settings, Source
from disco_pipelines.experiments.structured.weights import WEIGHTS

GALLERY = "gallery"
_SHOWN, _AT_ONCE = 8, 32
NUM_TAGS = 38
NAMES = {"mirflickr": MIRFLICKR_TAGS, "scenes": SCENE_TAGS}

_LEIDEN = "press.liacs.nl/mirflickr/mirflickr25k.v3b"

MIRFLICKR = Source(
    "mirflickr",
    {
        name: Download(f"https://{_LEIDEN}/{name}", f"md5:{md5}", (f"http://{_LEIDEN}/{name}",))
        for name, md5 in {
            IMAGES_ARCHIVE: "a23d0a8564ee84cda5622a6c2f947785",
            TAGS_ARCHIVE: "aa0138c79892b1b670184d142380948f",
        }.items()
    },
    size=31 * 10**8,
    patterns=("mirflickr/im*.jpg", "annotations/*.txt", IMAGES_ARCHIVE, TAGS_ARCHIVE),
)


Span = Annotated[list[Annotated[int, Field(ge=1, le=10**6)]], Field(min_length=2, max_length=2)]


class Spans(Settings):
    """The numbers of each split's first and last image."""

    train: Span
    validation: Span
    test: Span

    @model_validator(mode="after")
    def _check_apart(self) -> Self:
        ends = list(itertools.chain(*sorted(span for _, span in self)))
        if any(a >= b for a, b in itertools.pairwise(ends)):
            raise ValueError("each split must be [first, last], rising, and overlap no other")
        return self

    def ranges(self) -> dict[str, range]:
        return {split: range(first, last + 1) for split, (first, last) in self}


class TagData(Settings):
    """The block `tags.data`."""

    source: Literal["mirflickr", "scenes"]
    images: Spans
    size: int = Field(ge=MIN_SIZE, le=1024)
    seed: int = Field(ge=0)
    backbone: Backbone
    frozen_stages: int = Field(ge=0)

    @model_validator(mode="after")
    def _check_backbone(self) -> Self:
        most = NUM_STAGES[self.backbone] - 1 if self.backbone in WEIGHTS else 0
        if self.frozen_stages > most:
            raise ValueError(f"frozen_stages can be at most {most} for {self.backbone}")
        if self.backbone == "alexnet" and self.size < 63:
            raise ValueError("size must be at least 63 for alexnet")
        return self


def sources(data: TagData) -> list[Source]:
    weights = [WEIGHTS[data.backbone]] if data.backbone in WEIGHTS else []
    return [MIRFLICKR, *weights] if data.source == "mirflickr" else weights


def prepare(data: TagData, folders: Mapping[str, Path], out: Path) -> Dataset:
    """Writes the splits, the unfrozen stages' weights, and a few test images for a figure."""
    frozen = Stages()
    if source := WEIGHTS.get(data.backbone):
        weights = folders[source.name].joinpath(*source.downloads)
        frozen = backbone(data.backbone, weights, slice(data.frozen_stages))
        rest = backbone(data.backbone, weights, slice(data.frozen_stages, None))
        save_state(out / PRETRAINED, {"model": rest.state_dict(prefix="unary.stages.")})
    real = data.source == "mirflickr"
    origin = (
        open_mirflickr(folders[MIRFLICKR.name]) if real else nullcontext(TaggedScenes(data.seed))
    )
    counts = []
    with origin as reader:
        for split, span in data.images.ranges().items():
            numbers = [n for n in span if not isinstance(reader, Mirflickr) or n in reader.images]
            if len(numbers) < 2:
                raise InputError(
                    f"{folders[MIRFLICKR.name]} has {len(numbers)} of the images {span[0]} to "
                    f"{span[-1]}, which images.{split} calls for"
                )
            work = partial(_chunk, reader, size=data.size, frozen=frozen)
            chunks = on_all_cores(work, tqdm(numbers, split, disable=None), size=_AT_ONCE)
            write_split(out / f"{split}.h5", [f"im{number}" for number in numbers], chunks)
            counts.append(len(numbers))
        shown = numbers[:_SHOWN]
        pictures = [_chunk(reader, shown, data.size, Stages())]
        write_split(out / f"{GALLERY}.h5", [f"im{number}" for number in shown], pictures)
    kind: DataKind = "original" if sum(counts) == NUM_IMAGES else "substitute"
    return Dataset(
        kind=kind if real else "synthetic",
        description=f"{'MIRFLICKR' if real else 'Generated scenes'}, {data.size} × {data.size}; "
        f"{' / '.join(f'{count:,}' for count in counts)} images for training / validation / test",
        conditions={"backbone": data.backbone},
    )


def stand_in(data: TagData) -> tuple[Batch, dict[str, int]]:
    frozen = backbone(data.backbone, part=slice(data.frozen_stages))
    chunk = _chunk(TaggedScenes(0), range(8), data.size, frozen)
    counts = {split: len(span) for split, span in data.images.ranges().items()}
    return {name: torch.from_numpy(values) for name, values in chunk.items()}, counts


def preparing(data: TagData) -> Callable[[], object]:
    """It draws a scene, which takes the place of decoding a photograph."""
    frozen = backbone(data.backbone, part=slice(data.frozen_stages))
    return partial(_chunk, TaggedScenes(0), [0], data.size, frozen)


@torch.no_grad()
def _chunk(
    reader: Mirflickr | TaggedScenes, numbers: Sequence[int], size: int, frozen: Stages
) -> dict[str, NDArray]:
    """Reads some images with their tags, and runs the frozen stages on them."""
    examples = [reader.example(number, size) for number in numbers]
    images, labels = map(np.stack, zip(*examples, strict=True))
    inputs = frozen(torch.from_numpy(images)).half().numpy() if len(frozen) else images
    return {"input": inputs, "labels": labels}
