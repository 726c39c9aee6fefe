"""Ways to hold examples out."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError

_MOST_COPIES = 20
_FEWEST_GROUPS = 10


def find_copies(*columns: NDArray, fewest: int = _FEWEST_GROUPS) -> tuple[NDArray, NDArray]:
    """Finds duplicate rows, since a held-out row says nothing if its copy is trained on.

    A row that recurs very often is a common case, as in a table of counts, and its copies count as
    distinct. So do all rows, if fewer than `fewest` would remain.

    Returns:
        The index of one row for each distinct value, in an order that depends on the values alone;
        and for each row, the position of its value in that order.
    """
    keys = _hashes(columns)
    order = keys.argsort(kind="stable")
    is_first = np.append(True, np.diff(keys[order]) != 0)
    runs = is_first.cumsum() - 1
    is_first |= np.bincount(runs)[runs] > _MOST_COPIES
    if is_first.sum() < fewest:
        is_first[:] = True
    return order[is_first], (is_first.cumsum() - 1)[order.argsort()]


def shuffle_with_copies(rng: np.random.Generator, *columns: NDArray) -> NDArray:
    """A random order of a table's rows, in which copies are neighbours."""
    kept, copy_of = find_copies(*columns)
    return rng.permutation(len(copy_of))[kept[copy_of]].argsort(kind="stable")


def split_ranks(
    rng: np.random.Generator, count: int, groups: NDArray | None, times: NDArray | None
) -> NDArray:
    """Ranks the rows 0, 1, … for splitting: by time if there is one, or else at random.

    A group shares a rank, by its mean time. Without groups, so do the rows of one time.
    """
    labels = times if groups is None else groups
    units = np.arange(count) if labels is None else np.unique(labels, return_inverse=True)[1]
    if times is None:
        return rng.permutation(units.max() + 1)[units]
    return (np.bincount(units, times) / np.bincount(units)).argsort(kind="stable").argsort()[units]


def _hashes(columns: Sequence[NDArray]) -> NDArray:
    keys = np.zeros(len(columns[0]), np.uint64)
    for array in columns:
        for column in array.reshape(len(keys), -1).T:
            keys += column.astype(np.float64).view(np.uint64)
            keys *= np.uint64(0x9E3779B97F4A7C15)
            keys ^= keys >> np.uint64(29)
    return keys


def split_in_time(count: int, validation: float, test: float, gap: int) -> list[range]:
    """Cuts a video into its training, validation and test frames, in that order of time.

    The last two are shares of all frames, and `gap` frames are left out before each, since
    neighbours are near-duplicates. A video that is too short for all three only trains.
    """
    test_start = count - round(test * count)
    validation_end = test_start - gap if test else count
    validation_start = validation_end - round(validation * count)
    parts = [
        range(validation_start - gap),
        range(validation_start, validation_end),
        range(test_start, count),
    ]
    return parts if parts[0] and parts[1] else [range(count), range(0), range(0)]


def hold_out(
    count: int, size: int, *, block: int, seed: int, with_first: bool = False
) -> tuple[NDArray, NDArray]:
    """Split range(count) into the rest and `size` held-out indices, both sorted.

    Whole runs of `block` neighbours are held out, at random; one of them may be cut short.
    `with_first` makes the first run one of them.
    Neighbouring frames of a video are near-duplicates, so a block of 1 flatters a model.
    """
    if not 0 < size < count:
        raise InputError(f"cannot hold out {size} of {count} examples")
    indices = np.arange(count)
    turns = np.random.default_rng(seed).permutation(math.ceil(count / block))
    if with_first:
        turns[0] = -1
    order = np.argsort(turns[indices // block], kind="stable")
    return np.sort(order[size:]), np.sort(order[:size])
