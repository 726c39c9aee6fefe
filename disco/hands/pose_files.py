"""Poses as people exchange them: text with one frame a line, or a NumPy array."""

import itertools
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError
from disco.files import atomic, read_text
from disco.hands.camera import HEIGHT, WIDTH, uvd_to_xyz, xyz_to_uvd
from disco.hands.cube import NEAREST_MM
from disco.hands.skeleton import NUM_SCORED
from disco.tables.numbers import parse_numbers

MAX_TEXT_BYTES = 200 * 2**20
"""Six times what all of NYU's 81,009 frames take."""

_LINES_AT_ONCE = 1000
_COMMENT = re.compile(r"#(?!N/A|[A-Z/0]+[!?])")  # But not a spreadsheet's error.


def read_poses(path: Path, *, xyz: bool = False) -> NDArray[np.float64]:
    """Poses in camera coordinates: (N, 42), or (N, K, 42) from an array of samples.

    Args:
        path: Text with 42 numbers a line, or a `.npy` array whose last axes are (42,) or (14, 3).
        xyz: Whether the file holds (x, y, z) rather than (u, v, d).
    """
    values = _read_array(path) if path.suffix == ".npy" else read_rows(path, 3 * NUM_SCORED)
    joints = values.reshape(*values.shape[:-1], NUM_SCORED, 3)
    if np.median(np.abs(joints[..., 2])) < NEAREST_MM:
        raise InputError(f"{path}: every third number must be a depth in millimetres")
    if xyz:
        return values
    visible = ((joints[..., :2] >= 0) & (joints[..., :2] <= (WIDTH, HEIGHT))).all(-1)
    if visible.mean() < 0.5:
        raise InputError(
            f"{path}: read as (u, v, d), most joints fall outside the image. "
            f"If they are (x, y, z), say so with --xyz or --truth-xyz."
        )
    return uvd_to_xyz(joints).reshape(values.shape)


def read_predictions(path: Path, labels: Path, count: int, *, xyz: bool = False) -> NDArray:
    """`read_poses`, for a file that must have one frame for each of the `count` in `labels`."""
    poses = read_poses(path, xyz=xyz)
    if len(poses) != count:
        raise InputError(f"{path} has {len(poses):,} frames, but {labels} has {count:,}")
    return poses


def write_poses(path: Path, poses: NDArray) -> None:
    """Poses (N, [K,] 42) in camera coordinates, as (u, v, d). Text has one pose a line."""
    uvd = xyz_to_uvd(poses.reshape(*poses.shape[:-1], NUM_SCORED, 3))
    with atomic(path) as scratch, scratch.open("wb") as file:
        if path.suffix == ".npy":
            np.save(file, uvd)
        else:
            delimiter = "," if path.suffix == ".csv" else " "
            np.savetxt(file, uvd.reshape(-1, 3 * NUM_SCORED), "%.3f", delimiter)


def read_rows(path: Path, width: int) -> NDArray[np.float64]:
    """The lines of a text file as (N, width). Blank lines, comments and a heading are skipped."""
    if path.is_file() and path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path} is over {MAX_TEXT_BYTES >> 20} MB; save it as a .npy array")
    rows: list[NDArray] = []
    for number, (fields, values) in enumerate(_parsed_lines(read_text(path), width), start=1):
        finite = np.isfinite(values)
        is_heading = not rows and any(
            field[0].isalpha() and field.lower() not in ("nan", "inf") for field in fields[:2]
        )
        numbered = not rows and len(values) == width and (np.diff(values) == 1).all()
        if not fields or numbered or (is_heading and finite.sum() < width / 2):
            continue
        if not finite.all():
            raise InputError(f"{path}, line {number}: {fields[finite.argmin()]!r} is not a number")
        if len(values) != width:
            raise InputError(f"{path}, line {number}: {len(values)} numbers instead of {width}")
        rows.append(values)
    if not rows:
        raise InputError(f"{path} has no line of {width} numbers")
    return np.stack(rows)


def _parsed_lines(text: str, width: int) -> Iterator[tuple[list[str], NDArray]]:
    """Each line's fields and their values. Many lines are parsed in one call, for speed."""
    lines = (_split(_COMMENT.split(line)[0], width) for line in text.splitlines())
    while some := list(itertools.islice(lines, _LINES_AT_ONCE)):
        values = parse_numbers(list(itertools.chain(*some)))
        yield from zip(some, np.split(values, np.cumsum(list(map(len, some)))), strict=False)


def _split(line: str, width: int) -> list[str]:
    """Commas separate numbers, unless the line has its full count without them."""
    line = line.replace('"', " ").replace(";", " ")
    fields = [field.strip(",") for field in line.split() if field.strip(",")]
    if len(fields) > width / 2 and "." not in line:
        return [field.replace(",", ".") for field in fields]
    return line.replace(",", " ").split()


def _read_array(path: Path) -> NDArray[np.float64]:
    try:
        values = np.load(path, allow_pickle=False).astype(np.float64)
    except (OSError, ValueError, EOFError) as error:
        raise InputError(f"{path} cannot be read as an array of numbers: {error}") from error
    shape = values.shape
    if shape[-2:] == (NUM_SCORED, 3):
        values = values.reshape(*shape[:-2], 3 * NUM_SCORED)
    if values.ndim not in (2, 3) or values.shape[-1] != 3 * NUM_SCORED or not values.size:
        raise InputError(f"{path} has shape {shape}, not (frames, [samples,] 14, 3) or (…, 42)")
    if not np.isfinite(values).all():
        frame = np.argwhere(~np.isfinite(values))[0, 0] + 1
        raise InputError(f"{path}: frame {frame} has a value that is not finite")
    return values
