"""The NYU Hand Pose data set (Tompson, Stein, LeCun and Perlin, 2014), zipped or unpacked."""

import io
import zipfile
import zlib
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy.io import loadmat

from disco.errors import InputError
from disco.hands.camera import NYU_FRAME
from disco.hands.depth import decode_depth
from disco.hands.pose_files import read_rows
from disco.hands.skeleton import NUM_LABELLED

ARCHIVE = "nyu_hand_dataset_v2.zip"
NUM_FRAMES = {"train": 72757, "test": 8252}
FIRST_SUBJECT_FRAMES = 2440
"""The test frames after these show a second, smaller person."""


class Nyu:
    """Reads the frontal camera's files in place. Parts are `train` and `test`; frames count from 1.

    Args:
        path: The zip, or a folder that holds it or its contents, with or without `dataset/`.
    """

    def __init__(self, path: Path) -> None:
        top: Path | zipfile.Path = path
        if not any((path / up / part).is_dir() for up in ("dataset", "") for part in NUM_FRAMES):
            archive = path if path.is_file() else path / ARCHIVE
            if not archive.is_file():
                raise InputError(f"{path} holds neither {ARCHIVE} nor its train and test folders")
            try:
                top = zipfile.Path(archive)
            except zipfile.BadZipFile as error:
                raise InputError(f"{archive} is truncated or not a zip: get it again") from error
        is_nested = any((top / "dataset" / part).exists() for part in NUM_FRAMES)
        self._root = top / "dataset" if is_nested else top

    def joints(self, part: str) -> NDArray[np.float64]:
        """Returns the frontal camera's labels (N, 36, 3), as (u, v, d)."""
        content, name = self._read(f"{part}/joint_data.mat")
        try:
            joints = loadmat(io.BytesIO(content), variable_names=["joint_uvd"])["joint_uvd"]
        except Exception as error:  # SciPy reports damage through half a dozen unrelated types.
            raise InputError(f"{name} is corrupt, or has no joint_uvd") from error
        if joints.ndim != 4 or joints.shape[2:] != (NUM_LABELLED, 3):
            raise InputError(f"{name}: joint_uvd has shape {joints.shape}, not (3, frames, 36, 3)")
        frontal = joints[0].astype(np.float64)
        if not (finite := np.isfinite(frontal).all((1, 2))).all():
            raise InputError(f"{name}: frame {finite.argmin() + 1} has a label that is not finite")
        return frontal

    def frame(self, part: str, number: int) -> tuple[bytes, str]:
        """Returns a depth PNG's bytes, and its name for messages."""
        return self._read(_frame_name(part, number))

    def check_frames(self, part: str, numbers: Iterable[int]) -> None:
        """Reports missing frames now, rather than after hours of preprocessing."""
        files = (self._root / _frame_name(part, number) for number in numbers)
        if missing := [file for file in files if not file.is_file()]:
            more = f", as are {len(missing) - 1} more frames" if len(missing) > 1 else ""
            raise InputError(f"{missing[0]} is missing{more}")

    def _read(self, name: str) -> tuple[bytes, str]:
        file = self._root / name
        if not file.is_file():
            raise InputError(f"{file} is missing")
        try:
            return file.read_bytes(), str(file)
        except (OSError, EOFError, zipfile.BadZipFile, zlib.error) as error:
            raise InputError(f"{file} is corrupt or unreadable: {error}") from error


def decode_frame(content: bytes) -> NDArray[np.uint16]:
    """Decodes a frame's PNG to millimetres."""
    depth = decode_depth(content, "the file")
    if depth.shape[::-1] != NYU_FRAME:
        raise InputError(f"it is {depth.shape[1]} × {depth.shape[0]}, and NYU's are 640 × 480")
    return depth


def read_joint_tables(folder: Path) -> NDArray[np.float64]:
    """Reads labels (N, 36, 3), as (u, v, d), from one CSV file for each coordinate."""
    tables = [read_rows(folder / f"joint_1_{axis}.csv", NUM_LABELLED) for axis in "uvd"]
    if len({len(table) for table in tables}) > 1:
        lengths = ", ".join(str(len(table)) for table in tables)
        raise InputError(f"joint_1_u.csv, _v and _d in {folder} differ in length: {lengths} lines")
    return np.stack(tables, axis=-1)


def _frame_name(part: str, number: int) -> str:
    return f"{part}/depth_1_{number:07d}.png"
