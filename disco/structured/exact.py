"""Exact inference, by summing out one variable after the other."""

import heapq
import math
from collections.abc import Mapping
from functools import reduce

import torch
from torch import Tensor

from disco.errors import InputError
from disco.structured.graph import RegionGraph
from disco.structured.inference import Inference, check_not_negative, read_off
from disco.structured.links import Key, Links
from disco.structured.problem import Problem, keep

MAX_ENTRIES = 2**26
"""In all tables of one example's elimination, and of the examples that are worked on together."""

_Factor = tuple[list[int], Tensor]


def infer_exact(
    graph: RegionGraph,
    potentials: Mapping[str, Tensor],
    *,
    epsilon: float = 1.0,
    mask: Tensor | None = None,
) -> Inference:
    """Computes the true marginals, log-partition and MAP labels, by variable elimination.

    The arguments are those of `infer`.

    The cost is exponential in the graph's treewidth: n Kᵒ⁺¹ for a chain of order o with K labels.
    A graph that needs over 2²⁶ table entries an example is refused.
    """
    check_not_negative(epsilon=epsilon)
    problem = Problem.check(graph, potentials, mask)
    order, entries = _elimination_order(problem.links)
    examples = torch.arange(problem.batch_size, device=problem.links.device)
    parts = [
        _solve(problem, rows, order, epsilon) for rows in examples.split(MAX_ENTRIES // entries)
    ]
    value = torch.cat([value for value, _ in parts]).to(problem.dtype)
    beliefs = {key: torch.cat([each[key] for _, each in parts]).to(value) for key in problem.tables}
    zeros = torch.zeros_like(value)
    return read_off(problem, value, beliefs, zeros[:, None][:, :0], zeros, zeros == 0, zeros.long())


def _elimination_order(links: Links) -> tuple[list[int], int]:
    """Greedily, the smallest table first. Also returns the entries of all these tables."""
    cliques = [{variable} for variable in range(len(links.cardinalities))]
    for variables in links.variables:
        for variable in variables:
            cliques[variable].update(variables)

    def size(variable: int) -> int:
        if len(cliques[variable]) > 1000:  # A hub waits for its neighbours, unmeasured.
            return MAX_ENTRIES + 1
        return math.prod(links.cardinalities[other] for other in cliques[variable])

    heap = sorted((size(variable), variable) for variable in range(len(cliques)))
    order: dict[int, None] = {}
    entries = 0
    while heap:
        cost, variable = heapq.heappop(heap)
        if variable in order or cost != size(variable):
            continue
        if (entries := entries + cost) > MAX_ENTRIES:
            raise InputError(
                f"this graph is too large for exact inference, which would take over "
                f"{MAX_ENTRIES:,} table entries an example: use `infer`"
            )
        order[variable] = None
        for other in cliques[variable] - {variable}:
            cliques[other] |= cliques[variable]
            cliques[other].remove(variable)
            heapq.heappush(heap, (size(other), other))
    return list(order), entries


def _solve(
    problem: Problem, rows: Tensor, order: list[int], epsilon: float
) -> tuple[Tensor, dict[Key, Tensor]]:
    """The marginals are the gradient of the log-partition, whose long sums need float64."""
    links, size = problem.links, problem.batch_size
    # Finite, so that gradients are; and small enough that no sum of them overflows.
    forbidden = torch.finfo(torch.float64).min / (2 * len(links.variables))
    present = {key: problem.present(key).expand(size, -1)[rows] for key in problem.tables}
    with torch.inference_mode(False), torch.enable_grad():
        tables = {
            key: keep(table.detach().expand(size, *table.shape[1:])[rows], present[key])
            .double()
            .div(epsilon or 1)
            .clamp(min=forbidden)
            .requires_grad_()
            for key, table in problem.tables.items()
        }
        regions = [region for table in tables.values() for region in table.unbind(1)]
        value = _eliminate(list(zip(links.variables, regions, strict=True)), order, epsilon > 0)
        gradients = torch.autograd.grad(value.sum(), list(tables.values()))
    value = torch.where(value > forbidden / 2, value.detach(), -torch.inf)
    # A masked variable was free, and added the logarithm of its number of labels.
    padding = ~problem.mask.expand(size, -1)[rows] * value.new_tensor(links.cardinalities).log()
    beliefs = {key: keep(each, present[key]) for key, each in zip(tables, gradients, strict=True)}
    return epsilon * (value - padding.sum(1)) if epsilon else value, beliefs


def _eliminate(factors: list[_Factor], order: list[int], soft: bool) -> Tensor:
    turn = {variable: index for index, variable in enumerate(order)}
    buckets: list[list[_Factor]] = [[] for _ in range(len(order) + 1)]

    def file(variables: list[int], table: Tensor) -> None:
        buckets[min(map(turn.__getitem__, variables), default=-1)].append((variables, table))

    for factor in factors:
        file(*factor)
    for bucket in buckets[:-1]:
        scope = sorted({v for variables, _ in bucket for v in variables}, key=turn.__getitem__)
        joined = reduce(torch.add, (_aligned(*factor, scope) for factor in bucket))
        # Unlike `amax`, `max` gives its gradient to one label, which breaks ties jointly.
        file(scope[1:], joined.logsumexp(1) if soft else joined.max(1).values)
    return reduce(torch.add, (table for _, table in buckets[-1]))


def _aligned(variables: list[int], table: Tensor, scope: list[int]) -> Tensor:
    table = table[(..., *[None] * (len(scope) - len(variables)))]
    places = tuple(1 + scope.index(variable) for variable in variables)
    return table.movedim(tuple(range(1, 1 + len(variables))), places)
