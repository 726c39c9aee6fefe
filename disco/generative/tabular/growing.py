"""Grows the guides' trees: for each target and fold, a boosted series and a forest."""

import math

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from disco.generative.members import MEMBERS
from disco.generative.tabular.trees import Growth, Trees
from disco.training.batches import Batch

BOOSTED, BAGGED = 0, 1

_ROWS_OF_A_TREE = 20_000
_RATE, _ROUNDS, _PATIENCE = 0.1, 500, 30
_FOREST = 20
_FULL_EFFORT = 3
"""More targets than this share the trees that so many would get."""


class Grower:
    """Grows the trees of one target after another.

    Args:
        x: The inputs, as `Trees` takes them.
        data: As `with_folds` gives it, with standardised targets that may be NaN.
        most: The most rounds of boosting, if the user has limited training.
        robust: Whether to limit the pull of large errors, as suits numbers but not labels.
    """

    def __init__(self, x: NDArray, data: Batch, seed: int, most: int | None, robust: bool) -> None:
        self._x, self._numbers, self._robust = x, data["numbers"].shape[1], robust
        self._targets, self._weights, self._folds = (
            data[name].numpy() for name in ("target", "weight", "fold")
        )
        effort = min(1, _FULL_EFFORT / self._targets.shape[1])
        self._rounds = math.ceil(min(most or _ROUNDS, _ROUNDS) * effort)
        self._forest = max(3, round(_FOREST * effort))
        self._rng = np.random.default_rng(seed)
        self._grown: list[tuple[Trees, int, int, int]] = []

    def learn(self, at: int, linear: NDArray) -> tuple[NDArray, NDArray]:
        """Returns the target, with any wild values reined in, and the rows' weights."""
        known = ~np.isnan(self._targets[:, at])
        y, weights = np.nan_to_num(self._targets[:, at]), self._weights * known
        held_out = self.boost(at, y, weights, linear.copy())
        if self._robust and known.any():
            y = held_out + _clipped(y - held_out, known, 8)
        how = Growth(depth=40, prior=1e-6, cuts=4)
        for fold in list(range(MEMBERS)) * self._forest:
            self._grown.append((self._grow(y, weights, fold, 1, how), at, fold, BAGGED))
        return y, weights

    def buffers(self) -> dict[str, Tensor]:
        """The nodes of all trees, and `roots`: each tree's first node, target, fold and kind."""
        trees, *about = zip(*self._grown, strict=True)
        firsts = np.cumsum([0, *(len(tree.steps) for tree in trees[:-1])])
        nodes = map(np.concatenate, zip(*trees, strict=True))
        arrays = dict(zip(Trees._fields, nodes, strict=True))
        arrays["roots"] = np.column_stack([firsts, *about])
        return {name: torch.from_numpy(values) for name, values in arrays.items()}

    def boost(self, at: int, y: NDArray, weights: NDArray, fitted: NDArray) -> NDArray:
        """Adds trees to each fold's `fitted` values while held-out rows gain. Returns theirs."""
        rows, known = np.arange(len(y)), weights > 0
        depth = min(max(round(math.log2(1 + known.sum())) - 3, 3), 11)
        how, power = Growth(depth, prior=2.0, cuts=8), 1 if self._robust else 2
        best = fitted[self._folds, rows]
        least, kept = weights @ abs(y - best) ** power, len(self._grown)
        for _ in range(self._rounds if least else 0):
            for fold, own in enumerate(fitted):
                errors = _clipped(y - own, known, 3) if self._robust else y - own
                tree = self._grow(errors, weights, fold, 0.7, how)
                tree.values[tree.steps == 0] *= _RATE
                own += tree.predict(self._x)[0]
                self._grown.append((tree, at, fold, BOOSTED))
            held_out = fitted[self._folds, rows]
            if (loss := weights @ abs(y - held_out) ** power) < least:
                best, least, kept = held_out, loss, len(self._grown)
            elif len(self._grown) - kept >= _PATIENCE * MEMBERS:
                break
        del self._grown[kept:]
        return best

    def _grow(self, y: NDArray, weights: NDArray, fold: int, share: float, how: Growth) -> Trees:
        drawn = self._rng.random(len(y)) < min(share, _ROWS_OF_A_TREE / len(y))
        weights = weights * (drawn & (self._folds != fold))
        return Trees.grow(self._x, self._numbers, y, weights, how, int(self._rng.integers(2**31)))


def _clipped(errors: NDArray, known: NDArray, times: float) -> NDArray:
    """At a multiple of their mean size, to which the largest of them add little."""
    sizes = abs(errors[known])
    limit = times * np.minimum(sizes, 3 * np.minimum(sizes, 3 * sizes.mean()).mean()).mean()
    return errors.clip(-limit, limit)
