"""Finds near copies among photographs, such as a clip's frames, and keeps them in one split.

Copies are found by their names and by their look, in about N log N time. The look is a descriptor:
the low frequencies of two grey views. The whole view finds frames of a still camera. The view
around the labels moves with them, and so finds cropped and rotated versions.
"""

import itertools
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import PurePosixPath
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray
from scipy.fft import dctn
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from disco.devices import on_all_cores
from disco.images import natural_sort_key
from disco.keypoints.views import Picture, View
from disco.training.splits import split_in_time

if TYPE_CHECKING:
    from PIL.Image import Image

SPLITS = ("train", "validation", "test")
MIN_SPLIT_SIZE = 2
_MAX_GAP, _MAX_SHARE = 10, 1 / 3

_MAX_DISTANCE = 0.25
"""Two photographs are near copies below this value of `_distances`."""
_MAX_NEIGHBOUR_DISTANCE = 0.5
"""The limit for neighbours by name. N such pairs match by accident less often than all N²."""
_STRICTER_LIMITS = [_MAX_DISTANCE / 2**step for step in range(1, 9)]
_MAX_VERSIONS = 50
"""More files than this with one source's name are different photographs, all called `image`."""

_ROBOFLOW = re.compile(r"(.+?)\.rf\.\w+\.\w+")
_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8})-(.+)")
_FRAME = re.compile(r"(.+[_.](?:avi|m4v|mkv|mov|mp4|webm))[-_]\d+", re.IGNORECASE)

Group = list[list[int]]
"""Photographs in the order of their names, each as the indices of its versions."""

_PIXELS, _FREQUENCIES, _SEARCHED_FREQUENCIES = 32, 10, 6
_NEIGHBOURS, _SLACK = 8, 3
"""The search takes this many candidates, which may be 1 + `_SLACK` times as far as the nearest."""
_REFERENCES, _PAIRS_AT_ONCE = 64, 4096
_MIN_VIEW_SIDE = 12


def find_groups(pictures: Sequence[Picture]) -> list[Group]:
    """Reads every picture, and groups the near copies."""

    def described(chunk: list[Picture]) -> list[NDArray]:
        return [image_descriptor(picture.read(), _main_points(picture)) for picture in chunk]

    descriptors = np.concatenate(list(on_all_cores(described, pictures, size=16)))
    return group_copies([picture.name for picture in pictures], descriptors)


def without_leaks(splits: Mapping[str, Sequence[Picture]]) -> dict[str, list[Picture]]:
    """Leaves out of fixed splits each picture that has a near copy in a later split."""
    pictures = list(itertools.chain.from_iterable(splits[split] for split in SPLITS))
    split_of = np.repeat(range(len(SPLITS)), [len(splits[split]) for split in SPLITS])
    latest = split_of.copy()
    for members in map(_members, find_groups(pictures)):
        latest[members] = split_of[members].max()
    return {
        split: [pictures[at] for at in np.flatnonzero((split_of == number) & (latest == number))]
        for number, split in enumerate(SPLITS)
    }


def split_groups(groups: Sequence[Group], validation: float, test: float) -> dict[str, list[int]]:
    """Returns the indices of each split's pictures. The last whole groups that fit are held out.

    If too few are left for a split, as with one or two clips, the largest group is cut by time.
    """
    remaining = sorted(map(_members, groups), key=min)
    everything = {index for group in remaining for index in group}
    wanted = [max(MIN_SPLIT_SIZE, round(share * len(everything))) for share in (validation, test)]
    largest = max(groups, key=lambda group: len(_members(group)))
    if len(_members(largest)) > max(wanted):
        remaining.remove(_members(largest))  # It trains.
    tested = _take(remaining, wanted[1])
    validated, gaps = _take(remaining, wanted[0]), list[int]()
    if len(tested) < _min_size(wanted[1]):
        validated, tested, gaps = _cut_by_time(largest, *wanted)
    elif len(validated) < _min_size(wanted[0]):
        validated, _, gaps = _cut_by_time(largest, wanted[0], 0)
    trained = everything - {*tested, *validated, *gaps}
    return dict(zip(SPLITS, map(sorted, (trained, validated, tested)), strict=True))


def _take(groups: list[list[int]], wanted: int) -> list[int]:
    """Removes groups with about that many pictures in all, and returns the pictures."""
    taken: list[int] = []
    for at in reversed(range(len(groups))):
        if len(taken) + len(groups[at]) <= wanted:
            taken += groups.pop(at)
    if groups and len(taken) < _min_size(wanted):
        taken += groups.pop(int(np.argmin([len(group) for group in groups])))
    return taken


def _min_size(wanted: int) -> float:
    return max(MIN_SPLIT_SIZE, wanted / 2)


def _cut_by_time(clip: Group, validation: int, test: int) -> list[list[int]]:
    """Returns about that many pictures of the clip's end for each split, and those left out."""
    count, gap = len(_members(clip)), min(_MAX_GAP, max(1, len(clip) // 20))
    shares = [min(_MAX_SHARE, wanted / count) for wanted in (validation, test)]
    trained, validated, tested = split_in_time(len(clip), shares[0], shares[1], gap)
    gaps = set(range(len(clip))) - {*trained, *validated, *tested}
    return [_members([clip[at] for at in part]) for part in (validated, tested, gaps)]


def _members(group: Group) -> list[int]:
    return [index for versions in group for index in versions]


def _main_points(picture: Picture) -> NDArray:
    """Returns the labelled points of the picture's largest instance."""
    labelled = [instance.points[instance.observed] for instance in picture.instances]
    return max(labelled, key=lambda points: points.var(0).sum(), default=np.zeros((1, 2)))


def group_copies(names: Sequence[str], descriptors: NDArray) -> list[Group]:
    """Groups files by their names, and by the distance between their `image_descriptor`s."""
    sources = _original_names(names)
    order = sorted(range(len(names)), key=lambda at: (natural_sort_key(sources[at]), sources[at]))
    neighbours = np.column_stack([order[:-1], order[1:]]).astype(int)
    families = np.array([_clip(source) for source in sources])
    related = families[neighbours[:, 0]] == families[neighbours[:, 1]]
    alike = _distances(descriptors, neighbours) < _MAX_NEIGHBOUR_DISTANCE
    labels = _connect(descriptors, neighbours[related | alike])
    groups: dict[int, Group] = {}
    for _, files in itertools.groupby(order, sources.__getitem__):
        versions = list(files)
        groups.setdefault(labels[versions[0]], []).append(versions)
    return list(groups.values())


def _connect(descriptors: NDArray, links: NDArray) -> NDArray:
    """Returns each photograph's connected component, under `links` and the pairs of look-alikes."""
    count, pairs = len(descriptors), likely_pairs(descriptors)
    apart = _distances(descriptors, pairs)

    def connect(limit: float | NDArray) -> NDArray:
        ends = np.vstack([links, pairs[apart < limit]])
        graph = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(count, count))
        return connected_components(graph, directed=False)[1]

    labels = connect(_MAX_DISTANCE)
    sizes = np.bincount(labels)
    if sizes.max() <= count / 2:
        return labels
    # With one backdrop, each photograph may be like some other, and a chain then joins most.
    # Tighten the limit within that group until it falls apart.
    chained = labels[pairs[:, 0]] == sizes.argmax()
    stricter = [connect(np.where(chained, limit, _MAX_DISTANCE)) for limit in _STRICTER_LIMITS]
    largest = [np.bincount(option).max() for option in stricter]
    small = max(count / 20, largest[-1])
    return next(option for option, size in zip(stricter, largest, strict=True) if size <= small)


def _original_names(names: Sequence[str]) -> list[str]:
    """Returns each file's name as it was before a labelling tool changed it.

    Roboflow calls each version of `a.jpg` `a_jpg.rf.<hash>.jpg`. Label Studio puts a hash in front,
    which goes last here: frames then keep their order, and two uploads of one name stay apart.
    """
    sources = []
    for path in map(PurePosixPath, names):
        if version := _ROBOFLOW.fullmatch(path.name):
            sources.append(version[1])
        else:
            sources.append(str(path.with_name(_UPLOAD_PREFIX.sub(r"\2 \1", path.name))))
    counts, most = Counter(sources), min(_MAX_VERSIONS, len(names) / 2)
    return [
        source if counts[source] <= most else name
        for source, name in zip(sources, names, strict=True)
    ]


def _clip(source: str) -> str:
    """Returns the video's name in a name such as `walk_mp4-12_jpg`, or else the name itself."""
    frame = _FRAME.match(source)
    return frame[1] if frame else source


def image_descriptor(photo: "Image", points: NDArray) -> NDArray[np.float32]:
    """Computes the descriptor (views, F, F) of an RGB photograph with labelled points (N, 2).

    Brightness and contrast do not change it. A flip changes only signs.
    """
    from PIL.Image import Resampling

    whole = np.asarray(photo.resize((_PIXELS, _PIXELS), Resampling.BILINEAR))
    views = np.stack([whole, _view_around(points, photo).crop(photo, _PIXELS)]) @ (0.3, 0.59, 0.11)
    spectra = dctn(views, axes=(1, 2), norm="ortho")[:, :_FREQUENCIES, :_FREQUENCIES]
    # Unweighted, any two pictures with a bright sky above dark ground would be alike.
    spectra *= np.hypot(*np.indices(spectra.shape[1:]))
    return (spectra / np.linalg.norm(spectra, axis=(1, 2), keepdims=True).clip(1)).astype("float32")


def likely_pairs(descriptors: NDArray) -> NDArray:
    """Returns pairs (M, 2) of each photograph and its approximate nearest neighbours."""
    count, pairs = len(descriptors), []
    for view in descriptors.swapaxes(0, 1):
        sizes = abs(view[:, :_SEARCHED_FREQUENCIES, :_SEARCHED_FREQUENCIES])
        rows, columns = np.triu_indices(_SEARCHED_FREQUENCIES)
        keys = (sizes + sizes.swapaxes(1, 2))[:, rows, columns]  # No flip changes these.
        nearest = KDTree(keys).query(keys, min(count, 1 + _NEIGHBOURS), eps=_SLACK)[1]
        pairs.append(
            np.column_stack([np.arange(count).repeat(nearest.size // count), nearest.flat])
        )
    return np.unique(np.sort(np.vstack(pairs)), axis=0)


def _distances(descriptors: NDArray, pairs: NDArray) -> NDArray:
    """Returns each pair's distance in its closer view: 0 for copies, and 1 for a usual pair.

    What is usual is measured for each photograph, so a backdrop that all share makes no copies.
    """
    count = len(descriptors)
    references = np.linspace(0, count - 1, min(count, _REFERENCES)).astype(int)
    others = [_differences(descriptors[[at]], descriptors) for at in references]
    usual = np.median(others, axis=0).clip(1e-3)
    found = [
        _differences(*descriptors[chunk.T]) / usual[chunk].min(1)
        for chunk in np.array_split(pairs, 1 + len(pairs) // _PAIRS_AT_ONCE)
    ]
    return np.concatenate(found).min(1)


def _differences(one: NDArray, other: NDArray) -> NDArray:
    """Returns one minus each view's correlation, under the best of eight flips and rotations."""
    signs = np.array([[1.0], [-1.0]], np.float32) ** np.arange(_FREQUENCIES, dtype=np.float32)
    flips = np.einsum("ar,bc->rcab", signs, signs).reshape(_FREQUENCIES**2, 4)
    correlations = [
        (version * other).reshape(-1, _FREQUENCIES**2) @ flips
        for version in (one, one.swapaxes(-1, -2))
    ]
    return 1 - np.hstack(correlations).max(1).reshape(other.shape[:2])


def _view_around(points: NDArray, photo: "Image") -> View:
    """Returns the view on the points' centre and principal axis, which ignores their order."""
    x, y = points.mean(0)
    offsets = (points - (x, y)) @ (1, 1j)
    side = 2.5 * math.sqrt(np.mean(abs(offsets) ** 2))
    if side < _MIN_VIEW_SIDE:
        return View(x, y, min(photo.size) / 3)
    return View(x, y, side, float(np.angle(np.sum(offsets**2))) / 2)
