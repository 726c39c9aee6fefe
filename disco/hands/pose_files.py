"""Reads and writes files of hand poses, and detects predictions in another convention.

A file is text with one frame a line, or a NumPy array.
"""

import itertools
import os
import re
from collections import Counter
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.optimize import linear_sum_assignment

from disco.errors import InputError
from disco.files import atomic, read_text
from disco.hands.camera import NYU, Camera, uvd_to_xyz, xyz_to_uvd
from disco.hands.depth import NEAREST_MM
from disco.parsing import parse_numbers

MAX_TEXT_BYTES = 200 * 2**20
"""Six times what all of NYU's 81,009 frames take."""
MAX_JOINTS = 200

_LINES_AT_ONCE = 1000
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # But not a spreadsheet's error.
_IMAGE = re.compile(r"""\s*+["']?+(?!#)(.*?\.png)["']?(?=[\s,;]|$)""", re.IGNORECASE)

_COMPARED_FRAMES = 500
_SMALL_ERROR_MM = 15


class Line(NamedTuple):
    """A line of numbers in a text file, with the normalised path of any PNG that stands first."""

    number: int
    image: str | None
    values: NDArray


def read_poses(
    path: Path, *, xyz: bool = False, camera: Camera = NYU, joints: int | None = None
) -> NDArray[np.float64]:
    """Reads poses in camera coordinates: (N, 3 J), or (N, K, 3 J) from an array of samples.

    Args:
        path: Text with 3 J numbers a line, or a `.npy` array whose last axes are (3 J,) or (J, 3).
        xyz: Whether the file holds (x, y, z) rather than (u, v, d) of `camera`.
        joints: J, if it is known.
    """
    width = 3 * joints if joints else None
    values = _read_array(path, width) if path.suffix == ".npy" else read_rows(path, width)
    points = values.reshape(*values.shape[:-1], -1, 3)
    if np.median(np.abs(points[..., 2])) < NEAREST_MM:
        raise InputError(f"{path}: every third number must be a depth in millimetres")
    if xyz:
        return values
    corner = 2 * camera.cx, 2 * camera.cy
    if ((points[..., :2] >= 0) & (points[..., :2] <= corner)).all(-1).mean() < 0.5:
        raise InputError(
            f"{path}: read as (u, v, d), most joints fall outside the image. "
            f"If they are (x, y, z), say so with --xyz or --truth-xyz."
        )
    return uvd_to_xyz(points, camera=camera).reshape(values.shape)


def read_predictions(
    path: Path, labels_path: Path, labels: NDArray, *, xyz: bool = False, camera: Camera = NYU
) -> NDArray:
    """Reads predictions, which must have the frames and the joints of `labels` (N, 3 J).

    If both files name their frames, the poses are put into the labels' order.
    """
    poses = read_poses(path, xyz=xyz, camera=camera, joints=labels.shape[-1] // 3)
    if len(poses) != len(labels):
        raise InputError(f"{path} has {len(poses):,} frames, but {labels_path} has {len(labels):,}")
    predicted, labelled = _frame_names(path), _frame_names(labels_path)
    if not (predicted and labelled):
        return poses
    rows = {name: row for row, name in enumerate(predicted)}
    for name in labelled:
        if name not in rows:
            raise InputError(f"{path} has no line for {name}, which {labels_path} has")
    return poses[[rows[name] for name in labelled]]


def _frame_names(path: Path) -> list[str]:
    """Returns the image that each line names, or nothing unless all lines name one."""
    lines = [] if path.suffix == ".npy" else read_lines(path)
    names = [line.image for line in lines if line.image]
    return names if len(names) == len(lines) else []


def write_poses(path: Path, poses: NDArray, camera: Camera) -> None:
    """Writes poses (N, [K,] 3 J) in camera coordinates as (u, v, d). Text has one pose a line."""
    uvd = xyz_to_uvd(poses.reshape(*poses.shape[:-1], -1, 3), camera=camera)
    with atomic(path) as scratch, scratch.open("wb") as file:
        if path.suffix == ".npy":
            np.save(file, uvd)
        else:
            delimiter = "," if path.suffix == ".csv" else " "
            np.savetxt(file, uvd.reshape(-1, poses.shape[-1]), "%.3f", delimiter)


def read_rows(path: Path, width: int | None = None) -> NDArray[np.float64]:
    """Returns the numbers of `read_lines`, as (N, width)."""
    return np.stack([line.values for line in read_lines(path, width)])


def read_lines(path: Path, width: int | None = None) -> list[Line]:
    """Reads a text file whose lines have `width` numbers each, or else three for each joint.

    It skips blank lines, comments, a heading, and a count of frames that stands alone.
    """
    if path.is_file() and path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES >> 20} MB; save it as a .npy array")
    lines: list[Line] = []
    for number, (image, fields, values) in enumerate(_parsed_lines(read_text(path)), start=1):
        is_count = len(fields) == 1 and fields[0].isdecimal()
        if not image and (not fields or is_count or (not lines and _is_heading(fields, values))):
            continue
        if not (finite := np.isfinite(values)).all():
            raise InputError(f"{path}, line {number}: {fields[finite.argmin()]!r} is not a number")
        lines.append(Line(number, image, values))
    if not lines:
        raise InputError(f"{path} has no line of numbers")
    usual = width or Counter(len(line.values) for line in lines).most_common(1)[0][0]
    for line in lines:
        if len(line.values) != usual:
            raise InputError(
                f"{path}, line {line.number}: {len(line.values)} numbers instead of {usual}"
            )
    if not width and (usual % 3 or not 0 < usual <= 3 * MAX_JOINTS):
        raise InputError(
            f"{path}, line {lines[0].number}: {usual} numbers, which are not three for each of "
            f"1 to {MAX_JOINTS} joints"
        )
    return lines


def _is_heading(fields: list[str], values: NDArray) -> bool:
    """Returns whether a line holds the columns' names, or their numbers."""
    named = any(field[0].isalpha() and field.lower() not in ("nan", "inf") for field in fields[:2])
    numbered = len(values) > 3 and (np.diff(values) == 1).all()
    return bool(numbered or (named and np.isfinite(values).mean() < 0.5))


def _parsed_lines(text: str) -> Iterator[tuple[str | None, list[str], NDArray]]:
    """Yields each line's image, other fields and their values. It parses in chunks, for speed."""
    lines = map(_split, text.splitlines())
    while chunk := list(itertools.islice(lines, _LINES_AT_ONCE)):
        images, fields = zip(*chunk, strict=True)
        values = parse_numbers(list(itertools.chain(*fields)))
        by_line = np.split(values, np.cumsum([*map(len, fields)]))
        yield from zip(images, fields, by_line, strict=False)


def _split(line: str) -> tuple[str | None, list[str]]:
    """Splits a line into the PNG's path, if it starts with one, and the other fields.

    A comma is a decimal comma if the line has other separators and no decimal point.
    """
    image = _IMAGE.match(line)
    path = os.path.normpath(image[1].replace("\\", "/")) if image else None
    line = line[image.end() :] if image else line
    line = _COMMENT.split(line)[0].replace('"', " ").replace(";", " ")
    fields = [field.strip(",") for field in line.split() if field.strip(",")]
    if len(fields) > 1 and "." not in line and all(field.count(",") < 2 for field in fields):
        return path, [field.replace(",", ".") for field in fields]
    return path, line.replace(",", " ").split()


def _read_array(path: Path, width: int | None) -> NDArray[np.float64]:
    try:
        values = np.load(path, allow_pickle=False).astype(np.float64)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read as an array of numbers: {error}") from error
    shape = values.shape
    if values.ndim > 2 and shape[-1] == 3:
        values = values.reshape(*shape[:-2], 3 * shape[-2])
    fits = values.ndim in (2, 3) and values.size and values.shape[-1] % 3 == 0
    if not fits or width not in (None, values.shape[-1]):
        joints, numbers = (width // 3, width) if width else ("joints", "3 × joints")
        raise InputError(
            f"{path} has shape {shape}, not (frames, [samples,] {joints}, 3) or (…, {numbers})"
        )
    if not np.isfinite(values).all():
        frame = np.argwhere(~np.isfinite(values))[0, 0] + 1
        raise InputError(f"{path}: frame {frame} has a value that is not finite")
    return values


def flipped(poses: NDArray, axes: str) -> NDArray:
    """Returns poses (..., 3 J) with the named axes, of x, y and z, reversed."""
    return poses * np.tile([-1 if axis in axes else 1 for axis in "xyz"], poses.shape[-1] // 3)


def check_convention(poses: NDArray, labels: NDArray, camera: Camera) -> float:
    """Refuses poses (N, [K,] 3 J) that would have half the error in another convention.

    It returns their mean joint error, on evenly spaced frames and with samples averaged.
    """
    step = max(1, len(labels) // _COMPARED_FRAMES)
    labels = labels[::step].reshape(-1, labels.shape[-1] // 3, 3)
    poses = poses[::step].reshape(len(labels), -1, *labels.shape[1:]).mean(1)
    error = _error(poses, labels)
    if error < _SMALL_ERROR_MM:
        return error
    with np.errstate(all="ignore"):
        errors = {cause: _error(*pair) for cause, *pair in _conventions(poses, labels, camera)}
    # Some errors are in pixels rather than millimetres, so the first that is near the best wins.
    bound = min(error / 2, 2 * np.nanmin(list(errors.values())) + 1)
    for cause, smaller in errors.items():
        if smaller < bound:
            raise InputError(
                f"the joints are off by {error:.1f} mm, but by only {smaller:.1f} mm if {cause}. "
                "To score them as they are, use --flip none."
            )
    return error


def _error(poses: NDArray, labels: NDArray) -> float:
    return float(np.linalg.norm(poses - labels, axis=-1).mean())


def _conventions(
    poses: NDArray, labels: NDArray, camera: Camera
) -> Iterator[tuple[str, NDArray, NDArray]]:
    """Yields each usual mix-up's description, and the poses and labels with it undone."""
    to_xyz, to_uvd = partial(uvd_to_xyz, camera=camera), partial(xyz_to_uvd, camera=camera)
    width, height = 2 * camera.cx, 2 * camera.cy
    for axes in ("y", "x", "z", "xy", "yz", "xz"):
        signs = flipped(np.ones(3), axes)
        subject = f"{axes} points" if len(axes) == 1 else f"{' and '.join(axes)} point"
        yield f"{subject} the other way. To read them so, use --flip {axes}", signs * poses, labels
    yield "each joint is (y, x, z). Write x first", poses[..., [1, 0, 2]], labels
    yield "they are (u, v, d). Leave out --xyz", to_xyz(poses), labels
    yield "the labels are (u, v, d). Leave out --truth-xyz", poses, to_xyz(labels)
    uvd = to_uvd(poses)
    yield "they are (x, y, z). Use --xyz", uvd, labels
    yield "the labels are (x, y, z). Use --truth-xyz", poses, to_uvd(labels)
    others = {
        "each joint is (v, u, d). Write the column first": uvd[..., [1, 0, 2]],
        f"u and v are of a {width / 2:.0f} × {height / 2:.0f} image. Double them": uvd * (2, 2, 1),
        "u and v are shares of the image. Write them in pixels": uvd * (width, height, 1),
    }
    for cause, points in others.items():
        yield cause, to_xyz(points), labels
    if len(poses) >= poses.shape[1]:  # For a few frames, some order would fit by chance.
        gaps = np.linalg.norm(labels[:, :, None] - poses[:, None], axis=-1).mean(0)
        order = linear_sum_assignment(gaps)[1]
        yield f"their joints are taken in the order {order.tolist()}", poses[:, order], labels
