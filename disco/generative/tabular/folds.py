"""Divides a table's rows, so that those held out say something about new rows."""

import numpy as np
import torch

from disco.errors import InputError
from disco.generative.members import MEMBERS
from disco.training.batches import Batch
from disco.training.noise import derive_seed
from disco.training.splits import find_copies, take_turns

MIN_ROWS = 2 * MEMBERS


def with_folds(data: Batch, seed: int) -> Batch:
    """The rows to learn from, each with a `weight` of about one, a `turn` and a `fold`.

    Copies become one heavier row, and the rows are shuffled. So a weight of two is
    the same as a copy, and the order of a file does not matter.

    Args:
        data: May have each row's `weight`, `group` and `time`.
        seed: Deals out the rows or groups, unless they have a time.
    """
    count = len(data["target"])
    if count < MIN_ROWS:
        raise InputError(f"there are {count} sample(s) to learn from, and {MIN_ROWS} are needed")
    arrays = {name: values.numpy(force=True) for name, values in data.items()}
    weights = arrays.pop("weight", np.ones(count))
    if not weights.any():
        raise InputError("all the sample weights are zero")
    if not weights.all():
        arrays = {name: values[weights > 0] for name, values in arrays.items()}
        weights = weights[weights > 0]
    kept, copy_of = find_copies(*arrays.values(), fewest=MEMBERS)
    rng = np.random.default_rng(derive_seed(seed, "folds"))
    order = rng.permutation(len(kept))
    arrays = {name: values[kept[order]] for name, values in arrays.items()}
    weights = np.bincount(copy_of, weights)[order]
    turns = take_turns(rng, len(kept), arrays.pop("group", None), arrays.get("time"))
    if (units := turns.max() + 1) < MEMBERS:
        raise InputError(
            f"the rows that have a weight are of {units} group(s) or time(s), "
            f"and {MEMBERS} are needed"
        )
    in_time = arrays.pop("time", None) is not None
    arrays |= {"weight": (weights / weights.mean()).astype(np.float32), "turn": turns}
    return dealt({name: torch.from_numpy(values) for name, values in arrays.items()}, in_time)


def dealt(data: Batch, in_time: bool) -> Batch:
    """Gives every fold its share of these rows: whole turns if there are enough, or else rows."""
    turns = data["turn"].unique(return_inverse=True)[1]
    if turns.max() + 1 < MEMBERS:
        turns = turns.argsort(stable=True).argsort()
    return {**data, "fold": turns * MEMBERS // (turns.max() + 1) if in_time else turns % MEMBERS}
