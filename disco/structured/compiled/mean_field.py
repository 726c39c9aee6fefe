"""The dense CRF's iterations and their gradients, with a pixel's labels in the lanes.

One pass over the pixels reads a step's marginals off the lattices, and spreads them for the next.
They are never stored: the backward pass reads them again from the lattices' smaller tables.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from disco.jit import inline
from disco.structured.compiled.lanes import LANES, exp, full, lane_max, lane_sum, load, store
from disco.structured.compiled.lattice import Lattice, Simplices
from disco.structured.compiled.launch import kernel, new_rows
from disco.structured.problem import refuse_second_derivatives

_AT_ONCE = 32
_Two = tuple[NDArray, ...]
"""One for each lattice."""


class MeanField(torch.autograd.Function):
    """From scores (N, L), couplings (2, L, L), groups (N,) and features, to the last scores."""

    @staticmethod
    def forward(
        context: Any,
        unary: Tensor,
        couplings: Tensor,
        iterations: int,
        groups: Tensor,
        *features: Tensor,
    ) -> Tensor:
        lattices = [Lattice(points, groups) for points in features]
        simplices = tuple(lattice.simplices for lattice in lattices)
        labels = unary.shape[1]
        rows = _padded(unary, -np.inf)
        spare, matrices = new_rows(len(rows) // len(unary), rows.dtype), _matrices(couplings)
        blurred: list[_Two] = []
        heard = _zeros(lattices, spare)
        for _ in range(iterations):
            spread = _zeros(lattices, spare)
            _step(rows, simplices, heard, spread, new_rows(_AT_ONCE * len(spare), rows.dtype))
            tables = tuple(map(Lattice.blur, lattices, spread))
            heard = _times(tables, matrices)
            if any(context.needs_input_grad):
                blurred.append(tables)
        context.save_for_backward(unary, couplings)
        context.lattices, context.blurred = lattices, blurred
        scores = np.empty((labels, len(unary)), rows.dtype)
        _finish(rows, simplices, heard, spare, scores)
        return torch.from_numpy(scores).T

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("the lattice")
        (unary, couplings), lattices = context.saved_tensors, context.lattices
        simplices = tuple(lattice.simplices for lattice in lattices)
        labels = unary.shape[1]
        rows, grad_rows = _padded(unary, -np.inf), _padded(gradient, 0)
        spare, other = (new_rows(len(rows) // len(unary), rows.dtype) for _ in range(2))
        matrices, grad_matrices = _matrices(couplings), torch.zeros_like(_matrices(couplings))
        # Without room for their gradients, the kernels leave the shares out.
        wanted = len(unary) if any(context.needs_input_grad[4:]) else 0
        grad_shares = tuple(np.zeros_like(simplex.shares[:wanted]) for simplex in simplices)

        spread, back = _zeros(lattices, spare), _zeros(lattices, spare)
        for step, tables in reversed(list(enumerate([None, *context.blurred]))):
            heard = _times(tables, matrices) if tables else _zeros(lattices, spare)
            last = step == len(context.blurred)
            _step_back(
                rows, simplices, heard, back, last, grad_rows, spread, grad_shares, spare, other
            )
            if tables:
                with torch.autocast("cpu", enabled=False):
                    for grad_matrix, table, sums in zip(grad_matrices, tables, spread, strict=True):
                        grad_matrix += _wide(table, grad_matrix).T @ _wide(sums, grad_matrix)
                mixed = zip(lattices, _times(spread, matrices.mT), strict=True)
                back = tuple(lattice.blur(table, transposed=True) for lattice, table in mixed)
                spread = _zeros(lattices, spare)
        grad_features = map(Lattice.to_features, lattices, grad_shares) if wanted else (None, None)
        grad_unary = torch.from_numpy(grad_rows).view(len(unary), -1)[:, :labels]
        with torch.autocast("cpu", enabled=False):
            return grad_unary, grad_matrices[:, :labels, :labels], None, None, *grad_features


def _padded(values: Tensor, filler: float) -> NDArray:
    """(N, L) as whole rows for each pixel."""
    (count, labels), given = values.shape, values.detach().numpy()
    rows = new_rows(count * -(-labels // LANES), given.dtype, np.empty)
    wide = rows.reshape(count, -1)
    wide[:, :labels], wide[:, labels:] = given, filler
    return rows


def _matrices(couplings: Tensor) -> Tensor:
    return torch.nn.functional.pad(couplings.detach(), 2 * (0, -couplings.shape[1] % LANES))


def _zeros(lattices: Sequence[Lattice], pixel: NDArray) -> _Two:
    return tuple(new_rows(lattice.size * len(pixel), pixel.dtype) for lattice in lattices)


def _wide(table: NDArray, matrix: Tensor) -> Tensor:
    return torch.from_numpy(table).view(-1, len(matrix))


def _times(tables: _Two, matrices: Tensor) -> _Two:
    products = tuple(new_rows(len(table), table.dtype, np.empty) for table in tables)
    for table, matrix, product in zip(tables, matrices, products, strict=True):
        torch.mm(_wide(table, matrix), matrix, out=_wide(product, matrix))
    return products


@kernel
def _step(
    unary: NDArray, lattices: Sequence[Simplices], heard: _Two, spread: _Two, scores: NDArray
) -> None:
    width = len(scores) // _AT_ONCE
    if width == 1:  # Up to 16 labels. With a constant width, the inner loops vanish.
        _step_of_width(unary, lattices, heard, spread, scores, 1)
    else:
        _step_of_width(unary, lattices, heard, spread, scores, width)


@inline
def _step_of_width(
    unary: NDArray,
    lattices: Sequence[Simplices],
    heard: _Two,
    spread: _Two,
    scores: NDArray,
    width: int,
) -> None:
    """Each part has a loop of its own, so that the processor can overlap several pixels."""
    for first in range(0, len(unary) // width, _AT_ONCE):
        count = min(_AT_ONCE, len(unary) // width - first)
        for n in range(count):
            _scores(unary, lattices, heard, first + n, scores[n * width :], width)
        for n in range(count):
            _softmax(scores[n * width :], width)
        for n in range(count):
            _spread(scores[n * width :], width, lattices, first + n, spread)


@kernel
def _finish(
    unary: NDArray, lattices: Sequence[Simplices], heard: _Two, scores: NDArray, out: NDArray
) -> None:
    """Writes the last step's scores as (L, N), which is an image's layout."""
    for pixel in range(out.shape[1]):
        _scores(unary, lattices, heard, pixel, scores, len(scores))
        for label in range(len(out)):
            out[label, pixel] = scores[label // LANES, label % LANES]


@kernel
def _step_back(
    unary: NDArray,
    lattices: Sequence[Simplices],
    heard: _Two,
    back: _Two,
    last: bool,
    grad_unary: NDArray,
    spread: _Two,
    grad_shares: _Two,
    marginals: NDArray,
    grad_scores: NDArray,
) -> None:
    """Finds the gradient of a step's scores, and spreads it. `grad_unary` starts as the last's."""
    width = len(marginals)
    for pixel in range(len(unary) // width):
        if last:
            for row in range(width):
                store(grad_scores, row, load(grad_unary, pixel * width + row))
        else:
            _scores(unary, lattices, heard, pixel, marginals, width)
            _softmax(marginals, width)
            weighted = full(unary, 0)
            for row in range(width):
                store(grad_scores, row, _read(lattices, back, pixel, row, width))
                weighted += load(grad_scores, row) * load(marginals, row)
            mean = lane_sum(weighted)
            for row in range(width):
                at = pixel * width + row
                store(grad_scores, row, (load(grad_scores, row) - mean) * load(marginals, row))
                store(grad_unary, at, load(grad_unary, at) + load(grad_scores, row))
        _spread(grad_scores, width, lattices, pixel, spread)
        for which in range(2 if len(grad_shares[0]) else 0):
            corners, read, returned = lattices[which].corners, heard[which], back[which]
            for step in range(corners.shape[1]):
                at, total = corners[pixel, step] * width, full(unary, 0)
                for row in range(width):
                    total += load(grad_scores, row) * load(read, at + row)
                    total += load(marginals, row) * load(returned, at + row)
                grad_shares[which][pixel, step] += lane_sum(total)


@inline
def _read(lattices: Sequence[Simplices], tables: _Two, pixel: int, row: int, width: int) -> Any:
    first = _read_one(lattices[0], tables[0], pixel, row, width)
    return first + _read_one(lattices[1], tables[1], pixel, row, width)


@inline
def _read_one(lattice: Simplices, table: NDArray, pixel: int, row: int, width: int) -> Any:
    total, point, (corners, shares, _) = full(table, 0), np.uintp(pixel), lattice
    for step in range(corners.shape[1]):
        total += load(table, corners[point, step] * width + row) * shares[point, step]
    return total


@inline
def _spread(
    values: NDArray, width: int, lattices: Sequence[Simplices], pixel: int, tables: _Two
) -> None:
    _spread_one(values, width, lattices[0], pixel, tables[0])
    _spread_one(values, width, lattices[1], pixel, tables[1])


@inline
def _spread_one(
    values: NDArray, width: int, lattice: Simplices, pixel: int, table: NDArray
) -> None:
    for row in range(width):
        value, point = load(values, row), np.uintp(pixel)
        for step in range(lattice.corners.shape[1]):
            at = lattice.corners[point, step] * width + row
            store(table, at, load(table, at) + value * lattice.shares[point, step])


@inline
def _scores(
    unary: NDArray, lattices: Sequence[Simplices], heard: _Two, pixel: int, out: NDArray, width: int
) -> None:
    for row in range(width):
        own = load(unary, pixel * width + row)
        store(out, row, own + _read(lattices, heard, pixel, row, width))


@inline
def _softmax(scores: NDArray, width: int) -> None:
    top, total = load(scores, 0), full(scores, 0)
    for row in range(1, width):
        top = max(top, load(scores, row))
    highest = lane_max(top)
    for row in range(width):
        store(scores, row, exp(load(scores, row) - highest))
        total += load(scores, row)
    whole = lane_sum(total)
    for row in range(width):
        store(scores, row, load(scores, row) / whole)
