"""The pictures of each split: LSPET's, drawn ones, or those of the user's COCO file."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from disco.datasets import lspet
from disco.datasets.coco import read_coco
from disco.datasets.keypoints import Picture
from disco.datasets.stick_figures import stick_figure
from disco.errors import InputError
from disco.images import SUFFIXES
from disco.skeleton import Skeleton
from disco_pipelines.api import Download, Source, hub_file, own_file, own_folder
from disco_pipelines.experiments.pose.data_settings import PoseData
from disco_pipelines.experiments.pose.splits import (
    FEWEST_A_SPLIT,
    SPLITS,
    find_groups,
    split_groups,
    without_leaks,
)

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


@dataclass(frozen=True)
class Origin:
    title: str
    kind: Literal["substitute", "own", "synthetic"]
    skeleton: Skeleton
    splits: Mapping[str, Sequence[Picture]]


def sources(data: PoseData) -> list[Source]:
    weights = [DINOV2] if data.backbone.name == "dinov2" else []
    if data.path:
        images = own_folder("photographs", data.images or str(Path(data.path).parent), SUFFIXES)
        return [own_file("annotations", data.path), images, *weights]
    return [LSPET, *weights] if data.source == "lspet" else weights


@contextmanager
def open_origin(data: PoseData, folders: Mapping[str, Path]) -> Iterator[Origin]:
    if data.path:
        yield _own_origin(data)
    elif data.source == "lspet":
        with lspet.open_lspet(folders[LSPET.name]) as pictures:
            if len(pictures) < (needed := sum(count for _, count in data.pictures)):
                raise InputError(
                    f"{folders[LSPET.name]} has {len(pictures):,} images, "
                    f"and pose.data.pictures calls for {needed:,}"
                )
            splits = _cut(pictures, data.pictures.validation, data.pictures.test)
            splits["train"] = splits["train"][: data.pictures.train]
            splits = without_leaks(splits)
            yield Origin("Leeds Sports Pose Extended", "substitute", lspet.SKELETON, splits)
    else:
        splits = {
            split: [stick_figure(f"{split}/{n}", data.seed, at, n) for n in range(count)]
            for at, (split, count) in enumerate(data.pictures)
        }
        yield Origin("Drawn stick figures", "synthetic", lspet.SKELETON, splits)


def read_own(data: PoseData) -> tuple[Skeleton, list[Picture]]:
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
    if len(coco.pictures) < (needed := len(SPLITS) * FEWEST_A_SPLIT):
        raise InputError(
            f"{annotations.file} labels {len(coco.pictures)} different image(s), "
            f"and three splits need {needed}"
        )
    order = sorted(
        coco.pictures, key=lambda key: hashlib.sha256(f"{data.seed} {key}".encode()).digest()
    )
    return coco.skeleton, [coco.pictures[key] for key in order]


def _own_origin(data: PoseData) -> Origin:
    skeleton, pictures = read_own(data)
    groups = find_groups(pictures)
    indices = split_groups(groups, data.validation, data.test)
    found = f"{len(pictures):,} images are {len(groups):,} separate photograph(s) or clip(s)"
    if min(map(len, indices.values())) < FEWEST_A_SPLIT:
        raise InputError(f"{data.path}: its {found}, too few for three splits. Label more.")
    if left_out := len(pictures) - sum(map(len, indices.values())):
        print(f"The {found}. The longest is cut by time, without {left_out} image(s) at the cuts.")
    elif len(groups) < len(pictures):
        print(f"The {found}. Each stays in one split.")
    splits = {split: [pictures[at] for at in among] for split, among in indices.items()}
    return Origin(Path(str(data.path)).name, "own", skeleton, splits)


def _cut(pictures: list[Picture], validation: int, test: int) -> dict[str, list[Picture]]:
    return {
        "train": pictures[: -validation - test],
        "validation": pictures[-validation - test : -test],
        "test": pictures[-test:],
    }
