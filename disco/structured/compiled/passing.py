"""Converts a problem of variables and pairs to arrays, and runs the kernels of `pairs.py` on it."""

import math
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from weakref import WeakKeyDictionary

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from disco.structured.compiled import pairs
from disco.structured.compiled.lanes import LANES
from disco.structured.compiled.launch import as_array, in_threads, new_rows, split_rows
from disco.structured.compiled.scores import Tables, make_tables
from disco.structured.counting import Counts
from disco.structured.graph import Links, Slot, Step
from disco.structured.passing import Passed, Stopping
from disco.structured.problem import Problem

NODE = np.dtype([(name, np.intp) for name in ("region", "variable", "labels", "start", "stop")])
"""A variable's own region, and the range of its edges."""
EDGE = np.dtype([(name, np.intp) for name in ("pair", "second", "sent", "heard", "others")])
"""A variable's link to a pair, of which it may be the second. `sent` and `heard` are the first rows
of its message and of the other variable's, and that variable has `others` labels."""


class Wiring:
    """A graph of variables and pairs as arrays of integers. A variable's edges are adjacent.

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
                    region, start = links.spans[key].start + at, len(edges)
                    (variable,), (labels,) = links.variables[region], links.shapes[key]
                    self._nodes[region] = region, variable, labels, start, start + len(own)
                    edges += own
        swept = dict.fromkeys(_regions(links, links.sweep)) | dict.fromkeys(self._nodes)
        self.nodes, self.edges = self._in_order(swept), np.array(edges, EDGE)
        sizes = [math.prod(links.cardinalities[v] for v in region) for region in links.variables]
        self.belief_starts = np.cumsum([0, *sizes])
        degrees = self.nodes["stop"] - self.nodes["start"]
        self.most_labels = max(links.cardinalities)
        self.most_rows = max(*sizes, int((degrees * self.nodes["labels"]).max()))

    def for_decoding(self, links: Links) -> NDArray:
        return self._in_order(_regions(links, links.levels))

    def for_a_tree(self, links: Links) -> NDArray:
        if self._tree_sweep is None:
            self._tree_sweep = self._in_order(_regions(links, links.tree_sweep))
        return self._tree_sweep

    def _in_order(self, regions: Iterable[int]) -> NDArray:
        return np.array([self._nodes[region] for region in regions], NODE)


_WIRINGS: WeakKeyDictionary[Links, Wiring | None] = WeakKeyDictionary()


def wiring_of(links: Links) -> Wiring | None:
    """Returns None if the graph has no pairs, a region of three or more, or a region twice."""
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


def pass_messages(
    wiring: Wiring,
    problem: Problem,
    counts: Counts,
    epsilon: float,
    start: Tensor | None,
    stopping: Stopping,
) -> Passed:
    """As the function of this name in `structured/passing.py`, with the sequential schedule."""
    links, count = problem.links, problem.batch_size
    model = _model(wiring, problem, counts, epsilon)
    dtype, starts = model.unary.dtype, wiring.belief_starts

    def launch(kernel: Callable[..., None], sweeps: int) -> None:
        sizes = [links.message_size, model.unary.shape[1], model.counts.shape[1], wiring.most_rows]
        sizes += [wiring.most_labels] * 3

        def run(firsts: Iterator[int]) -> None:
            rows = pairs.Rows(*split_rows(sizes, dtype))
            for first in firsts:
                kernel(first, rows)

        in_threads(run, count, (sweeps + 4) * (int(starts[-1]) + 8 * links.message_size))

    def decode() -> Tensor:
        labels = np.empty((count, len(links.cardinalities)), dtype)
        ordered = model._replace(nodes=wiring.for_decoding(links))
        launch(partial(pairs.decode, ordered, np.ascontiguousarray(messages), labels), 1)
        return torch.from_numpy(labels).long()

    results = [_new_result(n, model.width, dtype) for n in (starts[-1], links.message_size, 4)]
    given = np.empty((0, 0), dtype) if start is None else as_array(start)
    for_kernel = results if model.width % LANES else [array.reshape(-1, LANES) for array in results]
    solve = partial(pairs.solve, model, stopping, given, pairs.Results(*for_kernel))
    launch(solve, stopping.max_sweeps)
    found, messages, report = (array[:, :count].T for array in results)
    beliefs = {
        key: torch.from_numpy(
            found[:, starts[span.start] : starts[span.stop]].reshape(
                count, span.stop - span.start, *links.shapes[key]
            )
        )
        for key, span in links.spans.items()
    }
    parts = report[:, 0], messages, report[:, 1], report[:, 3] == 0, report[:, 2].astype(np.int64)
    value, sent, residual, converged, sweeps = map(torch.from_numpy, parts)
    return Passed(value, beliefs, sent, residual, converged, sweeps, decode)


def _new_result(entries: int, width: int, dtype: DTypeLike) -> NDArray:
    memory = new_rows(-(-entries * width // LANES), dtype, np.empty)
    return memory.ravel()[: entries * width].reshape(entries, width)


def _model(wiring: Wiring, problem: Problem, counts: Counts, epsilon: float) -> pairs.Model:
    links = problem.links
    starts = np.empty(len(links.variables), np.intp)

    def joined(arity: int) -> NDArray:
        """A copy of those groups' tables, side by side. Notes where each region's starts."""
        tables = {k: t.numpy(force=True) for k, t in problem.tables.items() if t.ndim == 2 + arity}
        rows = problem.batch_size if any(len(table) != 1 for table in tables.values()) else 1
        widths = [math.prod(table.shape[1:]) for table in tables.values()]
        result, at = np.empty((rows, sum(widths)), next(iter(tables.values())).dtype), 0
        for (key, table), width in zip(tables.items(), widths, strict=True):
            starts[links.spans[key]] = np.arange(at, at + width, width // table.shape[1])
            result[:, at : at + width] = table.reshape(len(table), width)
            at += width
        return result

    temperatures = epsilon * as_array(counts.as_outer).astype(float)
    of_pairs = temperatures[wiring.edges["pair"]]
    tables = make_tables(joined(2), float(of_pairs[0]) if (of_pairs == of_pairs[0]).all() else 0)
    numbers = counts.by_example.numpy()
    unary, count = joined(1), problem.batch_size
    width = count if count < LANES else count + -count % LANES
    sweep = wiring.for_a_tree(links) if counts.tree else wiring.nodes
    return pairs.Model(
        *(wiring.nodes, sweep, wiring.edges, unary, tables, starts, temperatures, numbers),
        *(float(epsilon), wiring.belief_starts, width, _safe_factors(links, tables)),
    )


def _safe_factors(links: Links, tables: Tables) -> int:
    """Returns how many pairs' odds can be multiplied without overflow, or 0 to use logarithms."""
    if set(links.cardinalities) != {2} or not len(tables.factors) or tables.factors.min() < 1e-6:
        return 0
    return int(80 / max(1.0, -math.log(tables.factors.min())))
