"""The forward-backward and Viterbi algorithms, for a chain with one table of transitions.

The table's last row scores the first label, and its last column the last label.
"""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from disco.jit import inline
from disco.structured.compiled.lanes import (
    any_lane,
    exp,
    full,
    gather,
    load,
    scatter,
    store,
    where,
)
from disco.structured.compiled.launch import as_array, in_threads, kernel, split_rows
from disco.structured.compiled.scores import (
    Tables,
    decide,
    make_tables,
    normalise,
    receive,
    softmax,
)
from disco.structured.recurrence import Recurrence


def log_partition(
    scores: Tensor, table: Tensor, mask: Tensor, labels: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The log-partition (B,) in float64, and that minus the score of any labels (B, N).

    Only the second has a gradient. The scores are (B, N, L), the table is (L + 1, L + 1), and the
    mask (B or 1, N).
    """
    wanted = torch.is_grad_enabled() and (scores.requires_grad or table.requires_grad)
    return _LogPartition.apply(scores, table, mask, labels, wanted)


def marginals(scores: Tensor, table: Tensor, mask: Tensor) -> tuple[Tensor, ...]:
    """The log-partition, and marginals (B, N, L) and (B, N − 1, L, L), without gradients."""
    count, length, labels = scores.shape
    value, singles, links, _ = _solve(scores, table, mask, 1.0, singles=labels, links=length - 1)
    links = links.reshape(count, length - 1, labels, labels)
    return tuple(map(torch.from_numpy, (value, singles, links)))


def mode(scores: Tensor, table: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """The highest score (B,), and its labels (B, N)."""
    value, labels, _, _ = _solve(scores, table, mask, 0.0, singles=1, links=0)
    return torch.from_numpy(value), torch.from_numpy(labels[..., 0].astype(np.int64))


class _LogPartition(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any,
        scores: Tensor,
        table: Tensor,
        mask: Tensor,
        labels: Tensor | None,
        wanted: bool,
    ) -> tuple[Tensor, Tensor]:
        width = scores.shape[2] if wanted else 0
        value, singles, _, counts = _solve(scores, table, mask, 1.0, singles=width, links=0)
        whole, left = torch.from_numpy(value), value.copy()
        if labels is not None:
            given = map(as_array, (scores, table, labels.where(mask, len(table) - 1)))
            _subtract_labels(*given, left, singles, counts)
        context.inputs = scores, table, mask, labels
        context.singles, context.counts = torch.from_numpy(singles), torch.from_numpy(counts)
        context.mark_non_differentiable(whole)
        return whole, torch.from_numpy(left)

    @staticmethod
    def backward(context: Any, _: Tensor, gradient: Tensor) -> tuple[Tensor | None, ...]:
        if torch.is_grad_enabled():  # The caller wants second derivatives.
            return *_differentiable_gradients(gradient, *context.inputs), None, None, None
        weights, side = gradient.to(context.singles.dtype), context.singles.shape[2] + 1
        grad_table = (weights[:, None] * context.counts).sum(0).view(side, side)
        return weights[:, None, None] * context.singles, grad_table, None, None, None


def _differentiable_gradients(
    gradient: Tensor, scores: Tensor, table: Tensor, mask: Tensor, labels: Tensor | None
) -> list[Tensor | None]:
    """Computes `_LogPartition`'s gradients in plain torch, so that autograd can go through them."""
    inputs = scores.clone(), table.clone()  # In case one was computed from the other.
    chain = Recurrence(*inputs, mask)
    value = chain.log_partition if labels is None else chain.log_partition - chain.score(labels)
    leaves = [tensor for tensor in inputs if tensor.requires_grad]
    found = iter(torch.autograd.grad(value, leaves, gradient, create_graph=True))
    return [next(found) if tensor.requires_grad else None for tensor in inputs]


class _Chains(NamedTuple):
    """The input and the results, each with a row for each example.

    Attributes:
        parts: (B, N), which add up to the log-partition.
        singles: Each position's marginals, or at zero temperature its label. It may be empty.
        links: Each link's marginals. It too may be empty.
        counts: How often each entry of the table is expected to be used.
    """

    scores: NDArray
    mask: NDArray
    parts: NDArray
    singles: NDArray
    links: NDArray
    counts: NDArray


class _Rows(NamedTuple):
    """A thread's working memory."""

    unary: NDArray
    alphas: NDArray
    counts: NDArray
    ahead: NDArray
    later: NDArray
    scores: NDArray
    spare: NDArray


def _solve(
    scores: Tensor, table: Tensor, mask: Tensor, temperature: float, singles: int, links: int
) -> tuple[NDArray, NDArray, NDArray, NDArray]:
    (count, length, labels), given = scores.shape, as_array(scores)
    dtype, entries = given.dtype, (labels + 1) ** 2
    results = [np.empty((count, width), dtype) for width in (length, length * singles)]
    results += [np.zeros((count, width), dtype) for width in (links * labels**2, entries)]
    chains = _Chains(
        given.reshape(count, length * labels), mask.numpy().astype(dtype, "C"), *results
    )
    tables = make_tables(as_array(table).reshape(1, entries), temperature)

    def run(firsts: Iterator[int]) -> None:
        rows = _Rows(*split_rows([length * labels] * 2 + [entries] + [labels] * 4, dtype))
        for first in firsts:
            _run(chains, tables, temperature, first, rows)

    in_threads(run, count, length * labels**2 * (4 if links else 1))
    value = chains.parts.sum(1, np.float64)
    return value, chains.singles.reshape(count, length, singles), chains.links, chains.counts


@kernel
def _subtract_labels(
    scores: NDArray,
    table: NDArray,
    labels: NDArray,
    value: NDArray,
    singles: NDArray,
    counts: NDArray,
) -> None:
    """Takes their score from the value, and its gradient from the others. Padding is labelled L."""
    outside = len(table) - 1
    for example in range(len(labels)):
        before = outside
        for t in range(labels.shape[1] + 1):
            label = labels[example, t] if t < labels.shape[1] else outside
            value[example] -= table[before, label]
            counts[example, before * len(table) + label] -= 1
            if label != outside:
                value[example] -= scores[example, t, label]
                if singles.shape[2]:
                    singles[example, t, label] -= 1
            before = label


@kernel
def _run(chains: _Chains, tables: Tables, temperature: float, first: int, rows: _Rows) -> None:
    _forward(chains, tables, temperature, first, rows)
    if chains.singles.shape[1]:
        _backward(chains, tables, temperature, first, rows)


@inline
def _forward(chains: _Chains, tables: Tables, temperature: float, first: int, rows: _Rows) -> None:
    """Computes α_t(k), over all paths to the label k at t. Each maximum moves to `parts`."""
    labels, side = len(rows.scores), len(rows.scores) + 1
    for t in range(chains.mask.shape[1]):
        before, present, after = _present(chains, first, t)
        at, last = t * labels, present & (after == 0)
        alpha, linked = rows.alphas[at : at + labels], present & (before > 0)
        if any_lane(linked):
            earlier = rows.alphas[at - labels : at]
            receive(alpha, earlier, tables, (0, 1, side), temperature, first, rows.spare)
        for k in range(labels):
            score = gather(chains.scores, first, at + k)
            score += where(last, full(alpha, tables.scores[0, k * side + labels]), 0)
            store(rows.unary, at + k, where(present, score, 0))
            incoming = where(linked, load(alpha, k), tables.scores[0, labels * side + k])
            store(alpha, k, where(present, score + incoming, 0))
        part = normalise(alpha)
        if any_lane(last):
            for k in range(labels):
                store(rows.scores, k, load(alpha, k))
            part += where(last, softmax(rows.scores, full(alpha, temperature)), 0)
        scatter(chains.parts, first, t, where(present, part, 0))


@inline
def _backward(chains: _Chains, tables: Tables, temperature: float, first: int, rows: _Rows) -> None:
    """Computes the marginals, or at zero temperature the best labels, from the end backwards.

    `later` scores all paths on from each label at t + 1, or allows only the label chosen there.
    """
    unary, alphas, counts, ahead, later, scores, spare = rows
    labels, side = len(scores), len(scores) + 1
    for entry in range(len(counts)):
        store(counts, entry, full(counts, 0))
    for t in range(chains.mask.shape[1] - 1, -1, -1):
        before, present, after = _present(chains, first, t)
        at, linked = t * labels, present & (after > 0)
        if any_lane(linked):
            receive(ahead, later, tables, (0, side, 1), temperature, first, spare)
        for k in range(labels):
            store(ahead, k, where(linked, load(ahead, k), 0))
            store(later if temperature == 0 else scores, k, load(alphas, at + k) + load(ahead, k))
        if temperature == 0:
            scatter(chains.singles, first, t, where(present, decide(later), -1))
            continue

        total = softmax(scores, full(scores, 1))
        if any_lane(linked):
            _count_links(chains, tables, first, t, linked & (total > -math.inf), total, rows)
        for k in range(labels):
            share = where(present, load(scores, k), 0)
            start, end = labels * side + k, k * side + labels
            scatter(chains.singles, first, at + k, share)
            store(counts, start, load(counts, start) + where(before > 0, 0, share))
            store(counts, end, load(counts, end) + where(after > 0, 0, share))
            store(later, k, load(unary, at + k) + load(ahead, k))
        normalise(later)
    for entry in range(len(counts)):
        scatter(chains.counts, first, entry, load(counts, entry))


@inline
def _count_links(
    chains: _Chains, tables: Tables, first: int, t: int, counted: Any, total: Any, rows: _Rows
) -> None:
    """Adds one link's marginals to the counts.

    `rows.spare` still holds exp(`later`), so each is a product, unless that could overflow.
    """
    labels = len(rows.scores)
    by_products = not chains.links.shape[1] and not any_lane(counted & (total < tables.top - 50))
    for k in range(labels):
        before = where(counted, load(rows.alphas, t * labels + k) - total, -math.inf)
        if by_products:
            weight, row = exp(before + tables.top), k * (labels + 1)
            for j in range(labels):
                share = weight * tables.factors[np.uintp(row + j)] * load(rows.spare, j)
                store(rows.counts, row + j, load(rows.counts, row + j) + share)
            continue
        for j in range(labels):
            entry = k * (labels + 1) + j
            score = before + tables.scores[0, np.uintp(entry)] + load(rows.later, j)
            share = exp(where(score > 0, 0, score))
            if chains.links.shape[1]:
                scatter(chains.links, first, (t * labels + k) * labels + j, share)
            store(rows.counts, entry, load(rows.counts, entry) + share)


@inline
def _present(chains: _Chains, first: int, t: int) -> tuple[Any, Any, Any]:
    """The mask at t − 1 and t + 1 as 0 or 1, and between them whether it holds at t."""
    mask = chains.mask
    before = gather(mask, first, t - 1) if t else full(mask, 0)
    after = gather(mask, first, t + 1) if t + 1 < mask.shape[1] else full(mask, 0)
    return before, gather(mask, first, t) > 0, after
