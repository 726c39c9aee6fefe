"""Which frames go into each split, for every source."""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from disco.datasets import cvar
from disco.datasets.hand_crops import Frame
from disco.datasets.hand_videos import (
    LabelledFrame,
    Videos,
    check_frames,
    check_labels,
    group_videos,
    read_labels,
)
from disco.datasets.nyu import NUM_FRAMES, Nyu, decode_frame, read_joint_tables
from disco.errors import InputError
from disco.hands.camera import NYU, NYU_FRAME, Camera, FrameSize, uvd_to_xyz
from disco.hands.depth import read_depth
from disco.hands.kinematics import sample_pose
from disco.hands.render import render_depth
from disco.hands.skeleton import NYU_SKELETON, SCORED_JOINTS, infer_skeleton
from disco.scoring.uncertainty import BLOCK
from disco.skeleton import Skeleton
from disco.training.splits import hold_out, split_in_time
from disco_pipelines.api import DataKind, Document
from disco_pipelines.experiments.hand import origins
from disco_pipelines.experiments.hand.data_settings import DataSettings

SPLITS = ("train", "validation", "test")
REAL_FRAME = "real_frame"

_FEWEST_BLOCKS = 4
"""With fewer test videos, their means say too little of the error."""


class Setup(Document):
    """The camera and the skeleton of the prepared data. The defaults are NYU's."""

    camera: Camera = NYU
    frame_size: FrameSize = NYU_FRAME
    skeleton: Skeleton = NYU_SKELETON


@dataclass(frozen=True)
class Split:
    """The ids of some frames, and a function that reads the frame at a place among them."""

    ids: Sequence[str]
    frame: Callable[[int], Frame]


@dataclass(frozen=True)
class Origin:
    title: str
    kind: DataKind
    setup: Setup
    splits: Mapping[str, Split]


@contextmanager
def open_origin(data: DataSettings, folders: Mapping[str, Path]) -> Iterator[Origin]:
    if data.path:
        yield _own(data)
    elif data.source == "cvar":
        with cvar.open_cvar(folders[origins.CVAR.name]) as files:
            yield _cvar(data, files)
    else:
        yield {"nyu": _nyu, "nyu_poses": _rendered, "kinematic": _generated}[data.source](
            data, folders
        )


def _own(data: DataSettings) -> Origin:
    (labels,) = origins.sources(data)
    assert labels.file
    assert data.camera
    frames, camera = read_labels(labels.file), data.camera.camera()
    if data.joints and len(data.joints) != len(frames[0].joints):
        raise InputError(
            f"hand.data.joints has {len(data.joints)} names, and {labels.file} has "
            f"{len(frames[0].joints)} joints"
        )
    size, chosen = check_frames(frames, camera), cut_videos(data, group_videos(frames))
    title = f"The frames of {labels.file.name}{_check_labels(chosen)}"
    splits = _as_splits(data, frames, chosen, camera, {})
    poses = np.array([splits["train"].frame(at).joints for at in range(len(splits["train"].ids))])
    setup = Setup(camera=camera, frame_size=size, skeleton=infer_skeleton(poses, data.joints))
    return Origin(title, "own", setup, splits)


def _cvar(data: DataSettings, files: cvar.Cvar) -> Origin:
    title = (
        "CVAR's real depth frames (Oberweger, Riegler, Wohlhart and Lepetit, 2016; ICG, Graz "
        "University of Technology; for non-commercial research)"
    )
    if not files.is_published:
        print("Warning: this copy of CVAR differs from the pinned one.", file=sys.stderr)
        title = f"An altered copy of {title}"
    size = check_frames(files.frames, cvar.CAMERA)
    setup = Setup(camera=cvar.CAMERA, frame_size=size, skeleton=cvar.SKELETON)
    chosen = cut_videos(data, group_videos(files.frames))
    title += _check_labels(chosen)
    splits = _as_splits(data, files.frames, chosen, cvar.CAMERA, files.visible)
    return Origin(title, "substitute", setup, splits)


def _as_splits(
    data: DataSettings,
    frames: Sequence[LabelledFrame],
    chosen: Mapping[str, Sequence[LabelledFrame]],
    camera: Camera,
    visible: Mapping[str, NDArray],
) -> dict[str, Split]:
    blocks = {video: at for at, video in enumerate(group_videos(frames))}
    with_blocks = len(group_videos(chosen["test"])) >= _FEWEST_BLOCKS
    unknown = np.full(len(frames[0].joints), -1, np.int8)

    def frame(among: Sequence[LabelledFrame], at: int) -> Frame:
        labelled, extras = among[at], {}
        if with_blocks:
            extras[BLOCK] = np.array(blocks[labelled.video])
        if visible:
            extras["visible"] = visible.get(labelled.name, unknown)
        joints = uvd_to_xyz(labelled.joints, camera=camera)
        return Frame(
            labelled.line, joints, partial(read_depth, labelled.path), data.cube_mm, extras
        )

    return {
        split: Split([labelled.name for labelled in among], partial(frame, among))
        for split, among in chosen.items()
    }


def _check_labels(chosen: Mapping[str, Sequence[LabelledFrame]]) -> str:
    """Refuses labels that miss the hand, or returns what every table must then say of the data.

    Only the end of a video whose other labels are right may be off, as in a test for leaks.
    """
    trained, remark = group_videos(chosen["train"]), ""
    for split, frames in chosen.items():
        for name, stretch in group_videos(frames).items():
            try:
                check_labels(stretch)
            except InputError as error:
                if split != "test" or name not in trained:
                    raise
                print(f"Warning: {error}", file=sys.stderr)
                remark = ", with test labels that miss the hand, so that no test score is valid"
    return remark


def cut_videos(data: DataSettings, videos: Videos) -> dict[str, list[LabelledFrame]]:
    """The frames of each split. With `test_videos`, those are tested whole, and no others."""
    held_out = {name for wanted in data.test_videos for name in _named(videos, wanted)}
    shares, chosen = data.stretches, {split: list[LabelledFrame]() for split in SPLITS}
    test_share = 0 if held_out else shares.test
    for name, video in videos.items():
        if name in held_out:
            chosen["test"] += video
            continue
        parts = split_in_time(len(video), shares.validation, test_share, shares.gap)
        for split, part in zip(SPLITS, parts, strict=True):
            chosen[split] += [video[at] for at in part]
    for split, frames in chosen.items():
        if len(frames) < 2:
            longest = max(map(len, videos.values()))
            raise InputError(
                f"The {split} split would have {len(frames)} frame(s). Each folder is taken as a "
                f"video, and the longest has {longest:,} frame(s). Label more, or change "
                "hand.data.stretches or hand.data.test_videos"
            )
    return chosen


def _named(videos: Videos, wanted: str) -> list[str]:
    found = [name for name in videos if wanted in (name, PurePosixPath(name).name)]
    if not found:
        known = ", ".join(list(videos)[:10])
        raise InputError(f"hand.data.test_videos: there is no video {wanted}. There are {known}")
    return found


def _nyu(data: DataSettings, folders: Mapping[str, Path]) -> Origin:
    nyu = Nyu(folders[origins.NYU.name])
    joints = {part: uvd_to_xyz(nyu.joints(part)[:, SCORED_JOINTS]) for part in NUM_FRAMES}

    def split(part: str, indices: NDArray) -> Split:
        def frame(index: int) -> Frame:
            image, name = nyu.frame(part, index + 1)
            cube = data.cube_of_test_frame(index) if part == "test" else data.cube_mm
            return Frame(name, joints[part][index], partial(decode_frame, image), cube)

        nyu.check_frames(part, (indices + 1).tolist())
        return _numbered(part, indices, frame)

    train, validation = _hold_out(np.arange(len(joints["train"])), "validation", data)
    splits = {
        "train": split("train", _thin(train, "train", data)),
        "validation": split("train", validation),
        "test": split("test", _thin(np.arange(len(joints["test"])), "test", data)),
    }
    if sum(len(split.ids) for split in splits.values()) == sum(NUM_FRAMES.values()):
        return Origin("NYU Hand Pose", "original", Setup(), splits)
    title = "A part of NYU Hand Pose, or other frames in its layout"
    return Origin(title, "substitute", Setup(), splits)


def _rendered(data: DataSettings, folders: Mapping[str, Path]) -> Origin:
    joints = uvd_to_xyz(read_joint_tables(folders[origins.JOINTS.name]))

    def frame(index: int) -> Frame:
        name = f"the pose on line {index + 1} of {origins.JOINTS.name}"
        return _to_render(name, joints[index], (data.seed, index), data.cube_of_test_frame(index))

    path = folders[origins.SAMPLE.name] / origins.SAMPLE_FRAME
    real = replace(frame(0), name=str(path), depth=partial(read_depth, path))
    # The first block goes to the test split, since the real frame shows its first pose.
    rest, test = _hold_out(np.arange(len(joints)), "test", data, with_first=True)
    train, validation = _hold_out(rest, "validation", data)
    chosen = {"train": _thin(train, "train", data), "validation": validation, "test": test}
    splits = {name: _numbered("rendered", indices, frame) for name, indices in chosen.items()}
    splits = {REAL_FRAME: Split(["test/1"], lambda _: real), **splits}
    title = "Depth rendered from the real poses of NYU's test set"
    return Origin(title, "synthetic", Setup(), splits)


def _generated(data: DataSettings, _: Mapping[str, Path]) -> Origin:
    splits = {
        split: _numbered(
            f"kinematic/{split}",
            np.arange(getattr(data.frames, split)),
            partial(generated_frame, data, split),
        )
        for split in SPLITS
    }
    return Origin("Depth rendered from a kinematic hand model", "synthetic", Setup(), splits)


def generated_frame(data: DataSettings, split: str, index: int) -> Frame:
    seed = data.seed, SPLITS.index(split), index
    joints = sample_pose(np.random.default_rng((*seed, 1)))
    return _to_render(f"{split} pose {index + 1}", joints, (*seed, 2), data.cube_mm)


def _to_render(name: str, joints: NDArray, seed: tuple[int, ...], cube_mm: float) -> Frame:
    def depth() -> NDArray:
        return render_depth(joints, np.random.default_rng(seed))

    return Frame(name, joints[SCORED_JOINTS], depth, cube_mm)


def _numbered(prefix: str, indices: NDArray, frame: Callable[[int], Frame]) -> Split:
    """The frames at these indices, named `<prefix>/<index + 1>`."""
    return Split([f"{prefix}/{index + 1}" for index in indices], lambda at: frame(int(indices[at])))


def _hold_out(
    indices: NDArray, split: str, data: DataSettings, *, with_first: bool = False
) -> tuple[NDArray, NDArray]:
    size = getattr(data.frames, split)
    try:
        rest, held = hold_out(
            len(indices), size, block=data.block, seed=data.seed, with_first=with_first
        )
    except InputError as error:
        raise InputError(f"data.frames.{split} in params.yaml: {error}") from None
    return indices[rest], indices[held]


def _thin(indices: NDArray, split: str, data: DataSettings) -> NDArray:
    """Evenly spaced frames, so that a shortened split still spans its video."""
    count = getattr(data.frames, split) or len(indices)
    if count > len(indices):
        raise InputError(
            f"data.frames.{split} in params.yaml is {count}, but there are {len(indices)}"
        )
    return indices[np.arange(count) * len(indices) // count]
