"""Tells when predictions follow another convention than their labels, by trying the usual ones."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from disco.hands.camera import Camera, uvd_to_xyz, xyz_to_uvd

AXES = "xyz"

_FRAMES = 500
_SMALL_MM, _FAR_MM = 15, 100


def flipped(poses: NDArray, axes: str) -> NDArray:
    """Poses (..., 3 J) with some of the axes x, y and z pointing the other way."""
    return poses * np.tile([-1 if axis in axes else 1 for axis in AXES], poses.shape[-1] // 3)


def other_convention(poses: NDArray, labels: NDArray, camera: Camera) -> str:
    """Names a reading of `poses` (N, [K,] 3 J) that halves their error, if there is one."""
    poses, labels = _some_joints(poses, labels)
    if (error := _error(poses, labels)) < _SMALL_MM:
        return ""
    with np.errstate(all="ignore"):
        errors = {cause: _error(*pair) for cause, *pair in _readings(poses, labels, camera)}
    # Some readings give pixels rather than millimetres, so the first that is near the best wins.
    bound = min(error / 2, 2 * np.nanmin(list(errors.values())) + 1)
    for cause in (cause for cause in errors if errors[cause] < bound):
        return (
            f"the joints are off by {error:.1f} mm, but by only {errors[cause]:.1f} mm if {cause}"
        )
    return ""


def are_far_apart(poses: NDArray, labels: NDArray) -> bool:
    """Whether the error is larger than any working method's."""
    return _error(*_some_joints(poses, labels)) > _FAR_MM


def _some_joints(poses: NDArray, labels: NDArray) -> tuple[NDArray, NDArray]:
    step = max(1, len(labels) // _FRAMES)
    labels = labels[::step].reshape(-1, labels.shape[-1] // 3, 3)
    return poses[::step].reshape(len(labels), -1, *labels.shape[1:]).mean(1), labels


def _error(poses: NDArray, labels: NDArray) -> float:
    return float(np.linalg.norm(poses - labels, axis=-1).mean())


def _readings(
    poses: NDArray, labels: NDArray, camera: Camera
) -> Iterator[tuple[str, NDArray, NDArray]]:
    to_xyz, to_uvd = partial(uvd_to_xyz, camera=camera), partial(xyz_to_uvd, camera=camera)
    width, height = 2 * camera.cx, 2 * camera.cy
    for axes in ("y", "x", "z", "xy", "yz", "xz"):
        signs = flipped(np.ones(3), axes)
        turned = f"{' and '.join(axes)} point{'s' * (len(axes) == 1)} the other way"
        yield f"{turned}. To read them so, use --flip {axes}", signs * poses, labels
    yield "each joint is (y, x, z). Write x first", poses[..., [1, 0, 2]], labels
    yield "they are (u, v, d). Leave out --xyz", to_xyz(poses), labels
    yield "the labels are (u, v, d). Leave out --truth-xyz", poses, to_xyz(labels)
    yield "they are (x, y, z). Use --xyz", (uvd := to_uvd(poses)), labels
    yield "the labels are (x, y, z). Use --truth-xyz", poses, to_uvd(labels)
    others = {
        "each joint is (v, u, d). Write the column first": uvd[..., [1, 0, 2]],
        f"u and v are of a {width / 2:.0f} × {height / 2:.0f} image. Double them": uvd * (2, 2, 1),
        "u and v are shares of the image. Write them in pixels": uvd * (width, height, 1),
    }
    yield from ((cause, to_xyz(each), labels) for cause, each in others.items())
    if len(poses) >= poses.shape[1]:  # For a few frames, some order would fit by chance.
        gaps = np.linalg.norm(labels[:, :, None] - poses[:, None], axis=-1).mean(0)
        order = linear_sum_assignment(gaps)[1]
        yield f"their joints are taken in the order {order.tolist()}", poses[:, order], labels
