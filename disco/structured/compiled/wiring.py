"""A graph of variables and pairs, as the arrays of integers that its kernel reads."""

import math
from collections.abc import Iterable
from weakref import WeakKeyDictionary

import numpy as np
from numpy.typing import NDArray

from disco.structured.links import Links, Slot, Step

NODE = np.dtype([(name, np.intp) for name in ("region", "variable", "labels", "start", "stop")])
"""A variable's own region, and the range of its edges."""
EDGE = np.dtype([(name, np.intp) for name in ("pair", "second", "sent", "heard", "others")])
"""A variable's link to a pair, of which it may be the second. `sent` and `heard` are the first rows
of its message and of the other variable's, and that variable has `others` labels."""


class Wiring:
    """Each variable's edges follow one another.

    Attributes:
        nodes: In the order of a sweep.
        belief_starts: Where each region's beliefs begin, and the last one's end.
        most_rows: The most that a variable's incoming messages take, or a pair's table.
    """

    def __init__(self, links: Links) -> None:
        self._nodes: dict[int, tuple[int, ...]] = {}
        self._tree_sweep: NDArray | None = None
        edges: list[tuple[int, ...]] = []
        for key, step in links.whole.items():
            if len(links.shapes[key]) == 1:
                for at, own in enumerate(_edges(links, step)):
                    region, ends = links.spans[key].start + at, (len(edges), len(edges) + len(own))
                    self._nodes[region] = (
                        region,
                        *links.variables[region],
                        *links.shapes[key],
                        *ends,
                    )
                    edges += own
        swept = dict.fromkeys(_regions(links, links.sweep)) | dict.fromkeys(self._nodes)
        self.nodes, self.edges = self._in_order(swept), np.array(edges, EDGE)
        sizes = [math.prod(links.cardinalities[v] for v in each) for each in links.variables]
        self.belief_starts = np.cumsum([0, *sizes])
        degrees = self.nodes["stop"] - self.nodes["start"]
        self.most_labels = max(links.cardinalities)
        self.most_rows = max(*sizes, int((degrees * self.nodes["labels"]).max()))

    def for_decoding(self, links: Links) -> NDArray:
        return self._in_order(_regions(links, links.waves))

    def for_a_tree(self, links: Links) -> NDArray:
        if self._tree_sweep is None:
            self._tree_sweep = self._in_order(_regions(links, links.tree_sweep))
        return self._tree_sweep

    def _in_order(self, regions: Iterable[int]) -> NDArray:
        return np.array([self._nodes[region] for region in regions], NODE)


_WIRINGS: WeakKeyDictionary[Links, Wiring | None] = WeakKeyDictionary()


def wiring_of(links: Links) -> Wiring | None:
    """None if the graph has no pairs, a region of three or more, or a region twice."""
    if links not in _WIRINGS:
        distinct = len(set(map(frozenset, links.variables))) == len(links.variables)
        pairwise = distinct and max(map(len, links.shapes.values())) == 2
        _WIRINGS[links] = Wiring(links) if pairwise else None
    return _WIRINGS[links]


def _edges(links: Links, step: Step) -> list[list[tuple[int, ...]]]:
    found: list[list[tuple[int, ...]]] = [[] for _ in range(len(step.regions))]
    for bundle in step.bundles:
        group, (side,) = bundle.slot.group, bundle.slot.axes
        sent, (_, labels) = links.slots[bundle.slot]
        heard, (_, others) = links.slots[Slot(group, (1 - side,), 0)]
        for pair, child in zip(bundle.parents.tolist(), bundle.children.tolist(), strict=True):
            rows = sent.start + pair * labels, heard.start + pair * others
            found[child].append((links.spans[group].start + pair, side, *rows, others))
    return found


def _regions(links: Links, steps: Iterable[Step]) -> list[int]:
    return [links.spans[step.group].start + at for step in steps for at in step.regions.tolist()]
