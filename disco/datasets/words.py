"""Five-letter words from distorted glyphs on clutter, after Word50 of Chen and others (2015)."""

import math
from collections.abc import Iterator

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from disco.datasets.glyphs import LETTERS, Glyphs

LENGTH, SIDE = 5, 28
VOCABULARY = (  # noqa: SIM905
    "ajava balas banal blank donee dream drein droop dwale feize flyer frank gurry hijra homer "
    "honey julep kymry lagly loser macaw madid manly mothy notum petit pinus porer ramee recto "
    "redly resty rheic riven roosa scudo shete slank sleep snack snake spaad steal stink stoak "
    "suage troul tuque yojan zonar"
).split()
_SPELLINGS = np.array([[LETTERS.index(letter) for letter in word] for word in VOCABULARY])
_WORDS_AT_ONCE = 200


def compose(glyphs: Glyphs, count: int, rng: np.random.Generator) -> Iterator[dict[str, NDArray]]:
    """Random words in chunks: `images` (·, 5, 28, 28) as bytes, and `labels` (·, 5)."""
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
    """Smooth blotches, under faint pieces of two other glyphs."""
    blotches = torch.from_numpy(rng.random((count, 1, 5, 5), np.float32))
    canvas = 0.6 * functional.interpolate(blotches, SIDE, mode="bicubic")
    for _ in range(2):
        others = glyphs.pictures[rng.integers(len(glyphs.letters), size=count)]
        grey, opacity = (0.4 * _distort(others, rng, degrees=180, shift=1)).split(1, 1)
        canvas = canvas * (1 - opacity) + grey
    return canvas


def _distort(pictures: NDArray, rng: np.random.Generator, degrees: float, shift: float) -> Tensor:
    """Scaled by 0.75 to 1, turned and shifted. The grey comes back multiplied by the opacity."""
    count = len(pictures)
    angle, zoom = math.radians(degrees) * rng.uniform(-1, 1, count), 1 / rng.uniform(0.75, 1, count)
    cos, sin, (right, down) = (
        zoom * np.cos(angle),
        zoom * np.sin(angle),
        rng.uniform(-1, 1, (2, count)),
    )
    maps = np.array([[cos, -sin, shift * right], [sin, cos, shift * down]], dtype=np.float32)
    grid = functional.affine_grid(
        torch.from_numpy(maps).permute(2, 0, 1), [count, 2, SIDE, SIDE], align_corners=False
    )
    layers = torch.from_numpy(np.stack([pictures.prod(1), pictures[:, 1]], axis=1))
    return functional.grid_sample(layers, grid, align_corners=False)
