"""Photographs with labelled keypoints, and views: the square crops that a network sees.

Pixels count from the photograph's top left corner. A view's own coordinates run from −½ to ½.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from disco.images import PADDING

if TYPE_CHECKING:
    from PIL.Image import Image

MARGIN = 1.3
"""A box's view has this many times the box's longer side."""

_MIN_POINTS_FOR_BOX, _MIN_BOX_SIDE = 3, 4.0

Box = tuple[float, float, float, float]
"""Left, top, width and height, in pixels."""


@dataclass(frozen=True)
class View:
    """A square with the centre (x, y), in pixels. It may be rotated, in radians, and mirrored."""

    x: float
    y: float
    side: float
    angle: float = 0.0
    mirrored: bool = False

    @classmethod
    def of_box(cls, left: float, top: float, width: float, height: float) -> Self:
        return cls(left + width / 2, top + height / 2, MARGIN * max(width, height))

    @classmethod
    def of_whole(cls, width: float, height: float) -> Self:
        return cls(width / 2, height / 2, max(width, height))

    def jittered(self, rng: np.random.Generator, scale: float, shift: float) -> Self:
        """Returns it scaled by up to e^±`scale`, and moved by up to `shift` of its side."""
        grow, right, down = rng.uniform(-1, 1, 3)
        side = self.side * math.exp(scale * grow)
        x, y = self.x + shift * side * right, self.y + shift * side * down
        return replace(self, x=x, y=y, side=side)

    def to_pixels(self, points: ArrayLike) -> NDArray:
        return np.asarray(points) @ self._axes().T + (self.x, self.y)

    def from_pixels(self, points: ArrayLike) -> NDArray:
        return (np.asarray(points) - (self.x, self.y)) @ self._axes() / self.side**2

    def crop(self, photo: "Image", size: int) -> NDArray[np.uint8]:
        """Cuts the view out of an RGB photograph, as (size, size, 3)."""
        from PIL.Image import Resampling, Transform

        # An affine transform does not average, so it would alias a large photograph.
        factor = min(max(1, round(self.side / size)), *photo.size)
        matrix = np.column_stack([self._axes() / size, self.to_pixels([-0.5, -0.5])]) / factor
        shown = (photo.reduce(factor) if factor > 1 else photo).transform(
            (size, size), Transform.AFFINE, matrix.ravel().tolist(), Resampling.BICUBIC, 1, PADDING
        )
        return np.array(shown)

    def _axes(self) -> NDArray:
        cos, sin = math.cos(self.angle), math.sin(self.angle)
        return self.side * np.array([[cos, -sin], [sin, cos]]) * (-1 if self.mirrored else 1, 1)


@dataclass(frozen=True)
class Instance:
    """One person, animal or thing.

    Attributes:
        points: (J, 2), in the upright picture's pixels. Those that are not observed become NaN.
        observed: (J,), whether each has a label.
    """

    name: str
    points: NDArray
    observed: NDArray
    box: Box | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "points", np.where(self.observed[:, None], self.points, np.nan))

    def view(self, width: int, height: int) -> View:
        """Returns the view of its box, or else around its labels, or else of the whole picture."""
        if self.box:
            return View.of_box(*self.box)
        known = self.points[self.observed]
        if len(known) < _MIN_POINTS_FOR_BOX or np.ptp(known, axis=0).max() < _MIN_BOX_SIDE:
            return View.of_whole(width, height)
        return View.of_box(*known.min(0), *np.ptp(known, axis=0))


@dataclass(frozen=True)
class Picture:
    """A photograph's labelled instances, and a function that reads it upright and in RGB."""

    read: Callable[[], "Image"]
    instances: Sequence[Instance]
    name: str = ""
