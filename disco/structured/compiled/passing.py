"""Hands a problem of variables and pairs to its kernel."""

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from disco.structured.compiled import pairs
from disco.structured.compiled.lanes import LANES
from disco.structured.compiled.launch import as_array, in_threads, new_rows, split_rows
from disco.structured.compiled.scores import Tables, make_tables
from disco.structured.compiled.wiring import Wiring
from disco.structured.counting import Counts
from disco.structured.links import Links
from disco.structured.passing import Passed, Stopping
from disco.structured.problem import Problem


def pass_messages(
    wiring: Wiring,
    problem: Problem,
    counts: Counts,
    epsilon: float,
    start: Tensor | None,
    stopping: Stopping,
) -> Passed:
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
    for_kernel = (each if model.width % LANES else each.reshape(-1, LANES) for each in results)
    solve = partial(pairs.solve, model, stopping, given, pairs.Results(*for_kernel))
    launch(solve, stopping.max_sweeps)
    found, messages, report = (each[:, :count].T for each in results)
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
        rows = problem.batch_size if any(len(each) != 1 for each in tables.values()) else 1
        widths = [math.prod(each.shape[1:]) for each in tables.values()]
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
    if set(links.cardinalities) != {2} or not len(tables.factors) or tables.factors.min() < 1e-6:
        return 0
    return int(80 / max(1.0, -math.log(tables.factors.min())))
