"""Regression trees with random cuts, stored as flat arrays: a saved model needs no pickle."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from disco.structured.compiled.launch import inline, kernel, summing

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
        cls, x: NDArray, numbers: int, y: NDArray, weights: NDArray, how: Growth, seed: int
    ) -> Self:
        """One tree of least squares, from the rows that have a weight."""
        rows = np.flatnonzero(weights)
        room = 2 * min(max(1, len(rows)), 2**how.depth)
        tree = cls(np.zeros(room, np.int16), np.zeros(room), np.zeros(room, np.int32))
        spans, scratch = np.zeros((room, 3), np.int64), np.empty((3, len(rows)), np.float32)
        tries = min(max(2, len(x) // 2), max(_MOST_COLUMNS, len(x) // 10))
        data = x, numbers, y.astype(np.float32), weights.astype(np.float32), rows
        size = _grow(*data, *how, tries, seed, np.arange(len(x)), spans, scratch, *tree)
        return cls._make(each[:size].copy() for each in tree)

    def check(self, roots: NDArray, inputs: int) -> None:
        """Raises a ValueError unless each path ends in a leaf, since the kernel checks no index."""
        count, steps = len(self.steps), self.steps.astype(np.int64)
        shaped = [(each.dtype, each.shape) for each in self] == [(t, (count,)) for t in _DTYPES]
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
        """Each tree's prediction for each row, (trees, rows)."""
        roots = np.zeros(1, np.int64) if roots is None else roots
        found = np.empty((len(roots), x.shape[1]))
        _predict(x, roots, *self, found)
        return found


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
    """The count, the weight and the weighted sum of the rows that a cut sends right."""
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
    """Splits the nodes in turn, each at the best of a few random cuts. Returns their count."""
    np.random.seed(seed)
    spans[0, 1], node, size = len(rows), -1, 1
    while (node := node + 1) < size:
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
            if (tried := tried + 1) == tries:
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
