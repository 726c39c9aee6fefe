"""Kassel's handwritten words, as Taskar, Guestrin and Koller (2003) prepared them."""

import gzip
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from disco.datasets.glyphs import LETTERS
from disco.errors import InputError

ARCHIVE, UNPACKED = "letter.data.gz", "letter.data"
MAX_LENGTH, SHAPE, NUM_WORDS = 14, (16, 8), 6877
_FIELDS = 6 + SHAPE[0] * SHAPE[1]


def read_ocr(path: Path) -> dict[str, NDArray]:
    """Each word's `number` and `fold`, and its `images`, `labels` and `mask`, padded to 14."""
    try:
        with (gzip.open if path.suffix == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file:
            lines = [line.split() for line in file]
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{path} is not a whole file of text: {error}") from error
    words: dict[int, list[tuple[int, int, NDArray]]] = defaultdict(list)
    for number, fields in ((at, each) for at, each in enumerate(lines, start=1) if each):
        try:
            _, letter, _, word, position, fold, *pixels = fields
            letters = words[int(word)]
            if not int(position) == len(letters) + 1 <= MAX_LENGTH or set(pixels) - {"0", "1"}:
                raise ValueError
            image = np.array(pixels).reshape(SHAPE) == "1"
            letters.append((list(LETTERS).index(letter), int(fold), image))
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: expected {_FIELDS} fields: id, letter, next id, word, the "
                f"word's next position (up to {MAX_LENGTH}), fold, and pixels that are 0 or 1"
            ) from error
    images = np.zeros((len(words), MAX_LENGTH, *SHAPE), dtype=np.uint8)
    labels = np.full(images.shape[:2], -1)
    for row, letters in enumerate(words.values()):
        labels[row, : len(letters)] = [label for label, _, _ in letters]
        images[row, : len(letters)] = [255 * image for _, _, image in letters]
    return {
        "number": np.array(list(words)),
        "fold": np.array([letters[0][1] for letters in words.values()]),
        "images": images,
        "labels": labels,
        "mask": labels >= 0,
    }
