"""Boosted trees and forests with random cuts. They are flat arrays, so saving needs no pickle."""

import math
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from disco.jit import inline, kernel, summing
from disco.tabular.model.network import FOLDS
from disco.training.batches import Batch

BOOSTED, BAGGED = 0, 1

_ROWS_OF_A_TREE = 20_000
_RATE, _ROUNDS, _PATIENCE = 0.1, 500, 30
_FOREST = 20
_FULL_EFFORT = 3
"""More targets than this share the trees that so many would get."""
_FEWEST_IN_A_LEAF = 2
"""A leaf of one row would store its target, under cuts that pin its inputs down."""
_MOST_COLUMNS = 24
_DTYPES = (np.int16, np.float64, np.int32)


class Growth(NamedTuple):
    """How a tree grows.

    Attributes:
        prior: A leaf's mean is shrunk as if it had this many further rows that are zero.
        cuts: How many are tried in each column that a node looks at.
    """

    depth: int
    prior: float
    cuts: int


class Trees(NamedTuple):
    """The nodes of one or more trees.

    Their input is an array (columns, rows) of float32: first the numbers, then the labels' codes.

    Attributes:
        columns: What a node tests. A code's column c is stored as −1 − c.
        values: A row goes right if its number is above this, or its code equals it. For a leaf,
            the prediction.
        steps: How far on a node's left child lies, with the right one after it. Zero for a leaf.
    """

    columns: NDArray[np.int16]
    values: NDArray[np.float64]
    steps: NDArray[np.int32]

    @classmethod
    def grow(
        cls, x: NDArray, numbers: int, y: NDArray, weights: NDArray, growth: Growth, seed: int
    ) -> Self:
        """Grows one tree of least squares, from the rows that have a weight."""
        rows = np.flatnonzero(weights)
        room = 2 * min(max(1, len(rows)), 2**growth.depth)
        tree = cls(np.zeros(room, np.int16), np.zeros(room), np.zeros(room, np.int32))
        spans, scratch = np.zeros((room, 3), np.int64), np.empty((3, len(rows)), np.float32)
        tries = min(max(2, len(x) // 2), max(_MOST_COLUMNS, len(x) // 10))
        data = x, numbers, y.astype(np.float32), weights.astype(np.float32), rows
        size = _grow(*data, *growth, tries, seed, np.arange(len(x)), spans, scratch, *tree)
        return cls._make(array[:size].copy() for array in tree)

    def check(self, roots: NDArray, inputs: int) -> None:
        """Raises a ValueError unless each path ends in a leaf, since the kernel checks no index."""
        count, steps = len(self.steps), self.steps.astype(np.int64)
        shaped = [(a.dtype, a.shape) for a in self] == [(t, (count,)) for t in _DTYPES]
        if not (
            shaped
            and roots.dtype == np.int64
            and ((roots >= 0) & (roots < count)).all()
            and ((steps == 0) | (steps > 0) & (steps + 1 < count - np.arange(count))).all()
            and (np.maximum(self.columns, -1 - self.columns) < inputs).all()
            and np.isfinite(self.values).all()
        ):
            raise ValueError("the trees are damaged")

    def predict(self, x: NDArray, roots: NDArray | None = None) -> NDArray:
        """Returns the prediction (trees, rows) of each tree, or of the first."""
        roots = np.zeros(1, np.int64) if roots is None else roots
        found = np.empty((len(roots), x.shape[1]))
        _predict(x, roots, *self, found)
        return found


class TreeGrower:
    """Grows the trees of one target after another: for each fold, a boosted series and a forest.

    Args:
        x: The inputs, as `Trees` takes them.
        data: As `with_folds` gives it, with standardised targets that may be NaN.
        rounds: The most rounds of boosting, if the user has limited training.
        robust: Whether to limit the pull of large errors, as suits numbers but not labels.
    """

    def __init__(
        self, x: NDArray, data: Batch, seed: int, rounds: int | None, robust: bool
    ) -> None:
        self._x, self._numbers, self._robust = x, data["numbers"].shape[1], robust
        self._targets, self._weights, self._folds = (
            data[name].numpy() for name in ("target", "weight", "fold")
        )
        effort = min(1, _FULL_EFFORT / self._targets.shape[1])
        self._rounds = math.ceil(min(rounds or _ROUNDS, _ROUNDS) * effort)
        self._forest = max(3, round(_FOREST * effort))
        self._rng = np.random.default_rng(seed)
        self._grown: list[tuple[Trees, int, int, int]] = []

    def learn(self, at: int, linear: NDArray) -> tuple[NDArray, NDArray]:
        """Grows one target's trees. Returns its values with outliers clipped, and weights."""
        known = ~np.isnan(self._targets[:, at])
        y, weights = np.nan_to_num(self._targets[:, at]), self._weights * known
        held_out = self.boost(at, y, weights, linear.copy())
        if self._robust and known.any():
            y = held_out + _clipped(y - held_out, known, 8)
        growth = Growth(depth=40, prior=1e-6, cuts=4)
        for fold in list(range(FOLDS)) * self._forest:
            self._grown.append((self._grow(y, weights, fold, 1, growth), at, fold, BAGGED))
        return y, weights

    def buffers(self) -> dict[str, Tensor]:
        """Returns all nodes, and `roots`: each tree's first node, target, fold and kind."""
        trees, *about = zip(*self._grown, strict=True)
        firsts = np.cumsum([0, *(len(tree.steps) for tree in trees[:-1])])
        nodes = map(np.concatenate, zip(*trees, strict=True))
        arrays = dict(zip(Trees._fields, nodes, strict=True))
        arrays["roots"] = np.column_stack([firsts, *about])
        return {name: torch.from_numpy(values) for name, values in arrays.items()}

    def boost(self, at: int, y: NDArray, weights: NDArray, fitted: NDArray) -> NDArray:
        """Adds trees to each fold's `fitted` values while that helps. Returns out-of-fold ones."""
        rows, known = np.arange(len(y)), weights > 0
        depth = min(max(round(math.log2(1 + known.sum())) - 3, 3), 11)
        growth, power = Growth(depth, prior=2.0, cuts=8), 1 if self._robust else 2
        best = fitted[self._folds, rows]
        least, kept = weights @ abs(y - best) ** power, len(self._grown)
        for _ in range(self._rounds if least else 0):
            for fold, own in enumerate(fitted):
                errors = _clipped(y - own, known, 3) if self._robust else y - own
                tree = self._grow(errors, weights, fold, 0.7, growth)
                tree.values[tree.steps == 0] *= _RATE
                own += tree.predict(self._x)[0]
                self._grown.append((tree, at, fold, BOOSTED))
            held_out = fitted[self._folds, rows]
            loss = weights @ abs(y - held_out) ** power
            if loss < least:
                best, least, kept = held_out, loss, len(self._grown)
            elif len(self._grown) - kept >= _PATIENCE * FOLDS:
                break
        del self._grown[kept:]
        return best

    def _grow(self, y: NDArray, weights: NDArray, fold: int, share: float, growth: Growth) -> Trees:
        drawn = self._rng.random(len(y)) < min(share, _ROWS_OF_A_TREE / len(y))
        weights = weights * (drawn & (self._folds != fold))
        return Trees.grow(
            self._x, self._numbers, y, weights, growth, int(self._rng.integers(2**31))
        )


def _clipped(errors: NDArray, known: NDArray, times: float) -> NDArray:
    """Clips errors at a multiple of their mean size, estimated so that outliers add little."""
    sizes = abs(errors[known])
    limit = times * np.minimum(sizes, 3 * np.minimum(sizes, 3 * sizes.mean()).mean()).mean()
    return errors.clip(-limit, limit)


@inline
def _goes_right(cell: float, column: int, cut: float) -> bool:
    return (cell > cut) if column >= 0 else (cell == cut)


@kernel
def _predict(
    x: NDArray, roots: NDArray, columns: NDArray, values: NDArray, steps: NDArray, found: NDArray
) -> None:
    for tree in range(len(roots)):
        for row in range(x.shape[1]):
            node = roots[tree]
            while steps[node]:
                column = columns[node]
                cell = x[max(column, -1 - column), row]
                node += steps[node] + _goes_right(cell, column, values[node])
            found[tree, row] = values[node]


@summing
def _right_side(
    scratch: NDArray, count: int, column: int, cut: float
) -> tuple[np.float32, np.float32, np.float32]:
    """Returns the count, the weight and the weighted sum of the rows that a cut sends right."""
    rows = weight = total = np.float32(0)
    for at in range(count):
        right = np.float32(_goes_right(scratch[0, at], column, cut))
        rows += right
        weight += right * scratch[1, at]
        total += right * scratch[2, at]
    return rows, weight, total


@kernel
def _grow(
    x: NDArray,
    numbers: int,
    y: NDArray,
    weights: NDArray,
    rows: NDArray,
    depth: int,
    prior: float,
    cuts: int,
    tries: int,
    seed: int,
    order: NDArray,
    spans: NDArray,
    scratch: NDArray,
    columns: NDArray,
    values: NDArray,
    steps: NDArray,
) -> int:
    """Splits the nodes in turn, each at the best of a few random cuts. Returns their count.

    A node's `spans` are its first place in `rows`, its count of rows, and its depth. `scratch`
    holds those rows' cells, weights and weighted targets.
    """
    np.random.seed(seed)
    spans[0, 1], node, size = len(rows), -1, 1
    while node + 1 < size:
        node += 1
        start, count, level = spans[node, 0], spans[node, 1], spans[node, 2]
        weight, total = 0.0, 0.0
        for at in range(count):
            row = rows[start + at]
            scratch[1, at], scratch[2, at] = weights[row], weights[row] * y[row]
            weight, total = weight + scratch[1, at], total + scratch[2, at]
        values[node] = total / (weight + prior)
        if level == depth or count < 2 * _FEWEST_IN_A_LEAF:
            continue
        best, tried = total * values[node] * (1 + 1e-5) + 1e-12, 0
        for turn in range(len(order)):
            other = turn + int(np.random.random() * (len(order) - turn))
            order[turn], order[other] = order[other], order[turn]
            place, low, high = order[turn], np.float32(np.inf), np.float32(-np.inf)
            for at in range(count):
                scratch[0, at] = cell = x[place, rows[start + at]]
                low, high = min(low, cell), max(high, cell)
            if low == high:
                continue
            column = place if place < numbers else -1 - place
            for _ in range(cuts):
                draw = np.random.random()
                cut = np.float32(low + draw * (high - low))
                cut = cut if column >= 0 else scratch[0, int(draw * count)]
                right, mass, part = _right_side(scratch, count, column, cut)
                gain = part**2 / (mass + prior) + (total - part) ** 2 / (weight - mass + prior)
                if min(right, count - right) >= _FEWEST_IN_A_LEAF and gain > best:
                    best, columns[node], values[node], steps[node] = gain, column, cut, size - node
            tried += 1
            if tried == tries:
                break
        if steps[node]:
            column, left = columns[node], start
            for at in range(start, start + count):
                row = rows[at]
                rows[at], rows[left] = rows[left], row
                left += not _goes_right(x[max(column, -1 - column), row], column, values[node])
            spans[size, 0], spans[size, 1] = start, left - start
            spans[size + 1, 0], spans[size + 1, 1] = left, start + count - left
            spans[size, 2] = spans[size + 1, 2] = level + 1
            size += 2
    return size
