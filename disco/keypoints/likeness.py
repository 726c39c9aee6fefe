"""Finds the pairs of photographs that look alike, in about N log N time.

A photograph is described by the low frequencies of two grey views. The whole view finds frames of a
still camera. The view around the labels moves with them, and so finds cropped and turned versions.
"""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn
from scipy.spatial import KDTree

from disco.keypoints.views import View

if TYPE_CHECKING:
    from PIL.Image import Image

_PIXELS, _FREQUENCIES, _SEARCHED_FREQUENCIES = 32, 10, 6
_NEIGHBOURS, _SLACK = 8, 3
"""The search takes this many candidates, which may be 1 + `_SLACK` times as far as the nearest."""
_REFERENCES, _AT_ONCE = 64, 4096
_SMALLEST_VIEW = 12


def describe(photo: "Image", points: NDArray) -> NDArray[np.float32]:
    """Describes an RGB photograph and its labelled points (N, 2), as (views, F, F).

    Brightness and contrast do not change it. A flip changes only signs.
    """
    from PIL.Image import Resampling

    whole = np.asarray(photo.resize((_PIXELS, _PIXELS), Resampling.BILINEAR))
    views = np.stack([whole, _around(points, photo).crop(photo, _PIXELS)]) @ (0.3, 0.59, 0.11)
    spectra = dctn(views, axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES]
    # Unweighted, any two pictures with a bright sky above dark ground would be alike.
    spectra *= np.hypot(*np.indices(spectra.shape[1:]))
    return (spectra / np.linalg.norm(spectra, axis=(1, 2), keepdims=True).clip(1)).astype("float32")


def likely_pairs(descriptions: NDArray) -> NDArray:
    """Pairs (M, 2) of each photograph and the few that may be most like it."""
    count, pairs = len(descriptions), []
    for view in descriptions.swapaxes(0, 1):
        sizes = abs(view[:, :_SEARCHED_FREQUENCIES, :_SEARCHED_FREQUENCIES])
        rows, columns = np.triu_indices(_SEARCHED_FREQUENCIES)
        keys = (sizes + sizes.swapaxes(1, 2))[:, rows, columns]  # No flip changes these.
        nearest = KDTree(keys).query(keys, min(count, 1 + _NEIGHBOURS), eps=_SLACK)[1]
        pairs.append(
            np.column_stack([np.arange(count).repeat(nearest.size // count), nearest.flat])
        )
    return np.unique(np.sort(np.vstack(pairs)), axis=0)


def distances(descriptions: NDArray, pairs: NDArray) -> NDArray:
    """How much each pair (M, 2) differs in its more alike view: 0 for copies, 1 for a usual pair.

    What is usual is measured for each photograph, so a backdrop that all share makes no copies.
    """
    count = len(descriptions)
    references = np.linspace(0, count - 1, min(count, _REFERENCES)).astype(int)
    others = [_differences(descriptions[[at]], descriptions) for at in references]
    usual = np.median(others, axis=0).clip(1e-3)
    found = [
        _differences(*descriptions[some.T]) / usual[some].min(1)
        for some in np.array_split(pairs, 1 + len(pairs) // _AT_ONCE)
    ]
    return np.concatenate(found).min(1)


def _differences(one: NDArray, other: NDArray) -> NDArray:
    """One minus the correlation of each view, under the best of the eight flips and turns."""
    signs = np.array([[1.0], [-1.0]], np.float32) ** np.arange(_FREQUENCIES, dtype=np.float32)
    flips = np.einsum("ar,bc->rcab", signs, signs).reshape(_FREQUENCIES**2, 4)
    correlations = [
        (version * other).reshape(-1, _FREQUENCIES**2) @ flips
        for version in (one, one.swapaxes(-1, -2))
    ]
    return 1 - np.hstack(correlations).max(1).reshape(other.shape[:2])


def _around(points: NDArray, photo: "Image") -> View:
    """The square on the points' centre and main axis, which is the same in any order of them."""
    x, y = points.mean(0)
    offsets = (points - (x, y)) @ (1, 1j)
    side = 2.5 * math.sqrt(np.mean(abs(offsets) ** 2))
    if side < _SMALLEST_VIEW:
        return View(x, y, min(photo.size) / 3)
    return View(x, y, side, float(np.angle(np.sum(offsets**2))) / 2)
