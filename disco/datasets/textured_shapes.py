"""Generated pictures of overlapping shapes, as a stand-in for segmented photographs.

A shape's texture is its class. Its colour is random, so that it tells where the shape ends, but
not what it is.
"""

import numpy as np
from numpy.typing import NDArray

CLASSES = ("plain", "rows", "columns", "checks", "rings")


def textured_shapes(rng: np.random.Generator, height: int, width: int) -> dict[str, NDArray]:
    """`image` (3, H, W), `labels` (H, W) and `mask`, as `Segmented.read` gives them."""
    rows, columns = np.mgrid[:height, :width]
    image = np.ones((height, width, 1)) * rng.uniform(40, 215, 3)
    labels = np.zeros((height, width), np.uint8)
    for label in rng.integers(1, len(CLASSES), rng.integers(2, 6)):
        down, across = rows - rng.uniform(0, height), columns - rng.uniform(0, width)
        distance, angle = np.hypot(down, across), np.arctan2(down, across)
        lobes = 1 + rng.uniform(0, 0.4) * np.cos(rng.integers(2, 6) * angle + rng.uniform(0, 6.3))
        inside = distance < lobes * rng.uniform(0.15, 0.35) * min(height, width)
        first, second, ring = np.sin(rng.uniform(1, 1.6) * np.stack([down, across, distance]))
        texture = (first, second, first * second, ring)[label - 1]
        image[inside] = rng.uniform(40, 215, 3) + rng.uniform(10, 30) * texture[inside, None]
        labels[inside] = label
    image = (image + rng.normal(0, 6, image.shape)).clip(0, 255).round().astype(np.uint8)
    return {"image": image.transpose(2, 0, 1), "labels": labels, "mask": np.ones_like(labels, bool)}
