"""Lower-case letters, from fonts or from photographs."""

from dataclasses import dataclass
from pathlib import Path
from string import ascii_lowercase as LETTERS

import numpy as np
from numpy.typing import NDArray

from disco.datasets.archives import unpacked
from disco.errors import InputError
from disco.images import read_image

SIDE = 40
CHARS74K_ARCHIVE, CHARS74K_TREE = "EnglishImg.tgz", "English/Img/GoodImg/Bmp"
_FIRST_SAMPLE = 37
_FONTS = [
    *(f"DejaVuSans{mono}{style}" for mono in ("", "Mono") for style in ("", "-Bold", "-Oblique")),
    *("DejaVuSans-BoldOblique", "DejaVuSansMono-BoldOblique"),
    *(f"DejaVuSerif{style}" for style in ("", "-Bold", "-Italic", "-BoldItalic")),
    *(f"STIXGeneral{style}" for style in ("", "Bol", "Italic", "BolIta")),
    *("cmr10", "cmb10", "cmss10", "cmtt10"),
]


@dataclass(frozen=True)
class Glyphs:
    """N pictures (N, 2, 40, 40) of grey and opacity in [0, 1], and their letters as 0 to 25."""

    pictures: NDArray[np.float32]
    letters: NDArray[np.int64]

    def split(self, seed: int) -> list["Glyphs"]:
        """For training, validation and test: 70, 15 and 15% of each letter's distinct pictures."""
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
    """White letters on nothing, in 20 fonts that Matplotlib ships."""
    import matplotlib
    from PIL import Image, ImageDraw, ImageFont

    pictures = []
    for name in _FONTS:
        font = ImageFont.truetype(Path(matplotlib.get_data_path(), "fonts/ttf", f"{name}.ttf"), 36)
        for letter in LETTERS:
            left, top, right, bottom = font.getbbox(letter)
            ink, corner = Image.new("L", (SIDE, SIDE)), (SIDE - left - right, SIDE - top - bottom)
            ImageDraw.Draw(ink).text((corner[0] / 2, corner[1] / 2), letter, 255, font)
            pictures.append([np.ones((SIDE, SIDE)), np.asarray(ink) / 255])
    return Glyphs(np.array(pictures, dtype=np.float32), np.tile(np.arange(26), len(_FONTS)))


def from_chars74k(folder: Path) -> Glyphs:
    """The good images of de Campos, Babu and Varma (2009), each with its own background."""
    pictures, letters = [], []
    with unpacked(folder, CHARS74K_TREE, CHARS74K_ARCHIVE) as root:
        for index in range(26):
            sample = root / CHARS74K_TREE / f"Sample{_FIRST_SAMPLE + index:03d}"
            if not (paths := sorted(sample.glob("img*.png"))):
                raise InputError(f"{folder} has no img*.png in {sample.relative_to(root)}")
            for path in paths:
                grey = np.asarray(read_image(path, "L", SIDE)) / 255
                pictures.append([grey, np.ones_like(grey)])
                letters.append(index)
    return Glyphs(
        np.array(pictures, dtype=np.float32).reshape(-1, 2, SIDE, SIDE), np.array(letters)
    )
