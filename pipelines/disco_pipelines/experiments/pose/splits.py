"""Splits photographs so that near copies stay together."""

import itertools
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from disco.datasets.keypoints import Picture
from disco.keypoints.copies import Group, group_copies
from disco.keypoints.likeness import describe
from disco.parallel import on_all_cores
from disco.training.splits import split_in_time

SPLITS = ("train", "validation", "test")
FEWEST_A_SPLIT = 2
_WIDEST_GAP, _LARGEST_SHARE = 10, 1 / 3


def find_groups(pictures: Sequence[Picture]) -> list[Group]:
    """Reads every picture, and groups the near copies."""

    def described(some: list[Picture]) -> list[NDArray]:
        return [describe(picture.read(), _main_points(picture)) for picture in some]

    descriptions = np.concatenate(list(on_all_cores(described, pictures, size=16)))
    return group_copies([picture.name for picture in pictures], descriptions)


def without_leaks(splits: Mapping[str, Sequence[Picture]]) -> dict[str, list[Picture]]:
    """For splits that are given: leaves out each picture with a near copy in a later one."""
    pictures = list(itertools.chain.from_iterable(splits[split] for split in SPLITS))
    places = np.repeat(range(len(SPLITS)), [len(splits[split]) for split in SPLITS])
    latest = places.copy()
    for members in map(_members, find_groups(pictures)):
        latest[members] = places[members].max()
    return {
        split: [pictures[at] for at in np.flatnonzero((places == place) & (latest == place))]
        for place, split in enumerate(SPLITS)
    }


def split_groups(groups: Sequence[Group], validation: float, test: float) -> dict[str, list[int]]:
    """The pictures of each split, by index. The last whole groups that fit are held out.

    If too few are left for a split, as with one or two clips, the largest group is cut by time.
    """
    remaining = sorted(map(_members, groups), key=min)
    everything = {index for group in remaining for index in group}
    wanted = [max(FEWEST_A_SPLIT, round(share * len(everything))) for share in (validation, test)]
    largest = max(groups, key=lambda group: len(_members(group)))
    if len(_members(largest)) > max(wanted):
        remaining.remove(_members(largest))  # It trains.
    tested = _take(remaining, wanted[1])
    validated, gaps = _take(remaining, wanted[0]), list[int]()
    if len(tested) < _least(wanted[1]):
        validated, tested, gaps = _cut_by_time(largest, *wanted)
    elif len(validated) < _least(wanted[0]):
        validated, _, gaps = _cut_by_time(largest, wanted[0], 0)
    trained = everything - {*tested, *validated, *gaps}
    return dict(zip(SPLITS, map(sorted, (trained, validated, tested)), strict=True))


def _take(groups: list[list[int]], wanted: int) -> list[int]:
    """Removes groups with about that many pictures in all, and returns the pictures."""
    taken: list[int] = []
    for at in reversed(range(len(groups))):
        if len(taken) + len(groups[at]) <= wanted:
            taken += groups.pop(at)
    if groups and len(taken) < _least(wanted):
        taken += groups.pop(int(np.argmin([len(group) for group in groups])))
    return taken


def _least(wanted: int) -> float:
    return max(FEWEST_A_SPLIT, wanted / 2)


def _cut_by_time(clip: Group, validation: int, test: int) -> list[list[int]]:
    """Returns about that many pictures of the clip's end for each split, and those left out."""
    count, gap = len(_members(clip)), min(_WIDEST_GAP, max(1, len(clip) // 20))
    shares = [min(_LARGEST_SHARE, wanted / count) for wanted in (validation, test)]
    trained, validated, tested = split_in_time(len(clip), shares[0], shares[1], gap)
    gaps = set(range(len(clip))) - {*trained, *validated, *tested}
    return [_members([clip[at] for at in part]) for part in (validated, tested, gaps)]


def _members(group: Group) -> list[int]:
    return [index for versions in group for index in versions]


def _main_points(picture: Picture) -> NDArray:
    """The labelled points of its largest instance."""
    labelled = [instance.points[instance.observed] for instance in picture.instances]
    return max(labelled, key=lambda points: points.var(0).sum(), default=np.zeros((1, 2)))
