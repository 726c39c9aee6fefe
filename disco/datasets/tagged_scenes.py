"""Generated pictures whose 38 tags depend on each other, as a stand-in for MIRFLICKR.

One of eight hidden scenes makes some of 24 subjects likely. A subject shows as its own coloured
stamp, unless it is hidden; then only the other tags hint at it. The first 14 can also be prominent,
which is a further tag, and draws the stamp twice as large.
"""

import numpy as np
from numpy.typing import NDArray

MIN_SIZE = 16
_SCENES, _SUBJECTS, _PROMINENT, _STAMP = 8, 24, 14, 5
TAGS = (*(f"s{i + 1}" for i in range(_SUBJECTS)), *(f"s{i + 1}_r1" for i in range(_PROMINENT)))


class TaggedScenes:
    def __init__(self, seed: int) -> None:
        rng = np.random.default_rng(seed)
        self._seed, self._chances = seed, np.full((_SCENES, _SUBJECTS), 0.01)
        for chances in self._chances:
            chances[rng.choice(_SUBJECTS, 4, replace=False)] = 0.85
        shapes = rng.random((_SUBJECTS, 1, _STAMP, _STAMP)) < 0.6
        self._stamps = shapes * rng.uniform(0.1, 1, (_SUBJECTS, 3, 1, 1))

    def example(self, number: int, size: int) -> tuple[NDArray[np.uint8], NDArray[np.int64]]:
        """An image (3, size, size), and its labels (38,)."""
        rng = np.random.default_rng((self._seed, number))
        present = rng.random(_SUBJECTS) < rng.choice(self._chances)
        prominent = present & (rng.random(_SUBJECTS) < 0.4) & (np.arange(_SUBJECTS) < _PROMINENT)
        image = np.zeros((3, size, size))
        for subject in rng.permutation(np.flatnonzero(present & (rng.random(_SUBJECTS) < 0.8))):
            stamp = np.kron(self._stamps[subject], np.ones((1 + prominent[subject],) * 2))
            side = stamp.shape[-1]
            top, left = rng.integers(size - side + 1, size=2)
            image[:, top : top + side, left : left + side] = stamp
        image = (image + rng.normal(0.1, 0.05, image.shape)).clip(0, 1)
        labels = np.concatenate([present, prominent[:_PROMINENT]]).astype(np.int64)
        return (255 * image).round().astype(np.uint8), labels
