"""Leeds Sports Pose Extended (Johnson and Everingham, 2011): `joints.mat` beside `images/`."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import scipy.io
from numpy.typing import NDArray

from disco.datasets.archives import unpacked
from disco.datasets.keypoints import Instance, Picture
from disco.errors import InputError
from disco.images import read_header, read_upright
from disco.skeleton import Skeleton

COMMIT = "8fabf3183516b1be5f9d44bd1c516609637e983e"
ARCHIVE, LABELS = f"lsp-{COMMIT}.zip", "joints.mat"
VISIBILITY_SHA256 = "7bff2ee018e771e09854f18e36a7f5740fee58c9268635d3211e17903dfa5142"
"""Of which joints are labelled, which is the same in copies of any resolution."""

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


@contextmanager
def open_lspet(folder: Path) -> Iterator[list[Picture]]:
    """All pictures, in their order. The downloaded archive must hold the published labels."""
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
    """As (images, 14, 3)."""
    try:
        joints = scipy.io.loadmat(path)["joints"].astype(float)
    except Exception as error:  # SciPy raises half a dozen kinds for a damaged file.
        raise InputError(f"{path} is not a MATLAB file with the array `joints`") from error
    if joints.ndim != 3 or joints.shape[:2] != (len(SKELETON.names), 3):
        raise InputError(f"{path}: `joints` must have the shape (14, 3, N), not {joints.shape}")
    return joints.transpose(2, 0, 1)
