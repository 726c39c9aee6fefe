"""The prepared splits: crops of NYU's frames, or of frames that are rendered from poses."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from tqdm import tqdm

from disco.datasets.hand_crops import Cropper, Frame, crop_frames
from disco.datasets.nyu import NUM_FRAMES, Nyu, read_joint_tables
from disco.errors import InputError
from disco.hands.camera import uvd_to_xyz
from disco.hands.kinematics import sample_pose
from disco.hands.pose_files import read_poses, read_predictions
from disco.training.batches import Batch
from disco.training.split_files import write_split
from disco.training.splits import hold_out
from disco_pipelines.api import DataKind, Dataset
from disco_pipelines.experiments.hand import origins
from disco_pipelines.experiments.hand.data_settings import DataSettings

SPLITS = ("train", "validation", "test")
REAL_FRAME, PUBLISHED = "real_frame", "published"


@dataclass(frozen=True)
class _Split:
    """Frames by their index, which are named `<prefix>/<index + 1>` and are read when needed."""

    prefix: str
    indices: NDArray
    frame: Callable[[int], Frame]


_Splits = tuple[dict[str, _Split], DataKind, str]


def prepare(data: DataSettings, folders: Mapping[str, Path], out: Path) -> Dataset:
    if data.published:
        _store_published(folders[origins.PUBLISHED.name], out / f"{PUBLISHED}.h5")
    choose = {"nyu": _recorded, "nyu_poses": _rendered, "kinematic": _generated}[data.source]
    splits, kind, description = choose(data, folders)
    with Cropper(size=data.size, centre=data.centre) as cropper:
        for name, split in splits.items():
            indices = split.indices.tolist()
            frames = map(split.frame, tqdm(indices, name, unit=" frames", disable=None))
            ids = [f"{split.prefix}/{index + 1}" for index in indices]
            write_split(out / f"{name}.h5", ids, cropper.crop(frames))
    counts = " / ".join(f"{len(splits[name].indices):,}" for name in SPLITS)
    return Dataset(
        kind=kind,
        description=f"{description}, {data.size} × {data.size}; {counts} frames for training / "
        f"validation / test",
        conditions={"centre": data.centre},
        video=data.source != "kinematic",
    )


def stand_in(data: DataSettings) -> tuple[Batch, dict[str, int]]:
    frames = _generated_split(data, 0, "stand-in", 8)
    crops = crop_frames([frames.frame(index) for index in frames.indices], data.size, data.centre)
    counts = data.frames.model_dump()
    counts["test"] = counts["test"] or NUM_FRAMES["test"]
    video = NUM_FRAMES["train"] if data.source == "nyu" else NUM_FRAMES["test"] - counts["test"]
    counts["train"] = counts["train"] or video - counts["validation"]
    return {name: torch.from_numpy(values) for name, values in crops.items()}, counts


def preparing(data: DataSettings) -> Callable[[], object]:
    """Rendering a frame stands in for decoding one."""
    frame = _generated_split(data, 0, "stand-in", 1).frame(0)
    return lambda: crop_frames([frame], data.size, data.centre)


def _recorded(data: DataSettings, folders: Mapping[str, Path]) -> _Splits:
    nyu = Nyu(folders[origins.NYU.name])
    joints = {part: uvd_to_xyz(nyu.joints(part)) for part in NUM_FRAMES}

    def split(part: str, indices: NDArray) -> _Split:
        def frame(index: int) -> Frame:
            image, name = nyu.frame(part, index + 1)
            cube = data.cube_of_test_frame(index) if part == "test" else data.cube_mm
            return Frame(name, joints[part][index], image, cube)

        nyu.check_frames(part, (indices + 1).tolist())
        return _Split(part, indices, frame)

    train, validation = _hold_out(np.arange(len(joints["train"])), "validation", data)
    splits = {
        "train": split("train", _thin(train, "train", data)),
        "validation": split("train", validation),
        "test": split("test", _thin(np.arange(len(joints["test"])), "test", data)),
    }
    if sum(len(each.indices) for each in splits.values()) == sum(NUM_FRAMES.values()):
        return splits, "original", "NYU Hand Pose"
    return splits, "substitute", "A part of NYU Hand Pose, or other frames in its layout"


def _rendered(data: DataSettings, folders: Mapping[str, Path]) -> _Splits:
    joints = uvd_to_xyz(read_joint_tables(folders[origins.JOINTS.name]))
    path = folders[origins.SAMPLE.name] / origins.SAMPLE_FRAME
    real = Frame(str(path), joints[0], path.read_bytes(), data.cube_mm)

    def frame(index: int) -> Frame:
        name = f"the pose on line {index + 1} of {origins.JOINTS.name}"
        return Frame(name, joints[index], (data.seed, index), data.cube_of_test_frame(index))

    # The first block goes to the test split, since the real frame shows its first pose.
    rest, test = _hold_out(np.arange(len(joints)), "test", data, with_first=True)
    train, validation = _hold_out(rest, "validation", data)
    indices = {"train": _thin(train, "train", data), "validation": validation, "test": test}
    splits = {name: _Split("rendered", each, frame) for name, each in indices.items()}
    splits = {REAL_FRAME: _Split("test", np.arange(1), lambda _: real), **splits}
    return splits, "synthetic", "Depth rendered from the real poses of NYU's test set"


def _generated(data: DataSettings, _: Mapping[str, Path]) -> _Splits:
    splits = {
        name: _generated_split(data, number, name, getattr(data.frames, name))
        for number, name in enumerate(SPLITS)
    }
    return splits, "synthetic", "Depth rendered from a kinematic hand model"


def _generated_split(data: DataSettings, number: int, name: str, count: int) -> _Split:
    def frame(index: int) -> Frame:
        joints = sample_pose(np.random.default_rng((data.seed, number, index, 1)))
        return Frame(
            f"{name} pose {index + 1}", joints, (data.seed, number, index, 2), data.cube_mm
        )

    return _Split(f"kinematic/{name}", np.arange(count), frame)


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


def _store_published(folder: Path, path: Path) -> None:
    labels = folder / origins.PUBLISHED_LABELS
    poses = {"truth": read_poses(labels)}
    for row, name in origins.PUBLISHED_PREDICTIONS.items():
        poses[row] = read_predictions(folder / name, labels, len(poses["truth"]))
    write_split(path, [f"test/{index + 1}" for index in range(len(poses["truth"]))], [poses])
