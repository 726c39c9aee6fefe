"""Leeds Sports Pose Extended (Johnson and Everingham, 2011), and drawn figures as its stand-in."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import scipy.io
from numpy.typing import NDArray

from disco.datasets.archives import unpacked
from disco.errors import InputError
from disco.images import read_header, read_upright
from disco.keypoints.views import Instance, Picture
from disco.skeleton import Skeleton

if TYPE_CHECKING:
    from PIL.Image import Image

COMMIT = "8fabf3183516b1be5f9d44bd1c516609637e983e"
ARCHIVE, LABELS = f"lsp-{COMMIT}.zip", "joints.mat"
VISIBILITY_SHA256 = "7bff2ee018e771e09854f18e36a7f5740fee58c9268635d3211e17903dfa5142"
"""The checksum of which joints are labelled, which is the same in copies of any resolution."""

SKELETON = Skeleton(
    [
        *("right ankle", "right knee", "right hip", "left hip", "left knee", "left ankle"),
        *("right wrist", "right elbow", "right shoulder"),
        *("left shoulder", "left elbow", "left wrist", "neck", "head top"),
    ],
    [
        *((0, 1), (1, 2), (2, 3), (3, 4), (4, 5), (2, 8), (3, 9)),
        *((6, 7), (7, 8), (8, 12), (9, 12), (9, 10), (10, 11), (12, 13)),
    ],
)

_FIGURE_SIZE = 160
_OVERSAMPLING = 2
_LIMBS = ((2, 1, 0), (3, 4, 5), (8, 7, 6), (9, 10, 11))
_TORSO, _NECK, _HEAD = [2, 3, 9, 12, 8], 12, 13
_SKIN, _HAIR = (235, 195, 160), (70, 45, 30)


@contextmanager
def open_lspet(folder: Path) -> Iterator[list[Picture]]:
    """Yields all pictures, in order, from `joints.mat` beside `images/` or from the archive."""
    with unpacked(folder, LABELS, ARCHIVE) as root:
        path = next(root.glob(f"*/{LABELS}"), root / LABELS) if root != folder else root / LABELS
        joints = _read_joints(path)
        observed = joints[..., 2] > 0
        if root != folder and hashlib.sha256(observed.tobytes()).hexdigest() != VISIBILITY_SHA256:
            raise InputError(f"{folder / ARCHIVE} does not hold LSPET's labels: delete it")
        pictures = []
        for number, (points, known) in enumerate(zip(joints[..., :2], observed, strict=True), 1):
            image = path.parent / "images" / f"im{number:05d}.jpg"
            read_header(image)
            if not np.isfinite(points[known]).all():
                raise InputError(f"{path}: a visible joint of {image.name} is not a number")
            instances = [Instance(image.stem, points, known)] if known.any() else []
            pictures.append(Picture(partial(read_upright, image), instances, image.name))
        yield pictures


def _read_joints(path: Path) -> NDArray:
    """Reads the labels as (images, 14, 3)."""
    try:
        joints = scipy.io.loadmat(path)["joints"].astype(float)
    except Exception as error:  # SciPy raises half a dozen kinds for a damaged file.
        raise InputError(f"{path} is not a MATLAB file with the array `joints`") from error
    if joints.ndim != 3 or joints.shape[:2] != (len(SKELETON.names), 3):
        raise InputError(f"{path}: `joints` must have the shape (14, 3, N), not {joints.shape}")
    return joints.transpose(2, 0, 1)


def stick_figure(name: str, *seed: int) -> Picture:
    """Generates a drawn person with LSPET's 14 joints.

    Like a photograph, it can be ambiguous. Only a face or the back of a head tells left from right,
    and a third of the figures show neither. Some have a limb behind a board.
    """
    rng = np.random.default_rng(seed)
    facing = rng.choice([-1, 1])
    points = _pose(rng) * (facing, 1)
    points = points @ _rotation(rng.normal(0, 0.25)).T * _FIGURE_SIZE * rng.uniform(0.55, 0.75)
    points += _FIGURE_SIZE / 2 - (points.min(0) + points.max(0)) / 2 + rng.uniform(-10, 10, 2)
    shown = facing if rng.random() < 2 / 3 else 0
    covered = _LIMBS[rng.integers(4)] if rng.random() < 0.4 else None
    observed = np.ones(14, bool)
    if covered and rng.random() < 0.4:  # A labeller may or may not guess at a covered limb.
        observed[list(covered[1:])] = False
    draw = partial(_draw, points, shown, covered, int(rng.integers(2**63)))
    return Picture(draw, [Instance(name, points, observed)])


def _pose(rng: np.random.Generator) -> NDArray:
    """Draws the joints of a person of height 1 who faces us, and so has their right on our left."""
    points = np.zeros((14, 2))
    points[[2, 3, 8, 9, _NECK]] = (-0.07, 0), (0.07, 0), (-0.11, -0.3), (0.11, -0.3), (0, -0.33)
    points[_HEAD] = points[_NECK] + _rotation(rng.normal(0, 0.2)) @ (0, -0.18)
    for (root, middle, end), outward in zip(_LIMBS, (1, -1, 1, -1), strict=True):
        is_leg = root < 4
        length, lift = (0.24, rng.uniform(0, 1)) if is_leg else (0.18, rng.uniform(0.2, 2.6))
        bend = rng.uniform(-1.3, 0.2) if is_leg else rng.uniform(-1, 1.3)
        points[middle] = points[root] + _rotation(outward * lift) @ (0, length)
        points[end] = points[middle] + _rotation(outward * (lift + bend)) @ (0, length)
    return points


def _rotation(angle: float) -> NDArray:
    return np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])


def _draw(points: NDArray, facing: int, covered: tuple[int, ...] | None, seed: int) -> "Image":
    """Draws a figure. `facing` is 1 for a face, −1 for the back of a head, 0 for neither."""
    from PIL import Image, ImageDraw

    rng, points = np.random.default_rng(seed), _OVERSAMPLING * points
    blotches = Image.fromarray(rng.integers(195, 256, (4, 4, 3), np.uint8))
    image = blotches.resize([_OVERSAMPLING * _FIGURE_SIZE] * 2, Image.Resampling.BICUBIC)
    pen, ink = ImageDraw.Draw(image), tuple(rng.integers(40, 130, 3).tolist())
    radius = float(np.linalg.norm(points[_HEAD] - points[_NECK])) / 2
    if covered:  # The board stands where that limb could be, and so gives nothing else away.
        root, reach = points[covered[0]], radius * (5.5 if covered[0] < 4 else 4.2)
        outward = np.sign(root[0] - points[_TORSO, 0].mean())
        left, right = sorted([root[0] - outward * 0.3 * radius, root[0] + outward * reach])
        top = root[1] if covered[0] < 4 else root[1] - reach
        pen.rectangle((left, top, right, root[1] + reach), (175, 175, 175))
    for limb in _LIMBS:
        if limb != covered:
            pen.line(points[list(limb)].ravel().tolist(), ink, round(0.6 * radius), "curve")
            pen.circle(points[limb[2]].tolist(), 0.35 * radius, ink)
    pen.polygon(points[_TORSO].ravel().tolist(), ink)
    centre = points[[_NECK, _HEAD]].mean(0)
    pen.circle(centre.tolist(), radius, {1: _SKIN, -1: _HAIR, 0: ink}[facing], ink)
    if facing == 1:
        for eye in centre + radius * np.array([[-0.4, -0.15], [0.4, -0.15]]):
            pen.circle(eye.tolist(), 0.17 * radius, _HAIR)
    return image.reduce(_OVERSAMPLING)
