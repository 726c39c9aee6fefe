"""Images with 38 tags: Huiskes and Lew's MIRFLICKR-25000 (2008), and a generator."""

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
MIRFLICKR_TAGS = (*_PROMINENT, *_OTHERS, *(f"{tag}_r1" for tag in _PROMINENT))
"""A tag with `_r1` says that its subject is prominent, and implies the plain one."""

MIN_SIZE = 16
_SCENES, _SUBJECTS, _NUM_PROMINENT, _STAMP = 8, 24, 14, 5
SCENE_TAGS = (
    *(f"s{i + 1}" for i in range(_SUBJECTS)),
    *(f"s{i + 1}_r1" for i in range(_NUM_PROMINENT)),
)


@dataclass(frozen=True)
class Mirflickr:
    """The images that are at hand, by their numbers, and the numbers that have each tag."""

    images: dict[int, Path]
    tagged: list[set[int]]

    def example(self, number: int, size: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Returns an image (3, size, size), and its labels (38,)."""
        image = np.asarray(read_image(self.images[number], "RGB", size)).transpose(2, 0, 1)
        return image, np.array([number in numbers for numbers in self.tagged], dtype=np.int64)


@contextmanager
def open_mirflickr(folder: Path) -> Iterator[Mirflickr]:
    with unpacked(folder, "annotations", TAGS_ARCHIVE) as root:
        lists = root / "annotations" if (root / "annotations").is_dir() else root
        tagged = [_numbers(lists / f"{tag}.txt") for tag in MIRFLICKR_TAGS]
    with unpacked(folder, "mirflickr", IMAGES_ARCHIVE) as root:
        paths = (path for path in root.glob("mirflickr/im*.jpg") if path.stem[2:].isdecimal())
        yield Mirflickr({int(path.stem[2:]): path for path in paths}, tagged)


def _numbers(path: Path) -> set[int]:
    words = read_text(path).split()
    if bad := [word for word in words if not word.isdecimal()]:
        raise InputError(f"{path} must hold an image's number on each line, not {bad[0][:20]!r}")
    return set(map(int, words))


class TaggedScenes:
    """Generates pictures whose 38 tags depend on each other, as a stand-in for MIRFLICKR.

    One of eight latent scenes makes some of 24 subjects likely. A subject shows as its own coloured
    stamp, unless it is hidden; then only the other tags hint at it. The first 14 can also be
    prominent, which is a further tag, and draws the stamp twice as large.
    """

    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._seed, self._chances = seed, np.full((_SCENES, _SUBJECTS), 0.01)
        for chances in self._chances:
            chances[rng.choice(_SUBJECTS, 4, replace=False)] = 0.85
        shapes = rng.random((_SUBJECTS, 1, _STAMP, _STAMP)) < 0.6
        self._stamps = shapes * rng.uniform(0.1, 1, (_SUBJECTS, 3, 1, 1))

    def example(self, number: int, size: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """Returns an image (3, size, size), and its labels (38,)."""
        rng = np.random.default_rng((self._seed, number))
        present = rng.random(_SUBJECTS) < rng.choice(self._chances)
        prominent = (
            present & (rng.random(_SUBJECTS) < 0.4) & (np.arange(_SUBJECTS) < _NUM_PROMINENT)
        )
        image = np.zeros((3, size, size))
        for subject in rng.permutation(np.flatnonzero(present & (rng.random(_SUBJECTS) < 0.8))):
            stamp = np.kron(self._stamps[subject], np.ones((1 + prominent[subject],) * 2))
            side = stamp.shape[-1]
            top, left = rng.integers(size - side + 1, size=2)
            image[:, top : top + side, left : left + side] = stamp
        image = (image + rng.normal(0.1, 0.05, image.shape)).clip(0, 1)
        labels = np.concatenate([present, prominent[:_NUM_PROMINENT]]).astype(np.int64)
        return (255 * image).round().astype(np.uint8), labels
