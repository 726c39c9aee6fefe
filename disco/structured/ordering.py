"""The order in which exact inference sums out the variables, which decides its cost."""

import heapq
import itertools
import math
import random
from collections.abc import Sequence
from typing import NamedTuple
from weakref import WeakKeyDictionary

from disco.errors import InputError
from disco.structured.links import Links

MAX_ENTRIES = 2**27
"""In all tables of one example's elimination."""

_MOST_NEIGHBOURS = 60
"""A tensor has at most 64 axes."""
_CHEAP = 2**12
"""Entries for each variable. Below this, looking for a better order costs more than it saves."""
_SHUFFLES, _MOST_SHUFFLED = 12, 2000


class Order(NamedTuple):
    entries: float
    variables: list[int]


_ORDERS: WeakKeyDictionary[Links, Order] = WeakKeyDictionary()


def elimination_order(links: Links) -> Order:
    """The best of some greedy orders: by min-fill, by the smallest table, and with other ties."""
    if links not in _ORDERS:
        count = len(links.cardinalities)
        best, ties, rng = Order(math.inf, []), list(range(count)), random.Random(0)
        for attempt in range(2 + _SHUFFLES * (count <= _MOST_SHUFFLED)):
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
    """Summing out a variable links all its neighbours. Its fill is how many links that adds."""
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
        if len(around) <= _MOST_NEIGHBOURS:  # A hub waits for its neighbours, unmeasured.
            size = sizes[variable] * math.prod(sizes[each] for each in around)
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
