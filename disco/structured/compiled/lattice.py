"""The permutohedral lattice of `structured/lattice.py`, as arrays for the mean-field's kernels."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from disco.jit import inline
from disco.structured.compiled.lanes import load, store
from disco.structured.compiled.launch import as_array, kernel, new_rows
from disco.structured.lattice import basis, key_strides

_SCATTER = np.uint64(0x9E3779B97F4A7C15)
"""2⁶⁴ over the golden ratio, whose multiples spread keys evenly over a hash table."""


class Simplices(NamedTuple):
    """For N points in d dimensions.

    Attributes:
        corners: (N, d + 1), numbered as they are first met.
        shares: (N, d + 1), each corner's weight, times the point's scale.
        axes: (N, d), the direction of each step from a corner to the next.
    """

    corners: NDArray
    shares: NDArray
    axes: NDArray


class Lattice:
    """The lattice of some points. A table has equally many rows for each of its `size` corners.

    The last corner stays zero, and missing neighbours point to it.
    """

    def __init__(self, features: Tensor, groups: Tensor) -> None:
        points, (count, size) = as_array(features), features.shape
        self._basis = as_array(basis(size).to(features))
        self.simplices = Simplices(
            np.empty((count, size + 1), np.uint32),
            np.empty((count, size + 1), points.dtype),
            np.empty((count, size), np.uint8),
        )
        self._neighbours = self._connect(points, as_array(groups))
        self.size = self._neighbours.shape[1] + 1

        self._density = self._blurred_sums(np.ones(count, points.dtype), transposed=False)
        self._scales = np.empty(count, points.dtype)
        _scale(self.simplices, self._density, self._scales)

    def blur(self, table: NDArray, *, transposed: bool = False) -> NDArray:
        """Blurs a table along each direction of the lattice. It overwrites its argument."""
        other = new_rows(len(table), table.dtype, np.empty)
        other[-len(table) // self.size :] = 0
        for neighbours in self._neighbours[:: -1 if transposed else 1]:
            _blur(table, neighbours, other)
            table, other = other, table
        return table

    def to_features(self, grad_shares: NDArray) -> Tensor:
        """The features' gradient, from that of the scaled shares."""
        corners, shares, axes = self.simplices
        grad_totals = np.einsum("nc,nc->n", grad_shares, shares)
        grad_totals *= -0.5 * self._scales**2
        back = self._blurred_sums(grad_totals / self._scales, transposed=True)
        grad_position = np.empty(axes.shape, shares.dtype)
        _unscale(
            corners,
            axes,
            grad_shares,
            self._scales,
            grad_totals,
            self._density,
            back,
            grad_position,
        )
        return torch.from_numpy(grad_position) @ torch.from_numpy(self._basis.T)

    def _blurred_sums(self, values: NDArray, *, transposed: bool) -> NDArray:
        sums, table = np.zeros(self.size, values.dtype), new_rows(self.size, values.dtype)
        _add_up(self.simplices, values, sums)
        table[:, 0] = sums
        return self.blur(table, transposed=transposed)[:, 0].copy()

    def _connect(self, points: NDArray, groups: NDArray) -> NDArray:
        """Fills in the simplices. Returns each corner's two neighbours, as (d + 1, corners, 2)."""
        size = points.shape[1]
        spare = np.empty(size, points.dtype)
        bounds = np.repeat([[np.inf], [-np.inf]], size, axis=1)
        _bound(points, self._basis, bounds, spare)
        low, high = bounds.tolist()
        strides = np.array(key_strides(low, high, int(groups.max()) + 1))
        lowest, keys, done, found = bounds[0].astype(int), np.empty(0, int), 0, 0
        while done < len(points):
            keys = np.resize(keys, max(2**12, 4 * len(keys)))
            slots = np.full(2 * len(keys), -1, np.int32)
            numbering = _Numbering(lowest, strides, keys, slots)
            done, found = _locate(
                points, self._basis, groups, numbering, self.simplices, done, found, spare
            )
        neighbours = np.full((size + 1, found, 2), found, np.uint32)
        _link(numbering, np.append(strides[:-1], strides[:-1].sum()), neighbours)
        return neighbours


class _Numbering(NamedTuple):
    """`keys` has each corner's key, and `slots` is a hash table of places in it."""

    lowest: NDArray
    strides: NDArray
    keys: NDArray
    slots: NDArray


@inline
def _place(points: NDArray, point: int, basis: NDArray, position: NDArray) -> None:
    for axis in range(len(position)):
        total = points[point, 0] * basis[0, axis]
        for feature in range(1, len(position)):
            total += points[point, feature] * basis[feature, axis]
        position[axis] = total


@inline
def _slot(numbering: _Numbering, key: int) -> np.intp:
    """Where the key is, or else where it belongs."""
    slots, last = numbering.slots, len(numbering.slots) - 1
    slot = np.intp(np.uint64(key) * _SCATTER >> np.uint64(32)) & last
    while slots[slot] >= 0 and numbering.keys[slots[slot]] != key:
        slot = (slot + 1) & last
    return slot


@kernel
def _bound(points: NDArray, basis: NDArray, bounds: NDArray, position: NDArray) -> None:
    for point in range(len(points)):
        _place(points, point, basis, position)
        for axis in range(len(position)):
            cube = np.floor(position[axis])
            if cube < bounds[0, axis]:
                bounds[0, axis] = cube
            if not cube <= bounds[1, axis]:
                bounds[1, axis] = cube if cube == cube else np.inf


@kernel
def _locate(
    points: NDArray,
    basis: NDArray,
    groups: NDArray,
    numbering: _Numbering,
    simplices: Simplices,
    start: int,
    found: int,
    inside: NDArray,
) -> tuple[int, int]:
    """Goes on until `keys` is full. Returns how many points are done, and corners found."""
    (lowest, strides, keys, slots), (corners, shares, axes) = numbering, simplices
    size = len(inside)
    for corner in range(found):
        slots[_slot(numbering, keys[corner])] = corner
    for point in range(start, len(points)):
        if found + size >= len(keys):
            return point, found
        _place(points, point, basis, inside)
        key = groups[point] * strides[size]
        for axis in range(size):
            cube = np.floor(inside[axis])
            inside[axis] -= cube
            key += (np.intp(cube) - lowest[axis] + 1) * strides[axis]
        for axis in range(size):
            rank = 0
            for other in range(size):
                tied = (inside[other] == inside[axis]) & (other < axis)
                rank += (inside[other] > inside[axis]) | tied
            axes[point, np.uintp(rank)] = axis
        before = 1.0
        for step in range(size + 1):
            slot = _slot(numbering, key)
            if slots[slot] < 0:
                slots[slot], keys[found] = found, key
                found += 1
            corners[point, step], after = slots[slot], 0.0
            if step < size:
                after, key = inside[axes[point, step]], key + strides[axes[point, step]]
            shares[point, step], before = before - after, after
    return len(points), found


@kernel
def _link(numbering: _Numbering, steps: NDArray, neighbours: NDArray) -> None:
    for direction in range(len(steps)):
        for corner in range(neighbours.shape[1]):
            after = numbering.slots[_slot(numbering, numbering.keys[corner] + steps[direction])]
            if after >= 0:
                neighbours[direction, after, 0], neighbours[direction, corner, 1] = corner, after


@kernel
def _blur(table: NDArray, neighbours: NDArray, out: NDArray) -> None:
    width = len(table) // (len(neighbours) + 1)
    for row in range(width):
        for corner in range(len(neighbours)):
            before, after = neighbours[corner, 0] * width, neighbours[corner, 1] * width
            around = load(table, before + row) + load(table, after + row)
            store(out, corner * width + row, load(table, corner * width + row) + around * 0.5)


@kernel
def _add_up(simplices: Simplices, values: NDArray, sums: NDArray) -> None:
    corners, shares, _ = simplices
    for point in range(len(corners)):
        for step in range(corners.shape[1]):
            sums[corners[point, step]] += shares[point, step] * values[point]


@kernel
def _scale(simplices: Simplices, density: NDArray, scales: NDArray) -> None:
    """Divides each point's shares by the root of its sum over the kernel."""
    corners, shares, _ = simplices
    for point in range(len(corners)):
        total = 0.0
        for step in range(corners.shape[1]):
            total += shares[point, step] * density[corners[point, step]]
        scales[point] = 1 / np.sqrt(total)
        for step in range(corners.shape[1]):
            shares[point, step] *= scales[point]


@kernel
def _unscale(
    corners: NDArray,
    axes: NDArray,
    grad_shares: NDArray,
    scales: NDArray,
    grad_totals: NDArray,
    density: NDArray,
    back: NDArray,
    grad_position: NDArray,
) -> None:
    """A share acts directly, and in the sums over the kernel both by reading and by spreading."""
    for point in range(len(corners)):
        before = 0.0
        for step in range(corners.shape[1]):
            corner = corners[point, step]
            direct = grad_shares[point, step] * scales[point]
            grad_share = direct + grad_totals[point] * density[corner] + back[corner]
            if step:
                grad_position[point, axes[point, step - 1]] = grad_share - before
            before = grad_share
