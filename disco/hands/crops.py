"""Preprocesses depth frames, recorded or rendered, into the crops that networks train on."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from itertools import groupby

import numpy as np
import torch
from numpy.typing import NDArray

from disco.devices import on_all_cores
from disco.files import blame
from disco.hands.camera import Camera, FrameSize, uvd_to_xyz, xyz_to_uvd
from disco.hands.depth import crop_cube, find_centre, frame_key
from disco.hands.locator import Locator, new_locator
from disco.training.batches import as_batch
from disco.training.loop import train
from disco.training.recipe import Recipe

Arrays = dict[str, NDArray]

_CHUNK = 16
_BATCH_SIZE, _LEARNING_RATE, _WEIGHT_DECAY = 16, 0.004, 0.05


@dataclass(frozen=True)
class Frame:
    """A frame that has yet to be decoded or rendered.

    Attributes:
        name: Its name in error messages.
        joints: Its label (J, 3), in camera coordinates.
        depth: Returns its image (H, W), in millimetres.
        extras: Further arrays to store with its crop.
    """

    name: str
    joints: NDArray
    depth: Callable[[], NDArray]
    cube_mm: float
    extras: Mapping[str, NDArray] = field(default_factory=dict)


def fit_locator(
    frames: Iterable[Frame], camera: Camera, size: FrameSize, *, mm: float, steps: int, seed: int
) -> Locator:
    """Trains a locator for about `steps` steps, on frames whose hands are about `mm` away."""
    locator = new_locator(camera, size, mm, seed)

    def example(frame: Frame) -> Arrays:
        with blame(frame.name):
            thumbnail = locator.thumbnail(frame.depth(), camera, size)
        centre = xyz_to_uvd(frame.joints.mean(0), camera=camera)
        return {"thumbnail": thumbnail, "target": locator.target(centre, camera)}

    chunks = on_all_cores(lambda chunk: list(map(example, chunk)), frames, size=_CHUNK)
    examples = _stack([example for chunk in chunks for example in chunk])
    epochs = math.ceil(steps / math.ceil(len(examples["target"]) / _BATCH_SIZE))
    recipe = Recipe(epochs, _BATCH_SIZE, "adamw", _LEARNING_RATE, schedule="cosine")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # So that any number of cores gives the same weights.
    try:
        train(locator, as_batch(examples), recipe, seed=seed, weight_decay=_WEIGHT_DECAY)
    finally:
        torch.set_num_threads(threads)
    return locator.eval()


@dataclass(frozen=True)
class Cropper:
    """Cuts a cube around the hand out of each frame.

    Attributes:
        locator: Finds the hand. Without one, the nearest object is taken.
        palm: A joint's index. If given, the arrays `depth` and `centre` are of a cube around that
            joint's label, and the locator's cube is in `located_depth` and `located_centre`.
    """

    camera: Camera
    size: int
    locator: Locator | None
    palm: int | None = None

    def crop_all(self, frames: Iterable[Frame]) -> Iterator[Arrays]:
        """Crops on all cores, in order, and holds only a few chunks in memory at a time."""
        return on_all_cores(self.crop, frames, size=_CHUNK)

    def crop(self, frames: list[Frame]) -> Arrays:
        """Returns the arrays of a prepared split, which `docs/formats.md` lists."""
        depths = []
        for frame in frames:
            with blame(frame.name):
                depths.append(frame.depth())
        return _stack(list(map(self._example, frames, depths, self._centres(frames, depths))))

    def _centres(self, frames: list[Frame], depths: list[NDArray]) -> list[NDArray]:
        """Finds each frame's hand. The locator takes thumbnails of one shape as a batch."""
        found = []
        look = self.locator.whole_thumbnail if self.locator else find_centre
        for frame, depth in zip(frames, depths, strict=True):
            with blame(frame.name):
                found.append(look(depth, camera=self.camera))
        if not self.locator:
            return found
        batches = (np.stack(list(alike)) for _, alike in groupby(found, np.shape))
        return [uvd for batch in batches for uvd in self.locator.centres(batch, self.camera)]

    def _example(self, frame: Frame, depth: NDArray, centre_uvd: NDArray) -> Arrays:
        with blame(frame.name):
            cubes = self._cube(depth, centre_uvd, frame.cube_mm)
            if self.palm is not None:
                palm = xyz_to_uvd(frame.joints[self.palm], camera=self.camera)
                cubes = {f"located_{name}": values for name, values in cubes.items()}
                cubes |= self._cube(depth, palm, frame.cube_mm)
        return {
            **cubes,
            "pose": frame.joints.ravel().astype(np.float32),
            "cube_mm": np.array(frame.cube_mm, np.float32),
            "camera": np.array(self.camera, np.float64),
            "key": np.array(frame_key(depth), np.int64),
            **frame.extras,
        }

    def _cube(self, depth: NDArray, uvd: NDArray, cube_mm: float) -> Arrays:
        crop = crop_cube(depth, uvd, cube_mm=cube_mm, size=self.size, camera=self.camera)
        return {
            "depth": crop.astype(np.float16),  # Steps of at most 0.07 mm, in half the space.
            "centre": uvd_to_xyz(uvd, camera=self.camera).astype(np.float32),
        }


def _stack(examples: list[Arrays]) -> Arrays:
    return {name: np.stack([example[name] for example in examples]) for name in examples[0]}
