"""The Egocentric 3D Hand Pose Dataset of Oberweger, Riegler, Wohlhart and Lepetit (CVPR 2016).

ICG, Graz University of Technology, releases it for non-commercial research only.
"""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from disco.datasets.archives import unpacked
from disco.datasets.hand_videos import LabelledFrame, read_labels
from disco.errors import InputError
from disco.files import read_text
from disco.hands.camera import Camera
from disco.hands.skeleton import skeleton_from_chains

COMMIT = "86073940848f48e7ecaedc5bbf45db82636fc11b"
ARCHIVE, FOLDER = f"OpenARK_test-{COMMIT}.zip", "CVAR"
PATTERNS = tuple(f"{FOLDER}/P*/{name}" for name in ("joint.txt", "vis.txt", "*_depth.png"))
"""The files that are read."""
SHA256 = "04356b62fc1e4d8f34e8a70b0eab5fa870f5e7f84b9f80ac3edca63f058d8e20"
"""The checksum of those files together, since GitHub does not keep an archive's bytes fixed."""

NUM_FRAMES = 2166
CAMERA = Camera(224.5, 230.5, 160, 120)
SKELETON = skeleton_from_chains(
    [
        "wrist",
        *(
            f"{finger} {part}"
            for finger in ("index", "middle", "ring", "pinky", "thumb")
            for part in ("base", "lower", "upper", "tip")
        ),
    ],
    [(0, *range(base, base + 4)) for base in range(1, 21, 4)],
)


@dataclass(frozen=True)
class Cvar:
    """The frames of all videos.

    Attributes:
        visible: For each frame that says so, by name: 1 for each joint that can be seen, 0 for a
            hidden one, and −1 for the wrist and the thumb's base, which no frame lists.
        is_published: Whether the files are the pinned ones.
    """

    frames: list[LabelledFrame]
    visible: dict[str, NDArray]
    is_published: bool


@contextmanager
def open_cvar(folder: Path) -> Iterator[Cvar]:
    """Opens a folder with `CVAR/` or the archive. An archive must hold the pinned files."""
    with unpacked(folder, FOLDER, ARCHIVE) as top:
        root = top if top == folder else top / ARCHIVE.removesuffix(".zip")
        is_published = hash_files(root) == SHA256
        if top != folder and not is_published:
            raise InputError(f"{folder / ARCHIVE} does not hold CVAR's pinned files: delete it")
        labels = sorted(root.glob(PATTERNS[0]))
        if not labels:
            raise InputError(f"{root} has no {PATTERNS[0]}")
        frames = [frame for path in labels for frame in read_labels(path)]
        for frame in frames:
            if len(frame.joints) != len(SKELETON.names):
                raise InputError(f"{frame.line}: CVAR has {len(SKELETON.names)} joints")
        visible = dict(pair for path in root.glob(PATTERNS[1]) for pair in _read_visible(path))
        yield Cvar(frames, visible, is_published)


def hash_files(root: Path) -> str:
    sha256 = hashlib.sha256()
    for path in sorted(path for pattern in PATTERNS for path in root.glob(pattern)):
        sha256.update(path.relative_to(root).as_posix().encode())
        sha256.update(hashlib.sha256(path.read_bytes()).digest())
    return sha256.hexdigest()


def _read_visible(path: Path) -> Iterator[tuple[str, NDArray]]:
    """Yields the visibility of each frame that lists its visible joints. Most list none."""
    joints = [str(joint) for joint in range(len(SKELETON.names))]
    for name, *listed in filter(None, map(str.split, read_text(path).splitlines())):
        if listed:
            visible = np.isin(joints, listed).astype(np.int8)
            visible[[SKELETON.names.index("wrist"), SKELETON.names.index("thumb base")]] = -1
            yield str(PurePosixPath(name)), visible
