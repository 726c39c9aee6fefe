"""The block `hand.data` of `params.yaml`, and the prepared splits.

`prepare` divides a source's frames among the splits, trains a locator on the training frames, and
stores the cube that it finds in each frame.
"""

import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal, Self

import numpy as np
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, PositiveFloat, model_validator
from tqdm import tqdm

from disco.datasets import cvar
from disco.datasets.hand_videos import (
    LabelledFrame,
    Videos,
    check_frames,
    check_labels,
    group_videos,
    read_labels,
)
from disco.datasets.nyu import (
    FIRST_SUBJECT_FRAMES,
    NUM_FRAMES,
    Nyu,
    decode_frame,
    read_joint_tables,
)
from disco.datasets.synthetic_hands import render_depth, sample_pose
from disco.error_bars import BLOCK
from disco.errors import InputError
from disco.hands.camera import NYU, NYU_FRAME, Camera, FrameSize, uvd_to_xyz
from disco.hands.crops import Cropper, Frame, fit_locator
from disco.hands.depth import Centre, read_depth
from disco.hands.locator import Locator, new_locator
from disco.hands.pose_files import read_poses, read_predictions
from disco.hands.skeleton import NYU_SKELETON, SCORED_JOINTS, infer_skeleton
from disco.skeleton import Skeleton
from disco.training.batches import Batch, as_batch
from disco.training.checkpoints import load_state, save_state
from disco.training.split_files import write_split
from disco.training.splits import hold_out, split_in_time
from disco_pipelines.api import DataKind, Dataset, Document, Settings, Source, own_file
from disco_pipelines.experiments.hand import downloads

MAX_FRAMES = 10**7

Name = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) is int else value)]

PUBLISHED = "published"

GEOMETRY_FILE, _LOCATOR_FILE = "setup.json", "locator.pt"
_MAX_LOCATOR_FRAMES, _LOCATOR_FRAMES_PER_STEP = 4000, 2

SPLITS = ("train", "validation", "test")
REAL_FRAME = "real_frame"

_MIN_TEST_VIDEOS = 4
"""With fewer test videos than this, error bars are over stretches of frames, and not videos."""


class FrameCounts(Settings):
    """The number of frames in each split. None takes all that are left."""

    train: int | None = Field(ge=1, le=MAX_FRAMES)
    validation: int = Field(ge=2, le=MAX_FRAMES)
    test: int | None = Field(ge=2, le=MAX_FRAMES)


class Stretches(Settings):
    """How each video is cut: the shares of two splits, and the frames left out before each."""

    validation: float = Field(default=0.12, gt=0, le=0.4)
    test: float = Field(default=0.2, gt=0, le=0.4)
    gap: int = Field(default=10, ge=0)


class CameraSettings(Settings):
    fx: PositiveFloat
    fy: PositiveFloat
    cx: float
    cy: float


class DataSettings(Settings):
    """The block `hand.data`. `docs/parameters.md` describes its keys."""

    path: str | None = Field(default=None, min_length=1)
    camera: CameraSettings | None = None
    joints: list[Name] | None = Field(default=None, min_length=1)
    source: Literal["nyu", "nyu_poses", "kinematic", "cvar"]
    stretches: Stretches = Stretches()
    test_videos: list[Name] = []
    frames: FrameCounts
    block: int = Field(ge=1)
    seed: int = Field(ge=0)
    size: int = Field(ge=1, le=1024)
    centre: Centre = "label_free"
    locator_steps: int = Field(default=2000, ge=0, le=10**6)
    cube_mm: float = Field(gt=0)
    second_subject_cube_mm: float | None = Field(gt=0)
    published: bool

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.path and not self.camera:
            raise ValueError(
                "path needs its camera, as in {fx: 224.5, fy: 230.5, cx: 160, cy: 120}"
            )
        if not self.path and (self.camera or self.joints):
            raise ValueError("camera and joints need a path, which names the file of labels")
        needed = {"nyu_poses": ("test",), "kinematic": ("train", "test")}
        for split in needed.get(self.effective_source, ()):
            if getattr(self.frames, split) is None:
                raise ValueError(f"the source {self.source} needs a number for frames.{split}")
        return self

    @property
    def effective_source(self) -> str:
        """The source, unless the user's `own` frames take its place."""
        return "own" if self.path else self.source

    @property
    def has_videos(self) -> bool:
        """Whether it is a set of labelled videos, rather than NYU or a stand-in for that."""
        return self.effective_source in ("own", "cvar")

    @property
    def papers_centre(self) -> Centre:
        """Where the paper's rows centre their cubes. Only NYU's skeleton has its palm joint."""
        return "label_free" if self.has_videos else self.centre

    @property
    def scores_published(self) -> bool:
        """Whether the published predictions are scored. A user's own frames need no download."""
        return self.published and not self.path

    @property
    def joint_names(self) -> list[str] | None:
        if self.path:
            return self.joints
        return list((cvar.SKELETON if self.source == "cvar" else NYU_SKELETON).names)

    def cube_of_test_frame(self, index: int) -> float:
        second = self.second_subject_cube_mm if index >= FIRST_SUBJECT_FRAMES else None
        return second or self.cube_mm


class Geometry(Document):
    """The camera and the skeleton of the prepared data. The defaults are NYU's."""

    camera: Camera = NYU
    frame_size: FrameSize = NYU_FRAME
    skeleton: Skeleton = NYU_SKELETON


@dataclass(frozen=True)
class Split:
    """The ids of a split's frames, and a function that reads the frame at an index."""

    ids: Sequence[str]
    frame: Callable[[int], Frame]


@dataclass(frozen=True)
class RawData:
    """The frames of each split, and what the tables say of their source."""

    title: str
    kind: DataKind
    splits: Mapping[str, Split]
    geometry: Geometry = field(default_factory=Geometry)


def sources(data: DataSettings) -> list[Source]:
    if data.path:
        return [own_file("labels", data.path, refers_to=_frames_of)]
    needed = {
        "nyu": [downloads.NYU],
        "nyu_poses": [downloads.JOINTS, downloads.SAMPLE],
        "cvar": [downloads.CVAR],
        "kinematic": [],
    }[data.source]
    return [*needed, downloads.PUBLISHED] if data.scores_published else needed


def _frames_of(labels: Path) -> list[Path]:
    return [frame.path for frame in read_labels(labels)]


def prepare(data: DataSettings, folders: Mapping[str, Path], out: Path) -> Dataset:
    if data.scores_published:
        _store_published(folders[downloads.PUBLISHED.name], out / f"{PUBLISHED}.h5")
    with _open_raw_data(data, folders) as raw:
        locator = _train_locator(data, raw) if data.locator_steps else None
        cropper = Cropper(raw.geometry.camera, data.size, locator, _palm(data))
        for name, split in raw.splits.items():
            indices = tqdm(range(len(split.ids)), name, unit=" frames", disable=None)
            write_split(out / f"{name}.h5", split.ids, cropper.crop_all(map(split.frame, indices)))
    if locator:
        save_state(out / _LOCATOR_FILE, {"model": locator.state_dict()})
    raw.geometry.write(out / GEOMETRY_FILE)
    counts = " / ".join(f"{len(raw.splits[name].ids):,}" for name in SPLITS)
    held_out = ""
    if data.has_videos and data.test_videos:
        held_out = f", which is {' and '.join(data.test_videos)} whole"
    return Dataset(
        kind=raw.kind,
        description=f"{raw.title}, in crops of {data.size} × {data.size}; {counts} frames "
        f"for training / validation / test{held_out}",
        conditions={"centre": data.papers_centre},
        video=data.effective_source != "kinematic",
    )


def read_locator(folder: Path) -> Locator | None:
    if not (folder / _LOCATOR_FILE).exists():
        return None
    locator = Locator()
    locator.load_state_dict(load_state(folder / _LOCATOR_FILE)["model"])
    return locator.eval()


def stand_in(data: DataSettings) -> tuple[Batch, dict[str, int]]:
    """Returns a made-up batch and the splits' sizes, for `disco plan`."""
    joints, counts = _sizes(data)
    frames = [_generated_frame(data, "train", index) for index in range(8)]
    frames = [replace(frame, joints=np.resize(frame.joints, (joints, 3))) for frame in frames]
    return as_batch(_untrained_cropper(data).crop(frames)), counts


def preparing(data: DataSettings) -> Callable[[], object]:
    """Returns a frame's preprocessing for `disco plan` to time. It renders instead of decoding."""
    cropper, frame = _untrained_cropper(data), _generated_frame(data, "train", 0)
    return lambda: cropper.crop([frame])


def _train_locator(data: DataSettings, raw: RawData) -> Locator:
    """Trains the locator on evenly spaced training frames, which bounds its time and memory."""
    train, camera, size = raw.splits["train"], raw.geometry.camera, raw.geometry.frame_size
    count = min(len(train.ids), _MAX_LOCATOR_FRAMES, _LOCATOR_FRAMES_PER_STEP * data.locator_steps)
    indices = np.linspace(0, len(train.ids) - 1, count).round().astype(int).tolist()
    distance = float(np.median([train.frame(at).joints[:, 2].mean() for at in indices[::10]]))
    frames = map(train.frame, indices)
    return fit_locator(frames, camera, size, mm=distance, steps=data.locator_steps, seed=data.seed)


def _palm(data: DataSettings) -> int | None:
    """Returns the joint on whose label the paper's rows centre their cubes, if they do."""
    return NYU_SKELETON.names.index("palm") if data.papers_centre == "labelled_palm" else None


def _untrained_cropper(data: DataSettings) -> Cropper:
    return Cropper(NYU, data.size, new_locator(NYU, NYU_FRAME, 800, 0), _palm(data))


def _sizes(data: DataSettings) -> tuple[int, dict[str, int]]:
    """Returns the number of joints, and estimates the splits' sizes without any download."""
    if data.path and (labels := sources(data)[0].file):
        frames = read_labels(labels)
        chosen = cut_videos(data, group_videos(frames))
        return len(frames[0].joints), {split: len(part) for split, part in chosen.items()}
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
    labels = folder / downloads.PUBLISHED_LABELS
    poses = {"truth": read_poses(labels, joints=len(NYU_SKELETON.names))}
    for row, name in downloads.PUBLISHED_PREDICTIONS.items():
        poses[row] = read_predictions(folder / name, labels, poses["truth"])
    write_split(path, [f"test/{index + 1}" for index in range(len(poses["truth"]))], [poses])


@contextmanager
def _open_raw_data(data: DataSettings, folders: Mapping[str, Path]) -> Iterator[RawData]:
    match data.effective_source:
        case "own":
            yield _own(data)
        case "cvar":
            with cvar.open_cvar(folders[downloads.CVAR.name]) as files:
                yield _cvar(data, files)
        case "nyu":
            yield _nyu(data, folders)
        case "nyu_poses":
            yield _rendered(data, folders)
        case "kinematic":
            yield _generated(data)


def _own(data: DataSettings) -> RawData:
    (labels,) = sources(data)
    assert labels.file
    assert data.camera
    frames = read_labels(labels.file)
    if data.joints and len(data.joints) != len(frames[0].joints):
        raise InputError(
            f"hand.data.joints has {len(data.joints)} names, and {labels.file} has "
            f"{len(frames[0].joints)} joints"
        )
    title = f"The frames of {labels.file.name}"
    return _from_videos(data, title, frames, Camera(**dict(data.camera)), visible={})


def _cvar(data: DataSettings, files: cvar.Cvar) -> RawData:
    title = (
        "CVAR's real depth frames (Oberweger, Riegler, Wohlhart and Lepetit, 2016; ICG, Graz "
        "University of Technology; for non-commercial research)"
    )
    if not files.is_published:
        print("Warning: this copy of CVAR differs from the pinned one.", file=sys.stderr)
        title = f"An altered copy of {title}"
    return _from_videos(data, title, files.frames, cvar.CAMERA, files.visible)


def _from_videos(
    data: DataSettings,
    title: str,
    frames: Sequence[LabelledFrame],
    camera: Camera,
    visible: Mapping[str, NDArray],
) -> RawData:
    """Checks and splits labelled videos: CVAR's, or the user's own."""
    size, videos = check_frames(frames, camera), group_videos(frames)
    chosen = cut_videos(data, videos)
    title += _check_labels(chosen)
    blocks = {video: at for at, video in enumerate(videos)}
    with_blocks = len(group_videos(chosen["test"])) >= _MIN_TEST_VIDEOS
    unknown = np.full(len(frames[0].joints), -1, np.int8)

    def frame(split: str, at: int) -> Frame:
        labelled, extras = chosen[split][at], {}
        if with_blocks:
            extras[BLOCK] = np.array(blocks[labelled.video])
        if visible:
            extras["visible"] = visible.get(labelled.name, unknown)
        joints = uvd_to_xyz(labelled.joints, camera=camera)
        depth = partial(read_depth, labelled.path)
        return Frame(labelled.line, joints, depth, data.cube_mm, extras)

    splits = {
        split: Split([labelled.name for labelled in chosen[split]], partial(frame, split))
        for split in SPLITS
    }
    skeleton = cvar.SKELETON
    if data.path:
        poses = uvd_to_xyz([labelled.joints for labelled in chosen["train"]], camera=camera)
        skeleton = infer_skeleton(poses, data.joints)
    geometry = Geometry(camera=camera, frame_size=size, skeleton=skeleton)
    return RawData(title, "own" if data.path else "substitute", splits, geometry)


def _check_labels(chosen: Mapping[str, Sequence[LabelledFrame]]) -> str:
    """Refuses labels that miss the hand, or returns the warning that every table must carry.

    Only the test stretch of a video that also trains may be off, so that users can alter those
    labels to check for leaks.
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
    """Returns the frames of each split. With `test_videos`, those alone are tested, and whole."""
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


def _nyu(data: DataSettings, folders: Mapping[str, Path]) -> RawData:
    """Splits NYU's own frames. Validation comes out of its training video."""
    nyu = Nyu(folders[downloads.NYU.name])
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
        "train": split("train", _subsample(train, "train", data)),
        "validation": split("train", validation),
        "test": split("test", _subsample(np.arange(len(joints["test"])), "test", data)),
    }
    if sum(len(split.ids) for split in splits.values()) == sum(NUM_FRAMES.values()):
        return RawData("NYU Hand Pose", "original", splits)
    title = "A part of NYU Hand Pose, or other frames in its layout"
    return RawData(title, "substitute", splits)


def _rendered(data: DataSettings, folders: Mapping[str, Path]) -> RawData:
    """Splits the real poses of NYU's test set, whose frames are rendered."""
    joints = uvd_to_xyz(read_joint_tables(folders[downloads.JOINTS.name]))

    def frame(index: int) -> Frame:
        name = f"the pose on line {index + 1} of {downloads.JOINTS.name}"
        return _to_render(name, joints[index], (data.seed, index), data.cube_of_test_frame(index))

    path = folders[downloads.SAMPLE.name] / downloads.SAMPLE_FRAME
    real = replace(frame(0), name=str(path), depth=partial(read_depth, path))
    # The first block goes to the test split, since the real frame shows its first pose.
    rest, test = _hold_out(np.arange(len(joints)), "test", data, with_first=True)
    train, validation = _hold_out(rest, "validation", data)
    chosen = {"train": _subsample(train, "train", data), "validation": validation, "test": test}
    splits = {name: _numbered("rendered", indices, frame) for name, indices in chosen.items()}
    splits = {REAL_FRAME: Split(["test/1"], lambda _: real), **splits}
    title = "Depth rendered from the real poses of NYU's test set"
    return RawData(title, "synthetic", splits)


def _generated(data: DataSettings) -> RawData:
    """Draws independent poses for each split, whose frames are rendered."""
    splits = {}
    for split, count in data.frames:
        frame = partial(_generated_frame, data, split)
        splits[split] = _numbered(f"kinematic/{split}", np.arange(count), frame)
    return RawData("Depth rendered from a kinematic hand model", "synthetic", splits)


def _generated_frame(data: DataSettings, split: str, index: int) -> Frame:
    seed = data.seed, SPLITS.index(split), index
    joints = sample_pose(np.random.default_rng((*seed, 1)))
    return _to_render(f"{split} pose {index + 1}", joints, (*seed, 2), data.cube_mm)


def _to_render(name: str, joints: NDArray, seed: tuple[int, ...], cube_mm: float) -> Frame:
    def depth() -> NDArray:
        return render_depth(joints, np.random.default_rng(seed))

    return Frame(name, joints[SCORED_JOINTS], depth, cube_mm)


def _numbered(prefix: str, indices: NDArray, frame: Callable[[int], Frame]) -> Split:
    """Returns the split of the frames at these indices, named `<prefix>/<index + 1>`."""
    return Split([f"{prefix}/{index + 1}" for index in indices], lambda at: frame(int(indices[at])))


def _hold_out(
    indices: NDArray, split: str, data: DataSettings, *, with_first: bool = False
) -> tuple[NDArray, NDArray]:
    """Divides frames into the rest and those of `split`, in blocks of neighbours."""
    size = getattr(data.frames, split)
    try:
        rest, held = hold_out(
            len(indices), size, block=data.block, seed=data.seed, with_first=with_first
        )
    except InputError as error:
        raise InputError(f"data.frames.{split} in params.yaml: {error}") from None
    return indices[rest], indices[held]


def _subsample(indices: NDArray, split: str, data: DataSettings) -> NDArray:
    """Picks evenly spaced frames, so that a shortened split still spans its video."""
    count = getattr(data.frames, split) or len(indices)
    if count > len(indices):
        raise InputError(
            f"data.frames.{split} in params.yaml is {count}, but there are {len(indices)}"
        )
    return indices[np.arange(count) * len(indices) // count]
