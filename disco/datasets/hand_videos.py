"""Reads and checks labelled depth videos of hands, in the layout of ICVL and CVAR.

A line of labels is a PNG's path, then u, v and z for each joint. A folder of frames is a video.
"""

import itertools
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from disco.devices import on_all_cores
from disco.errors import InputError
from disco.files import blame
from disco.hands.camera import Camera, FrameSize, is_same_size
from disco.hands.depth import FARTHEST_MM, NEAREST_MM, read_depth
from disco.hands.pose_files import read_lines
from disco.images import natural_sort_key

_CHECKED_FRAMES, _MIN_SHARE_ON_SURFACE = 8, 0.7
_IN_FRONT_MM, _BEHIND_MM = 40, 120
"""How far from the surface at its pixel a joint may lie. A hidden one is well behind it."""


@dataclass(frozen=True)
class LabelledFrame:
    """A frame's file and its joints (J, 3), as (u, v, d).

    Attributes:
        name: Its path as the labels give it, normalised.
        line: The file and the line of its label, for messages.
    """

    name: str
    path: Path
    joints: NDArray
    line: str

    @property
    def video(self) -> str:
        return str(PurePosixPath(self.name).parent)


Videos = dict[str, list[LabelledFrame]]
"""The frames of each video, in their order of time."""


def read_labels(path: Path) -> list[LabelledFrame]:
    """Reads a file of labels, and checks that each of its frames exists."""
    lines = read_lines(path)
    for line in lines:
        if not line.image:
            raise InputError(f"{path}, line {line.number}: it must start with a .png file's path")
    names = [str(line.image) for line in lines]
    root, frames = _root_of(names, path), dict[str, LabelledFrame]()
    for name, line in zip(names, lines, strict=True):
        where = f"{path}, line {line.number}"
        if name in frames:
            raise InputError(f"{where}: {name} already has a label, at {frames[name].line}")
        if not os.path.isfile(root / name):  # noqa: PTH113 - Path's raises for a very long name.
            raise InputError(f"{where}: the frame {root / name} is missing")
        joints = line.values.reshape(-1, 3)
        if joints[:, 2].min() < NEAREST_MM:
            raise InputError(
                f"{where}: a joint's z is {joints[:, 2].min():g}. Every third number must be a "
                "depth in millimetres, also for a hidden joint"
            )
        frames[name] = LabelledFrame(name, root / name, joints, where)
    return list(frames.values())


def group_videos(frames: Sequence[LabelledFrame]) -> Videos:
    """Groups frames by folder. Their names give their order, with 9.png before 10.png."""
    videos: Videos = {}
    for frame in sorted(frames, key=lambda frame: natural_sort_key(frame.name)):
        videos.setdefault(frame.video, []).append(frame)
    return videos


def check_frames(frames: Sequence[LabelledFrame], camera: Camera) -> FrameSize:
    """Checks that all frames are intact depth images of this camera, and returns their size."""
    chunks = on_all_cores(lambda subset: list(map(_checked_size, subset)), frames, size=16)
    sizes = list(itertools.chain.from_iterable(chunks))
    for frame, size in zip(frames, sizes, strict=True):
        if not is_same_size(size, sizes[0]):
            raise InputError(
                f"{frame.line}: {frame.path} is {size[0]} × {size[1]}, but {frames[0].path} is "
                f"{sizes[0][0]} × {sizes[0][1]}. All frames must be of one camera"
            )
    width, height = min(sizes)
    if not (0.25 < camera.cx / width < 0.75 and 0.25 < camera.cy / height < 0.75):
        raise InputError(
            f"The camera's cx and cy, {camera.cx:g} and {camera.cy:g}, are far from the middle of "
            f"the frames, which are {width} × {height}. It may be for another resolution"
        )
    if not all(0.1 < focal / width < 10 for focal in (camera.fx, camera.fy)):
        raise InputError(
            f"The camera's fx and fy, {camera.fx:g} and {camera.fy:g}, must be in pixels, and so "
            f"of the order of the frames' width, {width}"
        )
    return width, height


def _checked_size(frame: LabelledFrame) -> FrameSize:
    with blame(frame.line):
        depth = read_depth(frame.path)
        if not ((depth >= NEAREST_MM) & (depth < FARTHEST_MM)).any():
            raise InputError(f"{frame.path} shows nothing. Remove its line")
    return depth.shape[1], depth.shape[0]


def check_labels(video: Sequence[LabelledFrame]) -> None:
    """Refuses a stretch of video in which many joints lie off the surfaces that its frames show."""
    subset = video[:: max(1, len(video) // _CHECKED_FRAMES)]
    shares = [_share_on_a_surface(read_depth(frame.path), frame.joints) for frame in subset]
    if np.mean(shares) < _MIN_SHARE_ON_SURFACE:
        worst = subset[int(np.argmin(shares))]
        raise InputError(
            f"{worst.line}: the labels miss the hand, here and in the frames around: only "
            f"{np.mean(shares):.0%} of the joints lie at a surface. Each must be its column u, its "
            "row v and its depth z, and both z and the frames must be in millimetres"
        )


def _share_on_a_surface(depth: NDArray, joints: NDArray) -> float:
    reach, hits = max(2, depth.shape[1] // 100), []
    for u, v, z in joints.round().clip(-1e6, 1e6).astype(int):
        rows, columns = (slice(max(0, at - reach), max(0, at + reach + 1)) for at in (v, u))
        around = depth[rows, columns]
        behind = z - around[around >= NEAREST_MM]
        hits.append(((behind > -_IN_FRONT_MM) & (behind < _BEHIND_MM)).any())
    return float(np.mean(hits))


def _root_of(names: Sequence[str], labels: Path) -> Path:
    """Finds the folder that the paths start at: the labels' own, ICVL's `Depth`, or one above."""
    folder = labels.absolute().parent
    roots = [folder, folder / "Depth", *folder.parents[:2]]
    subset = names[:: max(1, len(names) // 10)]
    return max(roots, key=lambda root: sum(os.path.isfile(root / name) for name in subset))  # noqa: PTH113
