"""The names of a set of keypoints, the bones between them, and their left and right."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

_SIDES = {"left": -1, "l": -1, "right": 1, "r": 1}


@dataclass(frozen=True)
class Skeleton:
    """The keypoints' names, and the pairs of them, by index, that a picture joins with a line.

    Examples:
        >>> Skeleton(["nose", "LeftEar", "right ear"]).mirrored
        [0, 2, 1]
    """

    names: Sequence[str]
    edges: Sequence[Sequence[int]] = ()

    @property
    def sides(self) -> list[int]:
        """For each keypoint, −1 if its name says left, 1 if it says right, and else 0."""
        return [next(filter(None, map(_SIDES.get, _words(name))), 0) for name in self.names]

    @property
    def mirrored(self) -> list[int] | None:
        """Each keypoint's counterpart in a mirror. None unless the names pair left with right."""
        keys = [tuple(_SIDES.get(word, word) for word in _words(name)) for name in self.names]
        indices = {key: at for at, key in enumerate(keys)}
        opposites = [tuple(-part if isinstance(part, int) else part for part in k) for k in keys]
        if not any(self.sides) or len(indices) < len(keys) or indices.keys() != set(opposites):
            return None
        return [indices[key] for key in opposites]


def _words(name: str) -> list[str]:
    """Splits a name into lower-case words: `L_hip`, `LHip` and `l hip` all give `l` and `hip`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", " ", name)
    return re.findall(r"\d+|[^\W\d_]+", spaced.lower())
