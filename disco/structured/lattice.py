"""Gaussian filtering over all pairs of points, in linear time: the permutohedral lattice.

The method is Adams, Baek and Davis's (2010). Each point spreads its value over the corners of its
simplex, the corners are blurred along the lattice's d + 1 directions, and each point reads its
corners back. They call these steps splat, blur and slice. A point's shares are its barycentric
weights. In the lattice's own basis the corners are the integer points, and a simplex is a path
through a unit cube, one axis at a time.
"""

import math
import operator
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag, pad

from disco.errors import InputError
from disco.structured.problem import refuse_second_derivatives


class Lattice:
    """The kernel k_ij ≈ exp(−|f_i − f_j|² / 2), divided by √(Σ_l k_il · Σ_l k_jl).

    Gradients are those of the approximation itself, and reach both the values and the features.

    Args:
        features: (N, d), in units of the kernel's width.
        groups: (N,), counted from zero. Points of different groups do not interact.
    """

    def __init__(self, features: Tensor, groups: Tensor) -> None:
        position = features @ basis(features.shape[1]).to(features)
        cube = position.detach().floor()
        origin, strides = _numbering(cube, groups)
        inside, axes = (position - cube).sort(dim=1, descending=True, stable=True)
        keys = torch.stack(list(accumulate(strides.take(axes).T, initial=origin)), dim=1)
        self._corners = corners = _Corners(keys, strides)

        shares = -pad(pad(inside, (1, 0), value=1), (0, 1)).diff(dim=1)
        ones = shares.new_ones(len(shares), 1)
        total = _Filter.apply(ones, ones[:1], shares, corners.by_corner(shares), corners)
        shares = shares * total.rsqrt()
        self._shares = shares, corners.by_corner(shares)

    def __call__(self, values: Tensor, matrix: Tensor) -> Tensor:
        """Returns Σ_j k_ij v_j @ matrix for values (N, C). It multiplies at the fewer corners."""
        return _Filter.apply(values, matrix, *self._shares, self._corners)


class _Corners:
    """The lattice's indices. Autograd's graph holds them, so they must not hold any part of it."""

    def __init__(self, keys: Tensor, strides: Tensor) -> None:
        ordered, self._order = keys.flatten().sort(stable=True)
        distinct, rows, counts = ordered.unique_consecutive(return_inverse=True, return_counts=True)
        # The sorted keys are not needed again, and fresh memory is slow to touch.
        self._of_points = ordered.scatter_(0, self._order, rows).view(keys.shape)
        self._points = torch.div(self._order, keys.shape[1], rounding_mode="trunc", out=rows)
        # One more corner has no points and stays zero. Missing neighbours point to it.
        self._starts = pad(counts.cumsum(0), (1, 0))
        self._neighbours = [_neighbours(distinct, step) for step in (*strides, strides.sum())]

    def by_corner(self, shares: Tensor) -> Tensor:
        return shares.detach().flatten().index_select(0, self._order)

    def spread(self, values: Tensor, by_corner: Tensor) -> Tensor:
        return _sum_rows(values, self._points, by_corner, self._starts)

    def blur(self, table: Tensor, *, transposed: bool = False) -> Tensor:
        for neighbours in self._neighbours[:: -1 if transposed else 1]:
            table = table.add(_sum_rows(table, neighbours), alpha=0.5)
        return table

    def read(self, table: Tensor, shares: Tensor) -> Tensor:
        return _sum_rows(table, self._of_points, shares)


class _Filter(torch.autograd.Function):
    """Spreads, blurs and reads, with a backward pass of its own.

    Autograd would sort the indices again in each step, and keep each blurred table.
    """

    @staticmethod
    def forward(
        context: Any,
        values: Tensor,
        matrix: Tensor,
        shares: Tensor,
        by_corner: Tensor,
        corners: _Corners,
    ) -> Tensor:
        table = corners.blur(corners.spread(values.detach(), by_corner))
        context.corners = corners
        context.save_for_backward(values, matrix, shares, by_corner, table)
        return corners.read(table @ matrix, shares.detach())

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        refuse_second_derivatives("the lattice")
        values, matrix, shares, by_corner, table = map(Tensor.detach, context.saved_tensors)
        corners = context.corners
        with torch.autocast(gradient.device.type, enabled=False):
            spread = corners.spread(gradient, by_corner)
            back = corners.blur(spread @ matrix.T, transposed=True)
            grad_matrix, forth = table.T @ spread, table @ matrix
        if not context.needs_input_grad[2]:
            return corners.read(back, shares), grad_matrix, None, None, None
        with torch.enable_grad():  # A share acts twice: in spreading, and in reading.
            reads = [corners.read(sums, shares.requires_grad_()) for sums in (back, forth)]
        (grad_shares,) = torch.autograd.grad(reads, shares, [values, gradient])
        return reads[0].detach(), grad_matrix, grad_shares, None, None


def basis(size: int) -> Tensor:
    """Returns the matrix from features to lattice coordinates, scaled for a unit variance."""
    axis, corner = torch.arange(1, size + 1).double()[:, None], torch.arange(size + 1)
    plane = ((corner < axis).double() - axis * (corner == axis)) / (axis * (axis + 1)).sqrt()
    return math.sqrt(2 / 3) * (plane[:, :-1] - plane[:, -1:])


def key_strides(lowest: list[float], highest: list[float], groups: int) -> list[int]:
    """What a step along each axis adds to a corner's key, and last what its group does."""
    # The far corner and both neighbours fit too.
    extents = [high - low + 4 for low, high in zip(lowest, highest, strict=True)]
    if not math.prod(extents) * groups < 2**62:
        raise InputError("a kernel is too narrow for the range of its features, or is not finite")
    return list(accumulate(map(int, extents), operator.mul, initial=1))


def _numbering(cube: Tensor, groups: Tensor) -> tuple[Tensor, Tensor]:
    """One integer for each cube's first corner, and what a step along each axis adds to it."""
    lowest, highest = cube.amin(0), cube.amax(0)
    strides = groups.new_tensor(
        key_strides(lowest.tolist(), highest.tolist(), int(groups.max()) + 1)
    )
    return ((cube - lowest + 1).long() * strides[:-1]).sum(1) + groups * strides[-1], strides[:-1]


def _neighbours(keys: Tensor, step: Tensor) -> Tensor:
    """(M + 1, 2): the corners one step before and after each, or M where there is none."""
    after = torch.searchsorted(keys, keys + step).clamp_(max=len(keys) - 1)
    linked = (keys.take(after) == keys + step).nonzero()[:, 0]
    found, after = keys.new_full((len(keys) + 1, 2), len(keys)), after.take(linked)
    found[after, 0], found[linked, 1] = linked, after
    return found


def _sum_rows(
    table: Tensor, rows: Tensor, weights: Tensor | None = None, starts: Tensor | None = None
) -> Tensor:
    """A sparse product that, unlike a scatter, adds in a fixed order on a GPU too."""
    return embedding_bag(rows, table.contiguous(), starts, mode="sum", per_sample_weights=weights)
