"""Words as images of letters: composed from glyphs, or handwritten.

`compose` draws five-letter words from distorted glyphs on clutter, after Word50 of Chen et al.
(2015). The glyphs come from fonts, or from Chars74K's photographs. `read_ocr` reads Kassel's
handwritten words, as Taskar, Guestrin and Koller (2003) prepared them.
"""

import gzip
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase as LETTERS

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from disco.datasets.archives import unpacked
from disco.errors import InputError
from disco.images import read_image

_GLYPH_SIDE = 40
CHARS74K_ARCHIVE, CHARS74K_TREE = "EnglishImg.tgz", "English/Img/GoodImg/Bmp"
_FIRST_SAMPLE = 37
_FONTS = [
    *(f"DejaVuSans{mono}{style}" for mono in ("", "Mono") for style in ("", "-Bold", "-Oblique")),
    *("DejaVuSans-BoldOblique", "DejaVuSansMono-BoldOblique"),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
    *("cmr10", "cmb10", "cmss10", "cmtt10"),
]

LENGTH, SIDE = 5, 28
VOCABULARY = (  # noqa: SIM905
    "ajava balas banal blank donee dream drein droop dwale feize flyer frank gurry hijra homer "
    "honey julep kymry lagly loser macaw madid manly mothy notum petit pinus porer ramee recto "
    "redly resty rheic riven roosa scudo shete slank sleep snack snake spaad steal stink stoak "
    "suage troul tuque yojan zonar"
).split()
_SPELLINGS = np.array([[LETTERS.index(letter) for letter in word] for word in VOCABULARY])
_WORDS_AT_ONCE = 200

OCR_ARCHIVE, OCR_FILE = "letter.data.gz", "letter.data"
OCR_MAX_LENGTH, OCR_SHAPE, OCR_WORDS = 14, (16, 8), 6877
_OCR_FIELDS = 6 + OCR_SHAPE[0] * OCR_SHAPE[1]


@dataclass(frozen=True)
class Glyphs:
    """N pictures (N, 2, 40, 40) of grey and opacity in [0, 1], and their letters as 0 to 25."""

    pictures: NDArray[np.float32]
    letters: NDArray[np.int64]

    def split(self, seed: int) -> list["Glyphs"]:
        """Splits each letter's distinct pictures 70 / 15 / 15, for training, validation, test."""
        rng = np.random.default_rng(seed)
        distinct = np.sort(np.unique(self.pictures, axis=0, return_index=True)[1])
        by_letter = []
        for index, letter in enumerate(LETTERS):
            own = rng.permutation(distinct[self.letters[distinct] == index])
            if len(own) < 3:
                raise InputError(f"there are {len(own)} pictures of {letter!r}, and 3 are needed")
            held = max(1, round(0.15 * len(own)))
            by_letter.append(np.split(own, [-2 * held, -held]))
        splits = map(np.concatenate, zip(*by_letter, strict=True))
        return [Glyphs(self.pictures[rows], self.letters[rows]) for rows in splits]


def from_fonts() -> Glyphs:
    """Renders white letters on a transparent background, in 20 fonts that Matplotlib ships."""
    import matplotlib
    from PIL import Image, ImageDraw, ImageFont

    pictures = []
    for name in _FONTS:
        font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", f"{name}.ttf"), 36)
        for letter in LETTERS:
            left, top, right, bottom = font.getbbox(letter)
            corner = (_GLYPH_SIDE - left - right) / 2, (_GLYPH_SIDE - top - bottom) / 2
            ink = Image.new("L", (_GLYPH_SIDE, _GLYPH_SIDE))
            ImageDraw.Draw(ink).text(corner, letter, 255, font)
            pictures.append([np.ones((_GLYPH_SIDE, _GLYPH_SIDE)), np.asarray(ink) / 255])
    return Glyphs(np.array(pictures, dtype=np.float32), np.tile(np.arange(26), len(_FONTS)))


def from_chars74k(folder: Path) -> Glyphs:
    """Reads the good images of de Campos, Babu and Varma (2009), with their backgrounds."""
    pictures, letters = [], []
    with unpacked(folder, CHARS74K_TREE, CHARS74K_ARCHIVE) as root:
        for index in range(26):
            sample = root / CHARS74K_TREE / f"Sample{_FIRST_SAMPLE + index:03d}"
            if not (paths := sorted(sample.glob("img*.png"))):
                raise InputError(f"{folder} has no img*.png in {sample.relative_to(root)}")
            for path in paths:
                grey = np.asarray(read_image(path, "L", _GLYPH_SIDE)) / 255
                pictures.append([grey, np.ones_like(grey)])
                letters.append(index)
    return Glyphs(np.array(pictures, dtype=np.float32), np.array(letters))


def compose(glyphs: Glyphs, count: int, rng: np.random.Generator) -> Iterator[dict[str, NDArray]]:
    """Yields chunks of random words: `images` (·, 5, 28, 28) as bytes, and `labels` (·, 5)."""
    order = np.argsort(glyphs.letters, kind="stable")
    sizes = np.bincount(glyphs.letters)
    for start in range(0, count, _WORDS_AT_ONCE):
        labels = rng.choice(_SPELLINGS, min(_WORDS_AT_ONCE, count - start))
        chosen = order[(sizes.cumsum() - sizes)[labels] + rng.integers(sizes[labels])].ravel()
        canvas = _clutter(glyphs, len(chosen), rng)
        grey, opacity = _distort(glyphs.pictures[chosen], rng, degrees=20, shift=0.15).split(1, 1)
        canvas = canvas * (1 - opacity) + grey
        noisy = canvas.numpy().reshape(*labels.shape, SIDE, SIDE)
        noisy = noisy + rng.normal(0, 0.03, noisy.shape)
        yield {"images": (255 * noisy.clip(0, 1)).round().astype(np.uint8), "labels": labels}


def _clutter(glyphs: Glyphs, count: int, rng: np.random.Generator) -> Tensor:
    """Draws backgrounds: smooth blotches, under faint pieces of two other glyphs."""
    blotches = torch.from_numpy(rng.random((count, 1, 5, 5), np.float32))
    canvas = 0.6 * functional.interpolate(blotches, SIDE, mode="bicubic")
    for _ in range(2):
        others = glyphs.pictures[rng.integers(len(glyphs.letters), size=count)]
        grey, opacity = (0.4 * _distort(others, rng, degrees=180, shift=1)).split(1, 1)
        canvas = canvas * (1 - opacity) + grey
    return canvas


def _distort(pictures: NDArray, rng: np.random.Generator, degrees: float, shift: float) -> Tensor:
    """Scales by 0.75 to 1, rotates and shifts. It returns the grey multiplied by the opacity."""
    count = len(pictures)
    angle, zoom = math.radians(degrees) * rng.uniform(-1, 1, count), 1 / rng.uniform(0.75, 1, count)
    cos, sin = zoom * np.cos(angle), zoom * np.sin(angle)
    right, down = rng.uniform(-1, 1, (2, count))
    maps = np.array([[cos, -sin, shift * right], [sin, cos, shift * down]], dtype=np.float32)
    grid = functional.affine_grid(
        torch.from_numpy(maps).permute(2, 0, 1), [count, 2, SIDE, SIDE], align_corners=False
    )
    layers = torch.from_numpy(np.stack([pictures.prod(1), pictures[:, 1]], axis=1))
    return functional.grid_sample(layers, grid, align_corners=False)


def read_ocr(path: Path) -> dict[str, NDArray]:
    """Reads each word's `number`, `fold`, `images`, `labels` and `mask`, padded to 14."""
    opener = gzip.open if path.suffix == ".gz" else open
    try:
        with opener(path, "rt", encoding="utf-8-sig") as file:
            lines = [line.split() for line in file]
    except (OSError, EOFError, UnicodeError, zlib.error) as error:
        raise InputError(f"{path} is not a whole file of text: {error}") from error
    words: dict[int, list[tuple[int, int, NDArray]]] = defaultdict(list)
    for number, fields in enumerate(lines, start=1):
        if not fields:
            continue
        try:
            _, letter, _, word, position, fold, *pixels = fields
            letters = words[int(word)]
            if not int(position) == len(letters) + 1 <= OCR_MAX_LENGTH or set(pixels) - {"0", "1"}:
                raise ValueError
            image = np.array(pixels).reshape(OCR_SHAPE) == "1"
            letters.append((list(LETTERS).index(letter), int(fold), image))
        except ValueError as error:
            raise InputError(
                f"{path}, line {number}: expected {_OCR_FIELDS} fields: id, letter, next id, word, "
                f"the word's next position (up to {OCR_MAX_LENGTH}), fold, and pixels of 0 or 1"
            ) from error
    images = np.zeros((len(words), OCR_MAX_LENGTH, *OCR_SHAPE), dtype=np.uint8)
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
