"""Ways to hold examples out."""

import numpy as np
from numpy.typing import NDArray

from disco.errors import InputError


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
