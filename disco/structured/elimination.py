"""Exact inference on any graph by variable elimination, and the search for a cheap order."""

import heapq
import itertools
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import reduce
from typing import NamedTuple
from weakref import WeakKeyDictionary

import torch
from torch import Tensor

from disco.errors import InputError
from disco.structured.graph import Key, Links
from disco.structured.problem import Problem, keep

MAX_ENTRIES = 2**27
"""The most entries in all tables of one example's elimination."""

_MOST_NEIGHBOURS = 60
"""A tensor has at most 64 axes."""
_CHEAP = 2**12
"""Entries for each variable. Below this, looking for a better order costs more than it saves."""
_SHUFFLES, _MOST_SHUFFLED = 12, 2000
_ENTRIES_AT_ONCE = 2**25


class _Factor(NamedTuple):
    variables: list[int]
    table: Tensor


class Elimination:
    """Exact inference for a few examples, in float64, since its sums are long.

    Each variable has a bucket: the sum of the tables that still hold it when its turn comes. Up to
    a constant, that scores the variable's labels given those of the variables that come later.

    Attributes:
        value: (B,), the log-partition of F / ε, or at ε = 0 the highest score.
    """

    def __init__(self, problem: Problem, epsilon: float) -> None:
        self._problem, links = problem, problem.links
        order = elimination_order(links).variables
        self._turn = {variable: index for index, variable in enumerate(order)}
        # Stands for −inf, which would make gradients NaN. No sum of these overflows.
        self._forbidden = torch.finfo(torch.float64).min / (4 * len(links.variables))
        tables: list[Tensor] = []
        for key, table in problem.tables.items():
            present = problem.present(key)
            if table.ndim == 3:  # Padding gets the label 0, so that it adds no labellings.
                table = table.where(present[..., None], _only_first(table))
            else:
                table = keep(table, present)
            table = table.double().div(epsilon or 1).clamp(min=self._forbidden)
            tables += table.expand(problem.batch_size, *table.shape[1:]).unbind(1)
        waiting: list[list[_Factor]] = [[] for _ in range(len(order) + 1)]
        for factor in map(_Factor, links.variables, tables):
            waiting[self._first(factor.variables)].append(factor)
        self._buckets: list[_Factor] = []
        for turn in range(len(order)):
            factors, waiting[turn] = waiting[turn], []
            scope = sorted(
                {v for factor in factors for v in factor.variables}, key=self._turn.__getitem__
            )
            parts = sorted((_aligned(factor, scope) for factor in factors), key=Tensor.numel)
            joined = reduce(torch.add, parts)
            self._buckets.append(_Factor(scope, joined))
            left = joined.logsumexp(1) if epsilon else joined.amax(1)
            waiting[self._first(scope[1:])].append(_Factor(scope[1:], left))
        self._total = reduce(torch.add, (factor.table for factor in waiting[-1]))
        self.value = self._finite(self._total)

    def marginals(self) -> dict[Key, Tensor]:
        """Returns each group's marginals (B, R, …). It needs an ε above zero."""
        links, found = self._problem.links, dict[int, Tensor]()
        inside: list[list[int]] = [[] for _ in self._buckets]
        for region, variables in enumerate(links.variables):
            inside[self._first(variables)].append(region)
        earlier: list[list[int]] = [[] for _ in range(len(self._buckets) + 1)]
        for turn, (scope, _) in enumerate(self._buckets):
            earlier[self._first(scope[1:])].append(turn)
        given = dict.fromkeys(earlier[-1], torch.ones_like(self.value))
        for turn, (scope, joined) in reversed(list(enumerate(self._buckets))):
            joint = _Factor(scope, joined.softmax(1) * given.pop(turn)[:, None])
            for child in earlier[turn]:
                given[child] = _summed_to(joint, self._buckets[child].variables[1:])
            found |= {region: _summed_to(joint, links.variables[region]) for region in inside[turn]}
        return {
            key: keep(
                torch.stack([found[region] for region in range(span.start, span.stop)], dim=1),
                self._problem.present(key),
            )
            for key, span in links.spans.items()
        }

    def sample(self, uniform: Tensor) -> Tensor:
        """Turns uniform numbers (B, k, n) into labels. It needs an ε above zero."""
        labels = torch.zeros_like(uniform, dtype=torch.long)
        for bucket in reversed(self._buckets):
            variable, shares = bucket.variables[0], _given(bucket, labels).softmax(2).cumsum(2)
            labels[..., variable] = (shares <= uniform[..., [variable]] * shares[..., -1:]).sum(2)
        return labels.where(self._problem.mask[:, None], -1)

    def best(self, count: int) -> tuple[Tensor, Tensor]:
        """At ε = 0, the best labels (B, k, n) and their scores; −1 and −inf once none are left.

        It is a beam search, which is exact since the buckets hold the best continuation.
        """
        scores = self._total.new_full((len(self._total), count), -torch.inf)
        scores[:, 0] = self._total
        labels = scores.new_zeros(*scores.shape, len(self._buckets), dtype=torch.long)
        for bucket in reversed(self._buckets):
            options = _given(bucket, labels)
            totals = (scores[..., None] + (options - options.amax(2, keepdim=True))).flatten(1)
            scores, chosen = totals.sort(stable=True, descending=True)
            scores, chosen = scores[:, :count], chosen[:, :count]
            if count > 1:
                labels = labels.take_along_dim(chosen[..., None] // options.shape[2], dim=1)
            labels[..., bucket.variables[0]] = chosen % options.shape[2]
        scores = self._finite(scores)
        return labels.where(self._problem.mask[:, None] & scores.isfinite()[..., None], -1), scores

    def _first(self, variables: Sequence[int]) -> int:
        """Returns the turn at which the first of these variables is eliminated, or −1 for none."""
        return min(map(self._turn.__getitem__, variables), default=-1)

    def _finite(self, scores: Tensor) -> Tensor:
        return scores.where(scores > self._forbidden / 2, -torch.inf)


def _in_parts(problem: Problem) -> Iterator[tuple[slice, Problem]]:
    """Splits the batch into parts that fit into bounded memory. Yields each with its rows."""
    size = max(1, _ENTRIES_AT_ONCE // int(elimination_order(problem.links).entries))
    for start in range(0, max(1, problem.batch_size), size):
        rows = slice(start, min(start + size, problem.batch_size))
        tables = {
            key: table if len(table) == 1 else table[rows] for key, table in problem.tables.items()
        }
        mask = problem.mask if len(problem.mask) == 1 else problem.mask[rows]
        yield rows, replace(problem, tables=tables, mask=mask, batch_size=rows.stop - start)


def eliminate(
    problem: Problem, epsilon: float, read: Callable[[Elimination, slice], Sequence[Tensor]]
) -> list[Tensor]:
    """Calls `read(elimination, rows)` for each part of the batch, and joins the results."""
    parts = [read(Elimination(part, epsilon), rows) for rows, part in _in_parts(problem)]
    return [torch.cat(pieces) for pieces in zip(*parts, strict=True)]


def marginals_of(problem: Problem, epsilon: float) -> tuple[Tensor, dict[Key, Tensor]]:
    """The log-partition of F / ε, and each group's marginals."""
    value, *groups = eliminate(problem, epsilon, lambda e, _: (e.value, *e.marginals().values()))
    return value, dict(zip(problem.tables, groups, strict=True))


def _only_first(table: Tensor) -> Tensor:
    """Returns scores that forbid all labels but 0."""
    return (torch.arange(table.shape[2], device=table.device) == 0).to(table).log()


def _aligned(factor: _Factor, scope: list[int]) -> Tensor:
    """Returns a factor's table with an axis for each variable of the scope, in its order."""
    table = factor.table[(..., *[None] * (len(scope) - len(factor.variables)))]
    places = tuple(1 + scope.index(variable) for variable in factor.variables)
    return table.movedim(tuple(range(1, 1 + len(places))), places)


def _summed_to(joint: _Factor, variables: Sequence[int]) -> Tensor:
    """Sums over the other variables."""
    others = [1 + axis for axis, v in enumerate(joint.variables) if v not in variables]
    left = [v for v in joint.variables if v in variables]
    table = joint.table.sum(others) if others else joint.table
    return table.permute(0, *(1 + left.index(v) for v in variables))


def _given(bucket: _Factor, labels: Tensor) -> Tensor:
    """The scores (B, k, K) of its variable's labels, given the later ones in labels (B, k, n)."""
    examples = torch.arange(len(labels), device=labels.device)[:, None].expand(labels.shape[:2])
    later = (labels[..., variable] for variable in bucket.variables[1:])
    return bucket.table.movedim(1, -1)[examples, *later]


class Order(NamedTuple):
    entries: float
    variables: list[int]


_ORDERS: WeakKeyDictionary[Links, Order] = WeakKeyDictionary()


def elimination_order(links: Links) -> Order:
    """Returns the best of some greedy orders: by min-fill, by size, and with random ties."""
    if links not in _ORDERS:
        count = len(links.cardinalities)
        best, ties, rng = Order(math.inf, []), list(range(count)), random.Random(0)
        shuffles = _SHUFFLES if count <= _MOST_SHUFFLED else 0
        for attempt in range(2 + shuffles):
            if attempt > 1:
                rng.shuffle(ties)
            best = min(best, _greedy(links, ties, attempt != 1, min(best.entries, MAX_ENTRIES)))
            if best.entries <= _CHEAP * count:
                break
        _ORDERS[links] = best
    if _ORDERS[links].entries > MAX_ENTRIES:
        raise InputError(
            f"this graph is too large for exact inference, which would take over "
            f"{MAX_ENTRIES:,} table entries an example: use `infer`"
        )
    return _ORDERS[links]


def _greedy(links: Links, ties: Sequence[int], by_fill: bool, limit: float) -> Order:
    """Always takes the cheapest variable next, and gives up beyond `limit` table entries.

    Summing out a variable links all its neighbours. Its fill is how many links that adds.
    """
    sizes = links.cardinalities
    neighbours: list[set[int]] = [set() for _ in sizes]
    for variables in links.variables:
        for one, other in itertools.permutations(variables, 2):
            neighbours[one].add(other)

    def missing(variable: int) -> list[tuple[int, int]]:
        pairs = itertools.combinations(neighbours[variable], 2)
        return [(one, other) for one, other in pairs if other not in neighbours[one]]

    def cost(variable: int) -> tuple[float, float, int, int]:
        around, fill, size = neighbours[variable], math.inf, math.inf
        if len(around) <= _MOST_NEIGHBOURS:  # Otherwise it comes after its neighbours.
            size = sizes[variable] * math.prod(sizes[other] for other in around)
        if size <= limit:
            fill = len(missing(variable)) if by_fill else 0
        return fill, size, ties[variable], variable

    costs = {variable: cost(variable) for variable in range(len(sizes))}
    heap, order, entries = sorted(costs.values()), [], 0.0
    while costs:
        *_, variable = least = heapq.heappop(heap)
        if costs.get(variable) != least:
            continue
        if (entries := entries + costs.pop(variable)[1]) > limit:
            return Order(math.inf, [])
        order.append(variable)
        changed, added = set(neighbours[variable]), missing(variable)
        for one in changed:
            neighbours[one].remove(variable)
        for one, other in added:
            changed |= neighbours[one] & neighbours[other]
            neighbours[one].add(other)
            neighbours[other].add(one)
        for one in changed:
            costs[one] = cost(one)
            heapq.heappush(heap, costs[one])
    return Order(entries, order)
