"""The block `pose.data` of `params.yaml`, and the prepared splits.

Pictures come from LSPET, a generator or the user's COCO file. Each instance in them is cut out in
several views, and the splits hold the frozen backbone's features of each view.
"""

import hashlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import torch
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator
from torch import nn
from tqdm import tqdm

from disco.datasets import lspet
from disco.datasets.coco import Pixels, read_coco
from disco.devices import on_all_cores
from disco.error_bars import BLOCK
from disco.errors import InputError
from disco.images import SUFFIXES
from disco.keypoints.backbones import Backbone, Dinov2
from disco.keypoints.copies import (
    MIN_SPLIT_SIZE,
    SPLITS,
    find_groups,
    split_groups,
    without_leaks,
)
from disco.keypoints.mirroring import why_not_mirror
from disco.keypoints.views import Instance, Picture, View
from disco.skeleton import Skeleton
from disco.training.batches import Batch
from disco.training.checkpoints import save_state
from disco.training.noise import derive_seed
from disco_pipelines.api import (
    DataKind,
    Dataset,
    Document,
    Download,
    Settings,
    Source,
    hub_file,
    own_file,
    own_folder,
    write_split,
)

Count = Annotated[int, Field(ge=2, le=10**6)]
Share = Annotated[float, Field(gt=0, le=0.25)]
Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]

HEADER, BACKBONE, PICTURES = "keypoints.json", "backbone.pt", "pictures.h5"
_MAX_PICTURES, _PICTURE_SIZE = 500, 160
_BACKBONE_BATCH = 4
"""Larger batches are slower on a CPU, as their memory is mapped anew each time."""

# The authors' site no longer serves it. GitHub does not keep an archive's bytes fixed.
LSPET = Source(
    "lspet",
    {
        lspet.ARCHIVE: Download(
            f"https://github.com/axelcarlier/lsp/archive/{lspet.COMMIT}.zip", None
        )
    },
    size=3 * 10**8,
    patterns=(lspet.LABELS, "images/im*.jpg"),
)
DINOV2 = hub_file(
    "dinov2",
    "facebook/dinov2-small",
    "model.safetensors",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    size=88 * 10**6,
)

Example = dict[str, NDArray]
"""One example's arrays. `features` and `whole_features` hold pixels until `_with_features`."""


class Counts(Settings):
    train: Count
    validation: Count
    test: Count


class Jitter(Settings):
    """How far every box is scaled and shifted at random, in all splits."""

    scale: float = Field(ge=0, le=1)
    shift: float = Field(ge=0, le=0.5)


class Augmentation(Settings):
    """The views of the training split. The backbone sees each just once, in `prepare`."""

    box_views: float = Field(ge=1, le=1000)
    whole_views: float = Field(ge=0, le=1000)
    fewest_views: int = Field(ge=0, le=10**6)
    turn_degrees: float = Field(ge=0, le=180)
    mirror: bool


class PoseData(Settings):
    path: str | None = Field(min_length=1)
    images: str | None = Field(min_length=1)
    category: Name | None
    labelled_on: Pixels | None = None
    validation: Share
    test: Share
    source: Literal["lspet", "stick_figures"]
    pictures: Counts
    seed: int = Field(ge=0)
    backbone: Backbone
    jitter: Jitter
    augmentation: Augmentation

    @model_validator(mode="after")
    def _check_path(self) -> Self:
        if not self.path and (self.images or self.category):
            raise ValueError("images and category need a path, which names the COCO file")
        return self


class Header(Document):
    """What is stored beside the splits: the keypoints' names and edges."""

    skeleton: Skeleton


@dataclass(frozen=True)
class RawData:
    """The pictures of each split, and what the tables say of their source."""

    title: str
    kind: DataKind
    skeleton: Skeleton
    splits: Mapping[str, Sequence[Picture]]


def sources(data: PoseData) -> list[Source]:
    weights = [DINOV2] if data.backbone.name == "dinov2" else []
    if data.path:
        images = own_folder("photographs", data.images or str(Path(data.path).parent), SUFFIXES)
        return [own_file("annotations", data.path), images, *weights]
    return [LSPET, *weights] if data.source == "lspet" else weights


def prepare(data: PoseData, folders: Mapping[str, Path], out: Path) -> Dataset:
    backbone = data.backbone.build()
    if isinstance(backbone, Dinov2):
        backbone.load_published(folders[DINOV2.name].joinpath(*DINOV2.downloads))
    save_state(out / BACKBONE, {"model": backbone.state_dict()})
    with _open_raw_data(data, folders) as raw:
        if raw.kind != "synthetic" and data.backbone.name == "pixels":
            print(
                "Note: this profile has no pre-trained backbone, and photographs need one to do "
                "well. `disco profile real` has one."
            )
        for split, pictures in raw.splits.items():
            if split == "train":
                ids = _training_ids(pictures, data)
                examples = training_examples(pictures, data, _counterparts(data, raw))
            else:
                ids, examples = _names(pictures), held_out_examples(pictures, data)
            counted = tqdm(examples, split, len(ids), disable=None, delay=1)
            write_split(out / f"{split}.h5", ids, _with_features(counted, backbone))
        ids = _names(raw.splits["test"])[:_MAX_PICTURES]
        shown = itertools.islice(_pictures(raw.splits["test"], data), len(ids))
        write_split(out / PICTURES, ids, shown)
    Header(skeleton=raw.skeleton).write(out / HEADER)
    counts = " / ".join(f"{len(pictures):,}" for pictures in raw.splits.values())
    return Dataset(
        kind=raw.kind,
        description=f"{raw.title}, {len(raw.skeleton.names)} keypoints; "
        f"{counts} images for training / validation / test",
        conditions={"backbone": data.backbone.name},
    )


def stand_in(data: PoseData) -> tuple[Batch, dict[str, int]]:
    """Returns a made-up batch with blank features, and the splits' sizes, for `disco plan`."""
    counts = dict(data.pictures)
    pictures: Sequence[Picture] = [lspet.stick_figure("example", 0)]
    if data.path:
        _, pictures = _read_own(data)
        # Finding near copies would read every photograph, and hardly change the counts.
        groups = [[[at]] for at in range(len(pictures))]
        for split, among in split_groups(groups, data.validation, data.test).items():
            counts[split] = sum(len(pictures[at].instances) for at in among)
    counts["train"] = int(_count_views(counts["train"], data.augmentation).sum())
    example = next(held_out_examples(pictures, data))
    example |= next(training_examples(pictures, data, None))
    batch = {name: torch.tensor(values)[None] for name, values in example.items()}
    grid, channels = data.backbone.grid, data.backbone.channels
    blank = torch.zeros(1, grid, grid, channels, dtype=torch.float16)
    return batch | {"features": blank, "whole_features": blank}, counts


def preparing(data: PoseData) -> Callable[[], object]:
    """Returns a call of the backbone for `disco plan` to time, as that is nearly all the work."""
    backbone, side = data.backbone.build().requires_grad_(False), data.backbone.image_size
    return lambda: backbone(torch.zeros(1, side, side, 3, dtype=torch.uint8))


def _counterparts(data: PoseData, raw: RawData) -> list[int] | None:
    """Returns each keypoint's counterpart in a mirror, or None if no view is to be mirrored."""
    if not data.augmentation.mirror:
        return None
    poses = [instance.points for picture in raw.splits["train"] for instance in picture.instances]
    if reason := why_not_mirror(raw.skeleton, np.stack(poses)):
        print(f"No view is mirrored: {reason}.")
        return None
    return raw.skeleton.mirrored


def _names(pictures: Sequence[Picture]) -> list[str]:
    return [instance.name for picture in pictures for instance in picture.instances]


def _with_features(examples: Iterable[Example], backbone: nn.Module) -> Iterator[Example]:
    """Yields chunks of examples, with the backbone's features in place of their pixels."""

    @torch.no_grad()
    def describe(batch: list[Example]) -> Example:
        chunk = {name: np.stack([example[name] for example in batch]) for name in batch[0]}
        for name in chunk.keys() & {"features", "whole_features"}:
            chunk[name] = backbone(torch.from_numpy(chunk[name])).half().numpy()
        return chunk

    return on_all_cores(describe, examples, size=_BACKBONE_BATCH)


def _pictures(pictures: Sequence[Picture], data: PoseData) -> Iterator[Example]:
    """Yields the test views for the figures: whole images, unless no model learns from those."""
    for picture in pictures:
        photo = picture.read()
        for instance in picture.instances:
            view = View.of_whole(*photo.size)
            if not data.augmentation.whole_views:
                view = _held_out_view(instance, photo.size, data)
            yield {"picture": view.crop(photo, _PICTURE_SIZE)[None]}


@contextmanager
def _open_raw_data(data: PoseData, folders: Mapping[str, Path]) -> Iterator[RawData]:
    if data.path:
        yield _own_data(data)
    elif data.source == "lspet":
        with lspet.open_lspet(folders[LSPET.name]) as pictures:
            train, validation, test = dict(data.pictures).values()
            if len(pictures) < (needed := train + validation + test):
                raise InputError(
                    f"{folders[LSPET.name]} has {len(pictures):,} images, "
                    f"and pose.data.pictures calls for {needed:,}"
                )
            parts = pictures[:train], pictures[-validation - test : -test], pictures[-test:]
            splits = without_leaks(dict(zip(SPLITS, parts, strict=True)))
            yield RawData("Leeds Sports Pose Extended", "substitute", lspet.SKELETON, splits)
    else:
        splits = {
            split: [lspet.stick_figure(f"{split}/{n}", data.seed, at, n) for n in range(count)]
            for at, (split, count) in enumerate(data.pictures)
        }
        yield RawData("Drawn stick figures", "synthetic", lspet.SKELETON, splits)


def _read_own(data: PoseData) -> tuple[Skeleton, list[Picture]]:
    """Reads the user's COCO file.

    The pictures are ordered by a hash of each, so that adding some moves few to another split.
    """
    annotations, photographs, *_ = sources(data)
    assert annotations.file
    assert photographs.folder
    coco = read_coco(
        annotations.file, photographs.folder, data.category, labelled_on=data.labelled_on
    )
    if coco.left_out:
        print(f"Left out {coco.left_out:,} annotation(s): crowds, or with no labelled keypoint.")
    if len(coco.pictures) < (needed := len(SPLITS) * MIN_SPLIT_SIZE):
        raise InputError(
            f"{annotations.file} labels {len(coco.pictures)} different image(s), "
            f"and three splits need {needed}"
        )
    order = sorted(
        coco.pictures, key=lambda key: hashlib.sha256(f"{data.seed} {key}".encode()).digest()
    )
    return coco.skeleton, [coco.pictures[key] for key in order]


def _own_data(data: PoseData) -> RawData:
    skeleton, pictures = _read_own(data)
    groups = find_groups(pictures)
    indices = split_groups(groups, data.validation, data.test)
    found = f"{len(pictures):,} images are {len(groups):,} separate photograph(s) or clip(s)"
    if min(map(len, indices.values())) < MIN_SPLIT_SIZE:
        raise InputError(f"{data.path}: its {found}, too few for three splits. Label more.")
    if left_out := len(pictures) - sum(map(len, indices.values())):
        print(f"The {found}. The longest is cut by time, without {left_out} image(s) at the cuts.")
    elif len(groups) < len(pictures):
        print(f"The {found}. Each stays in one split.")
    splits = {split: [pictures[at] for at in among] for split, among in indices.items()}
    return RawData(Path(str(data.path)).name, "own", skeleton, splits)


def _count_views(instances: int, augmentation: Augmentation) -> NDArray:
    """Counts each instance's views of its box, and of its whole picture, as (instances, 2)."""
    views = np.array([augmentation.box_views, augmentation.whole_views])
    views *= max(1, augmentation.fewest_views / (instances * views.sum()))
    return np.diff(np.floor(np.arange(instances + 1)[:, None] * views), axis=0).astype(int)


def _training_ids(pictures: Sequence[Picture], data: PoseData) -> list[str]:
    """Names the training views. An instance's first has its plain name, for the check of leaks."""
    names = _names(pictures)
    counts = _count_views(len(names), data.augmentation).sum(1)
    return [
        f"{name}/{at + 1}" if at else name
        for name, count in zip(names, counts, strict=True)
        for at in range(count)
    ]


def training_examples(
    pictures: Sequence[Picture], data: PoseData, counterparts: list[int] | None
) -> Iterator[Example]:
    """Yields each instance's augmented views. With `counterparts`, every second is mirrored."""
    augmentation = data.augmentation
    counts = iter(_count_views(len(_names(pictures)), augmentation))
    for picture in pictures:
        photo = picture.read()
        for instance in picture.instances:
            rng, (boxes, wholes) = _generator(instance, data), next(counts)
            first = rng.integers(2)
            for at in range(boxes + wholes):
                view = instance.view(*photo.size) if at < boxes else View.of_whole(*photo.size)
                view = replace(
                    view.jittered(rng, data.jitter.scale, data.jitter.shift),
                    angle=math.radians(rng.uniform(-1, 1) * augmentation.turn_degrees),
                    mirrored=bool(counterparts and (first + at) % 2),
                )
                labels = _labels(instance, view)
                if view.mirrored:
                    labels = {name: values[counterparts] for name, values in labels.items()}
                pixels = view.crop(photo, data.backbone.image_size)
                yield {"features": pixels, "whole": np.array(at >= boxes), **labels}


def held_out_examples(pictures: Sequence[Picture], data: PoseData) -> Iterator[Example]:
    """Yields each instance's box view and whole view. `whole_to_box` maps one to the other."""
    for number, picture in enumerate(pictures):
        photo = picture.read()
        whole = View.of_whole(*photo.size)
        whole_pixels = whole.crop(photo, data.backbone.image_size)
        for instance in picture.instances:
            view = _held_out_view(instance, photo.size, data)
            shift = view.from_pixels([whole.x, whole.y])
            yield {
                "features": view.crop(photo, data.backbone.image_size),
                "whole_features": whole_pixels,
                "whole_to_box": np.array([whole.side / view.side, *shift], np.float32),
                BLOCK: np.array(number),
                **_labels(instance, view),
            }


def _held_out_view(instance: Instance, size: tuple[int, int], data: PoseData) -> View:
    rng = _generator(instance, data)
    return instance.view(*size).jittered(rng, data.jitter.scale, data.jitter.shift)


def _generator(instance: Instance, data: PoseData) -> np.random.Generator:
    return np.random.default_rng(derive_seed(data.seed, instance.name))


def _labels(instance: Instance, view: View) -> Example:
    target = np.nan_to_num(view.from_pixels(instance.points)).astype(np.float32)
    return {"target": target, "observed": instance.observed}
