"""Ways to hold examples out."""

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError

_MOST_COPIES = 20
_FEWEST_GROUPS = 10


def shuffle_with_copies(rng: np.random.Generator, *columns: NDArray) -> tuple[NDArray, NDArray]:
    """A random order of a table's rows in which copies are neighbours, and their groups 0, 1, ….

    A row that is held out says nothing if its copy is trained on. But one that recurs very often is
    a common case, as in a table of counts, and so stands alone.
    """
    count = len(columns[0])
    keys = np.zeros(count, np.uint64)
    for column in (column for each in columns for column in each.T):
        keys = (keys + column.astype(np.float64).view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        keys ^= keys >> np.uint64(29)
    _, first, inverse, sizes = np.unique(keys, True, True, True)
    leaders = np.where(sizes[inverse] > _MOST_COPIES, np.arange(count), first[inverse])
    if np.sum(leaders == np.arange(count)) < _FEWEST_GROUPS:
        leaders = np.arange(count)
    turns = rng.permutation(count)[leaders]
    order = np.argsort(turns, kind="stable")
    return order, np.unique(turns[order], return_inverse=True)[1]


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
    turns = np.random.default_rng(seed).permutation(-(-count // block))
    if with_first:
        turns[0] = -1
    order = np.argsort(turns[indices // block], kind="stable")
    return np.sort(order[size:]), np.sort(order[:size])
