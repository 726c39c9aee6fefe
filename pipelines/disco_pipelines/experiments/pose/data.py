"""The prepared splits: what the frozen backbone makes of each view."""

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn
from tqdm import tqdm

from disco.datasets.keypoints import Picture
from disco.datasets.stick_figures import stick_figure
from disco.keypoints.dinov2 import Dinov2
from disco.keypoints.mirroring import why_not_mirror
from disco.keypoints.views import View
from disco.parallel import on_all_cores
from disco.skeleton import Skeleton
from disco.training.batches import Batch
from disco.training.checkpoints import save_state
from disco_pipelines.api import Dataset, Document, write_split
from disco_pipelines.experiments.pose.data_settings import PoseData
from disco_pipelines.experiments.pose.examples import (
    Example,
    count_views,
    held_out_examples,
    held_out_view,
    training_examples,
    training_ids,
)
from disco_pipelines.experiments.pose.origins import DINOV2, Origin, open_origin, read_own
from disco_pipelines.experiments.pose.splits import split_groups

HEADER, BACKBONE, PICTURES = "keypoints.json", "backbone.pt", "pictures.h5"
_MOST_PICTURES, _PICTURE_SIZE = 500, 160
_AT_ONCE = 4
"""Larger batches are slower on a CPU, as their memory is mapped anew each time."""


class Header(Document):
    skeleton: Skeleton


def prepare(data: PoseData, folders: Mapping[str, Path], out: Path) -> Dataset:
    backbone = data.backbone.build()
    if isinstance(backbone, Dinov2):
        backbone.load_published(folders[DINOV2.name].joinpath(*DINOV2.downloads))
    save_state(out / BACKBONE, {"model": backbone.state_dict()})
    with open_origin(data, folders) as origin:
        _remark(data, origin)
        for split, pictures in origin.splits.items():
            ids, examples = _names(pictures), held_out_examples(pictures, data)
            if split == "train":
                ids = training_ids(pictures, data)
                examples = training_examples(pictures, data, _counterparts(data, origin))
            counted = tqdm(examples, split, len(ids), disable=None, delay=1)
            write_split(out / f"{split}.h5", ids, _described(counted, backbone))
        shown = _names(test := origin.splits["test"])[:_MOST_PICTURES]
        write_split(out / PICTURES, shown, itertools.islice(_pictures(test, data), len(shown)))
    Header(skeleton=origin.skeleton).write(out / HEADER)
    counts = " / ".join(f"{len(pictures):,}" for pictures in origin.splits.values())
    return Dataset(
        kind=origin.kind,
        description=f"{origin.title}, {len(origin.skeleton.names)} keypoints; "
        f"{counts} images for training / validation / test",
        conditions={"backbone": data.backbone.name},
    )


def stand_in(data: PoseData) -> tuple[Batch, dict[str, int]]:
    """The features are blank, which costs the same to train on."""
    counts = dict(data.pictures)
    pictures: Sequence[Picture] = [stick_figure("stand-in", 0)]
    if data.path:
        _, pictures = read_own(data)
        # Finding near copies would read every photograph, and hardly change the counts.
        groups = [[[at]] for at in range(len(pictures))]
        for split, among in split_groups(groups, data.validation, data.test).items():
            counts[split] = sum(len(pictures[at].instances) for at in among)
    counts["train"] = int(count_views(counts["train"], data.augmentation).sum())
    example = next(held_out_examples(pictures, data)) | next(
        training_examples(pictures, data, None)
    )
    batch = {name: torch.tensor(values)[None] for name, values in example.items()}
    grid, channels = data.backbone.grid, data.backbone.channels
    blank = torch.zeros(1, grid, grid, channels, dtype=torch.float16)
    return batch | {"features": blank, "whole_features": blank}, counts


def preparing(data: PoseData) -> Callable[[], object]:
    """Nearly all of the time is the backbone's."""
    backbone, side = data.backbone.build().requires_grad_(False), data.backbone.image_size
    return lambda: backbone(torch.zeros(1, side, side, 3, dtype=torch.uint8))


def _remark(data: PoseData, origin: Origin) -> None:
    if origin.kind != "synthetic" and data.backbone.name == "pixels":
        print(
            "Note: this profile has no pre-trained backbone, and photographs need one to do well. "
            "`disco profile real` has one."
        )


def _counterparts(data: PoseData, origin: Origin) -> list[int] | None:
    """Each keypoint's counterpart in a mirrored view, or None if no view is to be mirrored."""
    if not data.augmentation.mirror:
        return None
    poses = [one.points for picture in origin.splits["train"] for one in picture.instances]
    if reason := why_not_mirror(origin.skeleton, np.stack(poses)):
        print(f"No view is mirrored: {reason}.")
        return None
    return origin.skeleton.mirrored


def _names(pictures: Sequence[Picture]) -> list[str]:
    return [instance.name for picture in pictures for instance in picture.instances]


def _described(examples: Iterable[Example], backbone: nn.Module) -> Iterator[Example]:
    """A few examples at a time, with the backbone's features in place of their pixels."""

    @torch.no_grad()
    def describe(some: list[Example]) -> Example:
        chunk = {name: np.stack([each[name] for each in some]) for name in some[0]}
        for name in chunk.keys() & {"features", "whole_features"}:
            chunk[name] = backbone(torch.from_numpy(chunk[name])).half().numpy()
        return chunk

    return on_all_cores(describe, examples, size=_AT_ONCE)


def _pictures(pictures: Sequence[Picture], data: PoseData) -> Iterator[Example]:
    """The test split's views for the figures: whole images, unless no model learns from those."""
    for picture in pictures:
        photo = picture.read()
        for instance in picture.instances:
            view = View.of_whole(*photo.size)
            if not data.augmentation.whole_views:
                view = held_out_view(instance, photo.size, data)
            yield {"picture": view.crop(photo, _PICTURE_SIZE)[None]}
