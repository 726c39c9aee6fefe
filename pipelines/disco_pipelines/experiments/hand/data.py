"""The prepared splits: the cubes that a locator finds, once it has learnt on training frames."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

import numpy as np
from tqdm import tqdm

from disco.datasets import cvar
from disco.datasets.hand_crops import Cropper, Frame, fit_locator
from disco.datasets.hand_videos import group_videos, read_labels
from disco.datasets.nyu import NUM_FRAMES
from disco.files import write_whole
from disco.hands.camera import NYU, NYU_FRAME
from disco.hands.locator import Locator, new_locator
from disco.hands.pose_files import read_poses, read_predictions
from disco.hands.skeleton import NYU_SKELETON
from disco.training.batches import Batch, as_batch
from disco.training.checkpoints import encode_state, load_state
from disco.training.split_files import write_split
from disco_pipelines.api import Dataset
from disco_pipelines.experiments.hand import origins
from disco_pipelines.experiments.hand.data_settings import DataSettings
from disco_pipelines.experiments.hand.splits import (
    SPLITS,
    Origin,
    Setup,
    cut_videos,
    generated_frame,
    open_origin,
)

PUBLISHED = "published"

_SETUP_FILE, _LOCATOR_FILE = "setup.json", "locator.pt"
_MOST_LOCATOR_FRAMES, _LOCATOR_FRAMES_A_STEP = 4000, 2


def prepare(data: DataSettings, folders: Mapping[str, Path], out: Path) -> Dataset:
    if data.scores_published:
        _store_published(folders[origins.PUBLISHED.name], out / f"{PUBLISHED}.h5")
    with open_origin(data, folders) as origin:
        locator = _train_locator(data, origin) if data.locator_steps else None
        cropper = Cropper(origin.setup.camera, data.size, locator, _palm(data))
        for name, split in origin.splits.items():
            places = tqdm(range(len(split.ids)), name, unit=" frames", disable=None)
            write_split(out / f"{name}.h5", split.ids, cropper.crop_all(map(split.frame, places)))
    if locator:
        write_whole(out / _LOCATOR_FILE, encode_state({"model": locator.state_dict()}))
    origin.setup.write(out / _SETUP_FILE)
    counts = " / ".join(f"{len(origin.splits[name].ids):,}" for name in SPLITS)
    whole = " and ".join(data.test_videos if data.has_videos else ())
    held_out = f", which is {whole} whole" if whole else ""
    return Dataset(
        kind=origin.kind,
        description=f"{origin.title}, in crops of {data.size} × {data.size}; {counts} frames "
        f"for training / validation / test{held_out}",
        conditions={"centre": data.papers_centre},
        video=data.origin != "kinematic",
    )


def read_setup(folder: Path) -> Setup:
    """That of the prepared data in a folder. Data that lack the file are NYU's."""
    return Setup.find(folder / _SETUP_FILE) or Setup()


def read_locator(folder: Path) -> Locator | None:
    if not (folder / _LOCATOR_FILE).exists():
        return None
    locator = Locator()
    locator.load_state_dict(load_state(folder / _LOCATOR_FILE)["model"])
    return locator.eval()


def stand_in(data: DataSettings) -> tuple[Batch, dict[str, int]]:
    joints, counts = _sizes(data)
    frames = [generated_frame(data, "train", index) for index in range(8)]
    frames = [replace(frame, joints=np.resize(frame.joints, (joints, 3))) for frame in frames]
    return as_batch(_untrained_cropper(data).crop(frames)), counts


def preparing(data: DataSettings) -> Callable[[], object]:
    """Rendering a frame stands in for decoding one."""
    cropper, frame = _untrained_cropper(data), generated_frame(data, "train", 0)
    return lambda: cropper.crop([frame])


def _train_locator(data: DataSettings, origin: Origin) -> Locator:
    """Evenly spaced frames are enough for it, and bound its memory and the time to read them."""
    train, setup = origin.splits["train"], origin.setup
    count = min(len(train.ids), _MOST_LOCATOR_FRAMES, _LOCATOR_FRAMES_A_STEP * data.locator_steps)
    places = np.linspace(0, len(train.ids) - 1, count)

    def frames(step: int) -> "map[Frame]":
        return map(train.frame, places[::step].round().astype(int).tolist())

    distance = float(np.median([frame.joints[:, 2].mean() for frame in frames(10)]))
    return fit_locator(
        frames(1),
        setup.camera,
        setup.frame_size,
        mm=distance,
        steps=data.locator_steps,
        seed=data.seed,
    )


def _palm(data: DataSettings) -> int | None:
    return NYU_SKELETON.names.index("palm") if data.papers_centre == "labelled_palm" else None


def _untrained_cropper(data: DataSettings) -> Cropper:
    return Cropper(NYU, data.size, new_locator(NYU, NYU_FRAME, 800, 0), _palm(data))


def _sizes(data: DataSettings) -> tuple[int, dict[str, int]]:
    """The joints, and about how many frames each split has, as known before any download."""
    if data.path and (labels := origins.sources(data)[0].file):
        frames = read_labels(labels)
        chosen = cut_videos(data, group_videos(frames))
        return len(frames[0].joints), {split: len(among) for split, among in chosen.items()}
    if data.source == "cvar":
        validation, test = data.stretches.validation, data.stretches.test
        shares = zip(SPLITS, (1 - validation - test, validation, test), strict=True)
        counts = {split: round(share * cvar.NUM_FRAMES) for split, share in shares}
        return len(cvar.SKELETON.names), counts
    counts = data.frames.model_dump()
    counts["test"] = counts["test"] or NUM_FRAMES["test"]
    video = NUM_FRAMES["train"] if data.source == "nyu" else NUM_FRAMES["test"] - counts["test"]
    counts["train"] = counts["train"] or video - counts["validation"]
    return len(NYU_SKELETON.names), counts


def _store_published(folder: Path, path: Path) -> None:
    labels = folder / origins.PUBLISHED_LABELS
    poses = {"truth": read_poses(labels, joints=len(NYU_SKELETON.names))}
    for row, name in origins.PUBLISHED_PREDICTIONS.items():
        poses[row] = read_predictions(folder / name, labels, poses["truth"])
    write_split(path, [f"test/{index + 1}" for index in range(len(poses["truth"]))], [poses])
