"""Huiskes and Lew's MIRFLICKR-25000 (2008): photographs with 38 tags."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from disco.datasets.archives import unpacked
from disco.errors import InputError
from disco.files import read_text
from disco.images import read_image

IMAGES_ARCHIVE, TAGS_ARCHIVE = "mirflickr25k.zip", "mirflickr25k_annotations_v080.zip"
NUM_IMAGES = 25_000
_PROMINENT: tuple[str, ...] = ("baby", "bird", "car", "clouds", "dog", "female", "flower")
_PROMINENT += ("male", "night", "people", "portrait", "river", "sea", "tree")
_OTHERS: tuple[str, ...] = ("animals", "food", "indoor", "lake", "plant_life")
_OTHERS += ("sky", "structures", "sunset", "transport", "water")
TAGS = (*_PROMINENT, *_OTHERS, *(f"{tag}_r1" for tag in _PROMINENT))
"""A tag with `_r1` says that its subject is prominent, and implies the plain one."""


@dataclass(frozen=True)
class Mirflickr:
    """The images that are at hand, by their numbers, and the numbers that have each tag."""

    images: dict[int, Path]
    tagged: list[set[int]]

    def example(self, number: int, size: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """An image (3, size, size), and its labels (38,)."""
        image = np.asarray(read_image(self.images[number], "RGB", size)).transpose(2, 0, 1)
        return image, np.array([number in each for each in self.tagged], dtype=np.int64)


@contextmanager
def open_mirflickr(folder: Path) -> Iterator[Mirflickr]:
    with unpacked(folder, "annotations", TAGS_ARCHIVE) as root:
        lists = root / "annotations" if (root / "annotations").is_dir() else root
        tagged = [_numbers(lists / f"{tag}.txt") for tag in TAGS]
    with unpacked(folder, "mirflickr", IMAGES_ARCHIVE) as root:
        paths = (path for path in root.glob("mirflickr/im*.jpg") if path.stem[2:].isdecimal())
        yield Mirflickr({int(path.stem[2:]): path for path in paths}, tagged)


def _numbers(path: Path) -> set[int]:
    words = read_text(path).split()
    for word in (word for word in words if not word.isdecimal()):
        raise InputError(f"{path} must hold an image's number on each line, not {word[:20]!r}")
    return set(map(int, words))
