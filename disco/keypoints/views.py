"""The square of a photograph that a network sees.

Pixels count from the photograph's top left corner. A view's own coordinates run from −½ to ½.
"""

import math
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

if TYPE_CHECKING:
    from PIL.Image import Image

MARGIN = 1.3
"""A box's view has this many times the box's longer side."""

_BEYOND = (124, 116, 104)
"""ImageNet's mean colour."""


@dataclass(frozen=True)
class View:
    """A square with the centre (x, y), in pixels. It may be turned, in radians, and mirrored."""

    x: float
    y: float
    side: float
    turn: float = 0.0
    mirrored: bool = False

    @classmethod
    def of_box(cls, left: float, top: float, width: float, height: float) -> Self:
        return cls(left + width / 2, top + height / 2, MARGIN * max(width, height))

    @classmethod
    def of_whole(cls, width: float, height: float) -> Self:
        return cls(width / 2, height / 2, max(width, height))

    def jittered(self, rng: np.random.Generator, scale: float, shift: float) -> Self:
        """Grown or shrunk by up to e^`scale` times, and moved by up to `shift` of its side."""
        grow, right, down = rng.uniform(-1, 1, 3)
        side = self.side * math.exp(scale * grow)
        x, y = self.x + shift * side * right, self.y + shift * side * down
        return replace(self, x=x, y=y, side=side)

    def to_pixels(self, points: ArrayLike) -> NDArray:
        return np.asarray(points) @ self._axes().T + (self.x, self.y)

    def from_pixels(self, points: ArrayLike) -> NDArray:
        return (np.asarray(points) - (self.x, self.y)) @ self._axes() / self.side**2

    def crop(self, photo: "Image", size: int) -> NDArray[np.uint8]:
        """What it shows of an RGB photograph, as (size, size, 3)."""
        from PIL.Image import Resampling, Transform

        # An affine transform does not average, so it would alias a large photograph.
        factor = min(max(1, round(self.side / size)), *photo.size)
        matrix = np.column_stack([self._axes() / size, self.to_pixels([-0.5, -0.5])]) / factor
        shown = (photo.reduce(factor) if factor > 1 else photo).transform(
            (size, size), Transform.AFFINE, matrix.ravel().tolist(), Resampling.BICUBIC, 1, _BEYOND
        )
        return np.array(shown)

    def _axes(self) -> NDArray:
        cos, sin = math.cos(self.turn), math.sin(self.turn)
        return self.side * np.array([[cos, -sin], [sin, cos]]) * (-1 if self.mirrored else 1, 1)
