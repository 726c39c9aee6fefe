"""Groups near copies: the versions of a photograph, and the frames of a clip."""

import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import PurePosixPath

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from disco.images import in_counting_order
from disco.keypoints.likeness import distances, likely_pairs

_ALIKE = 0.25
_ALIKE_IN_A_ROW = 0.5
"""Looser, as N pairs in a row have far fewer chances to match by accident than all N² pairs."""
_STRICTER_LIMITS = [_ALIKE / 2**step for step in range(1, 9)]
_MOST_VERSIONS = 50
"""More files than this with one source's name are different photographs, all called `image`."""

_ROBOFLOW = re.compile(r"(.+?)\.rf\.\w+\.\w+")
_UPLOAD_PREFIX = re.compile(r"^([0-9a-f]{8})-(.+)")
_FRAME = re.compile(r"(.+[_.](?:avi|m4v|mkv|mov|mp4|webm))[-_]\d+", re.IGNORECASE)

Group = list[list[int]]
"""Photographs in the order of their names, each as the indices of its versions."""


def group_copies(names: Sequence[str], descriptions: NDArray) -> list[Group]:
    """Groups files by their names, and by the look that `likeness.describe` gives each."""
    sources = _sources(names)
    order = sorted(range(len(names)), key=lambda at: (in_counting_order(sources[at]), sources[at]))
    in_a_row = np.column_stack([order[:-1], order[1:]]).astype(int)
    families = np.array([_clip(source) for source in sources])
    related = families[in_a_row[:, 0]] == families[in_a_row[:, 1]]
    alike = distances(descriptions, in_a_row) < _ALIKE_IN_A_ROW
    labels = _connect(descriptions, in_a_row[related | alike])
    groups: dict[int, Group] = {}
    for _, files in itertools.groupby(order, sources.__getitem__):
        versions = list(files)
        groups.setdefault(labels[versions[0]], []).append(versions)
    return list(groups.values())


def _connect(descriptions: NDArray, links: NDArray) -> NDArray:
    """Numbers each photograph's group, given some `links`, and adding those that look alike."""
    count, pairs = len(descriptions), likely_pairs(descriptions)
    apart = distances(descriptions, pairs)

    def connect(limit: float | NDArray) -> NDArray:
        ends = np.vstack([links, pairs[apart < limit]])
        graph = coo_array((np.ones(len(ends)), tuple(ends.T)), shape=(count, count))
        return connected_components(graph, directed=False)[1]

    labels = connect(_ALIKE)
    sizes = np.bincount(labels)
    if sizes.max() <= count / 2:
        return labels
    # One thing before one backdrop: each is like some other, and the chain joins nearly all.
    chained = labels[pairs[:, 0]] == sizes.argmax()
    stricter = [connect(np.where(chained, limit, _ALIKE)) for limit in _STRICTER_LIMITS]
    largest = [np.bincount(option).max() for option in stricter]
    small = max(count / 20, largest[-1])
    return next(option for option, size in zip(stricter, largest, strict=True) if size <= small)


def _sources(names: Sequence[str]) -> list[str]:
    """Each file's name before a tool changed it.

    Roboflow calls each version of `a.jpg` `a_jpg.rf.<hash>.jpg`. Label Studio puts a hash in front,
    which goes last here: frames then keep their order, and two uploads of one name stay apart.
    """
    sources = []
    for path in map(PurePosixPath, names):
        if version := _ROBOFLOW.fullmatch(path.name):
            sources.append(version[1])
        else:
            sources.append(str(path.with_name(_UPLOAD_PREFIX.sub(r"\2 \1", path.name))))
    counts, most = Counter(sources), min(_MOST_VERSIONS, len(names) / 2)
    return [
        source if counts[source] <= most else name
        for source, name in zip(sources, names, strict=True)
    ]


def _clip(source: str) -> str:
    """The video that a name such as `walk_mp4-12_jpg` tells of, or else the name itself."""
    frame = _FRAME.match(source)
    return frame[1] if frame else source
