"""Pictures with labelled keypoints, whatever their source."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from disco.keypoints.views import View

if TYPE_CHECKING:
    from PIL.Image import Image

_FEWEST_FOR_A_BOX, _SMALLEST_BOX = 3, 4.0

Box = tuple[float, float, float, float]
"""Left, top, width and height, in pixels."""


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
        """The view of its box, or else around its labels, or else of the whole picture."""
        if self.box:
            return View.of_box(*self.box)
        known = self.points[self.observed]
        if len(known) < _FEWEST_FOR_A_BOX or np.ptp(known, axis=0).max() < _SMALLEST_BOX:
            return View.of_whole(width, height)
        return View.of_box(*known.min(0), *np.ptp(known, axis=0))


@dataclass(frozen=True)
class Picture:
    """`read` gives it upright and in RGB, and `name` is its file's. Its instances share a split."""

    read: Callable[[], "Image"]
    instances: Sequence[Instance]
    name: str = ""
