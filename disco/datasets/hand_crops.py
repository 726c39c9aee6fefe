"""From depth frames, recorded or rendered, to the crops that networks train on."""

import multiprocessing
from collections.abc import Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial

import numpy as np
from numpy.typing import NDArray

from disco.datasets.parallel import count_cores, map_chunks
from disco.errors import InputError
from disco.hands.camera import uvd_to_xyz, xyz_to_uvd
from disco.hands.cube import Centre, crop_cube, find_centre
from disco.hands.depth import decode_depth
from disco.hands.render import render_depth
from disco.hands.skeleton import PALM, SCORED_JOINTS

_CHUNK = 64


@dataclass(frozen=True)
class Frame:
    """A frame that has yet to be decoded or rendered.

    Attributes:
        joints: All 36, in camera coordinates.
        image: A depth PNG's bytes, or the seed from which to render the joints.
    """

    name: str
    joints: NDArray
    image: bytes | tuple[int, ...]
    cube_mm: float

    def depth(self) -> NDArray:
        if isinstance(self.image, bytes):
            return decode_depth(self.image, "the file")
        return render_depth(self.joints, np.random.default_rng(self.image))


class Cropper:
    """Crops frames on all cores, in order, holding only a few chunks in memory at a time."""

    def __init__(self, *, size: int, centre: Centre) -> None:
        self._size, self._centre = size, centre
        self._workers = count_cores()
        self._pool = ProcessPoolExecutor(self._workers, multiprocessing.get_context("spawn"))

    def __enter__(self) -> "Cropper":
        return self

    def __exit__(self, *_: object) -> None:
        self._pool.shutdown(cancel_futures=True)

    def crop(self, frames: Iterable[Frame]) -> Iterator[dict[str, NDArray]]:
        """Chunks of `depth` (n, size, size), `pose` (n, 42), `centre` (n, 3) and `cube_mm` (n,).

        The pose and the centre are in camera coordinates.
        """
        work = partial(crop_frames, size=self._size, centre=self._centre)
        return map_chunks(self._pool, work, frames, size=_CHUNK, ahead=2 * self._workers)


def crop_frames(frames: list[Frame], size: int, centre: Centre) -> dict[str, NDArray]:
    crops, centres = [], []
    for frame in frames:
        try:
            depth = frame.depth()
            uvd = find_centre(depth) if centre == "label_free" else xyz_to_uvd(frame.joints[PALM])
            crops.append(crop_cube(depth, uvd, cube_mm=frame.cube_mm, size=size))
        except InputError as error:
            raise InputError(f"{frame.name}: {error}") from None
        centres.append(uvd_to_xyz(uvd))
    return {
        "depth": np.array(crops, dtype=np.float16),  # Steps of at most 0.07 mm, in half the space.
        "pose": np.array([f.joints[SCORED_JOINTS].ravel() for f in frames], dtype=np.float32),
        "centre": np.array(centres, dtype=np.float32),
        "cube_mm": np.array([frame.cube_mm for frame in frames], dtype=np.float32),
    }
