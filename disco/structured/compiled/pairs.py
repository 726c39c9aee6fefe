"""The steps of `passing.py`, for a graph of variables and pairs, on 16 examples at a time."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from disco.jit import inline
from disco.structured.compiled.lanes import (
    LANES,
    any_lane,
    exp,
    full,
    gather,
    load,
    log,
    scatter,
    store,
    where,
)
from disco.structured.compiled.launch import kernel
from disco.structured.compiled.scores import (
    Tables,
    decide,
    gather_rows,
    normalise,
    receive,
    softmax,
)
from disco.structured.passing import Stopping

_LARGEST_GAP = 40.0
"""Of log-odds. The ratio of two such odds still fits single precision."""


class Model(NamedTuple):
    """The kernels' input. Arrays with two axes have a row for each example, or one for all.

    Attributes:
        sweep: The nodes in the order of their updates. One may come several times.
        starts: Where each region's table begins, in `unary` or in `pairs`.
        temperatures: ε c_p, by region.
        counts: For all regions whether they are present, then c_r, then c_r + Σ c_q.
        width: The columns of the results: a multiple of 16, or a small batch's own size.
        safe_factors: How many pairs' odds can be multiplied without overflow. With 0, none are.
    """

    nodes: NDArray
    sweep: NDArray
    edges: NDArray
    unary: NDArray
    pairs: Tables
    starts: NDArray
    temperatures: NDArray
    counts: NDArray
    epsilon: float
    belief_starts: NDArray
    width: int
    safe_factors: int


class Rows(NamedTuple):
    """A thread's working memory. The first three hold the current examples' share of a `Model`."""

    messages: NDArray
    unary: NDArray
    counts: NDArray
    incoming: NDArray
    total: NDArray
    own: NDArray
    spare: NDArray


class Results(NamedTuple):
    """Each is (entries, width). The report has the dual, residual, sweeps, and what still moves."""

    beliefs: NDArray
    messages: NDArray
    report: NDArray


@kernel
def solve(
    model: Model, stopping: Stopping, start: NDArray, results: Results, first: int, rows: Rows
) -> None:
    """Sweeps from the messages `start`, which may be empty, and writes the block's results."""
    odds = model.safe_factors > 0
    while True:
        _load(model, start, first, rows)
        residual, sweeps = full(start, math.inf), full(start, 0)
        moving, done, fits = residual > 0, 0, _to_odds(model, rows.messages) if odds else True
        while fits and done < stopping.max_sweeps and any_lane(moving):
            if odds:
                change, size = _sweep_odds(model, moving, rows)
                fits = not any_lane(size > _LARGEST_GAP * _temperature(model))
            else:
                change, size = _sweep(model, moving, first, rows)
            residual, sweeps = where(moving, change, residual), where(moving, sweeps + 1, sweeps)
            moving = moving & (residual > size * stopping.relative + stopping.absolute)
            done += 1
        if fits:
            break
        odds = False  # They have left their range, so it starts again in logarithms.
    if odds:
        _from_odds(model, rows.messages)
    value = _dual(model, results.beliefs, first, rows)
    for row in range(len(rows.messages)):
        _write(model, results.messages, first, row, load(rows.messages, row), rows)
    for row, lanes in enumerate((value, residual, sweeps, where(moving, full(start, 1), 0))):
        _write(model, results.report, first, row, lanes, rows)


@kernel
def decode(model: Model, messages: NDArray, labels: NDArray, first: int, rows: Rows) -> None:
    """Each variable takes its best label, given those before it among the model's nodes."""
    _load(model, messages, first, rows)
    for node in model.nodes:
        _gather(model, node, first, rows)
        total = rows.total[: node.labels]
        scatter(labels, first, node.variable, decide(total))
        for edge in model.edges[node.start : node.stop]:
            for k in range(node.labels):
                store(rows.messages, edge.sent + k, load(total, k))


@inline
def _write(model: Model, out: NDArray, first: int, entry: int, lanes: Any, rows: Rows) -> None:
    if model.width % LANES:
        store(rows.spare, 0, lanes)
        for lane in range(model.width):
            out[entry, lane] = rows.spare[0, lane]
    else:
        store(out, (entry * model.width + first) // LANES, lanes)


@inline
def _load(model: Model, messages: NDArray, first: int, rows: Rows) -> None:
    gather_rows(rows.unary, model.unary, first, 0)
    gather_rows(rows.counts, model.counts, first, 0)
    if not len(messages):
        for row in range(len(rows.messages)):
            store(rows.messages, row, full(messages, 0))
        return
    gather_rows(rows.messages, messages, first, 0)
    for node in model.nodes:
        for edge in model.edges[node.start : node.stop]:
            sent = rows.messages[edge.sent : edge.sent + node.labels]
            normalise(sent)
            for k in range(node.labels):
                store(sent, k, where(load(rows.counts, edge.pair) > 0, load(sent, k), 0))


@inline
def _gather(model: Model, node: Any, first: int, rows: Rows) -> None:
    """Puts f_r + Σ μ_{p→r} into `rows.total`, and each μ into `rows.incoming`."""
    labels, total, at = node.labels, rows.total[: node.labels], 0
    for k in range(labels):
        store(total, k, load(rows.unary, model.starts[node.region] + k))
    for edge in model.edges[node.start : node.stop]:
        incoming, present = rows.incoming[at : at + labels], load(rows.counts, edge.pair) > 0
        heard, start = rows.messages[edge.heard : edge.heard + edge.others], model.starts[edge.pair]
        place = (start, 1, labels) if edge.second else (start, edge.others, 1)
        temperature = model.temperatures[edge.pair]
        receive(incoming, heard, model.pairs, place, temperature, first, rows.spare)
        for k in range(labels):
            store(total, k, load(total, k) + where(present, load(incoming, k), 0))
        at += labels


@inline
def _sweep(model: Model, moving: Any, first: int, rows: Rows) -> tuple[Any, Any]:
    """Returns the largest change of a message, and the largest finite message."""
    regions, change, size = len(model.starts), full(rows.total, 0), full(rows.total, 0)
    for node in model.sweep:
        _gather(model, node, first, rows)
        total, at = rows.total, 0
        inverse = 1 / load(rows.counts, 2 * regions + node.region)
        for edge in model.edges[node.start : node.stop]:
            sent = rows.incoming[at : at + node.labels]
            weight = load(rows.counts, regions + edge.pair)
            for k in range(node.labels):
                store(sent, k, _as_forbidden(load(total, k) * (weight * inverse) - load(sent, k)))
            normalise(sent)
            for k in range(node.labels):
                old = load(rows.messages, edge.sent + k)
                new = where(moving & (weight > 0), load(sent, k), old)
                store(rows.messages, edge.sent + k, new)
                change = max(max(change, new - old), old - new)
                size = max(size, _as_forbidden(0 - new))
            at += node.labels
    return change, size


@inline
def _to_odds(model: Model, messages: NDArray) -> bool:
    """Converts messages about two labels to odds. Returns whether these are in the safe range."""
    largest = full(messages, 0)
    for row in range(0, len(messages), 2):
        zero, one, sharpness = load(messages, row), load(messages, row + 1), 1 / _temperature(model)
        store(messages, row, exp((one - zero) * sharpness))
        largest = max(largest, (0 - zero - one) * sharpness)
    return not any_lane(largest > _LARGEST_GAP)


@inline
def _from_odds(model: Model, messages: NDArray) -> None:
    for row in range(0, len(messages), 2):
        gap = log(load(messages, row)) * _temperature(model)
        store(messages, row, min(0 - gap, 0))
        store(messages, row + 1, min(gap, 0))


@inline
def _sweep_odds(model: Model, moving: Any, rows: Rows) -> tuple[Any, Any]:
    """As `_sweep`, for two labels. A message is then its odds, and an edge takes no exp or log."""
    messages, counts, incoming = rows.messages, rows.counts, rows.incoming
    factors = model.pairs.factors
    regions, temperature = len(model.starts), _temperature(model)
    change = highest = lowest = full(counts, 1)
    for node in model.sweep:
        at, edges = model.starts[node.region], model.edges[node.start : node.stop]
        total, product = load(rows.unary, at + 1) - load(rows.unary, at), full(counts, 1)
        room = model.safe_factors
        for n, edge in enumerate(edges):
            at, odds = model.starts[np.uintp(edge.pair)], load(messages, edge.heard)
            zero = odds * factors[np.uintp(at + 1 + edge.second)] + factors[np.uintp(at)]
            one = odds * factors[np.uintp(at + 3)] + factors[np.uintp(at + 2 - edge.second)]
            store(incoming, n, where(load(counts, edge.pair) > 0, zero / one, 1))
            product, room = product * load(incoming, n), room - 1
            if not room or n == len(edges) - 1:
                total -= log(product) * temperature
                product, room = full(counts, 1), model.safe_factors
        total = total / (load(counts, 2 * regions + node.region) * model.epsilon)
        own = exp(min(max(full(counts, -1.5 * _LARGEST_GAP), total), 1.5 * _LARGEST_GAP))
        for n, edge in enumerate(edges):
            old = load(messages, edge.sent)
            new = where(moving & (load(counts, edge.pair) > 0), own * load(incoming, n), old)
            store(messages, edge.sent, new)
            # A message's larger row is zero, so a change of sign is split between its two rows.
            high, low = max(new, old), min(new, old)
            change = max(change, min(high / low, max(high, 1 / low)))
            highest, lowest = max(highest, new), min(lowest, new)
    return log(change) * temperature, log(max(highest, 1 / lowest)) * temperature


@inline
def _temperature(model: Model) -> float:
    return model.temperatures[model.edges[0].pair]


@inline
def _dual(model: Model, results: NDArray, first: int, rows: Rows) -> Any:
    """Returns the dual's value, and writes all beliefs."""
    regions, value, excess = len(model.starts), full(results, 0), full(results, 0)
    for node in model.nodes:
        own, scores = load(rows.counts, regions + node.region), rows.own[: node.labels]
        present, sign = load(rows.counts, node.region) > 0, where(own < 0, full(results, -1), 1)
        for k in range(node.labels):
            score = load(rows.unary, model.starts[node.region] + k)
            for edge in model.edges[node.start : node.stop]:
                score -= load(rows.messages, edge.sent + k)
            store(scores, k, _as_forbidden(sign * score))
        part = where(present, sign * softmax(scores, sign * own * model.epsilon), 0)
        if any_lane(present & (max(own, 0) == 0)):
            _gather(model, node, first, rows)
            heard = rows.total[: node.labels]
            softmax(heard, load(rows.counts, 2 * regions + node.region) * model.epsilon)
            for k in range(node.labels):
                store(scores, k, where(own > 0, load(scores, k), load(heard, k)))
        for k in range(node.labels):
            belief = where(present, load(scores, k), 0)
            _write(model, results, first, model.belief_starts[node.region] + k, belief, rows)
        for edge in model.edges[node.start : node.stop]:
            if not edge.second:
                part += _pair_term(model, edge, node.labels, results, first, rows)
        # Kahan's sum, since a large graph's would lose whole units in single precision.
        part -= excess
        value, excess = value + part, (value + part) - value - part
    return value


@inline
def _pair_term(
    model: Model, edge: Any, labels: int, results: NDArray, first: int, rows: Rows
) -> Any:
    scores, present = rows.incoming[: labels * edge.others], load(rows.counts, edge.pair) > 0
    start, column = model.starts[edge.pair], model.belief_starts[edge.pair]
    for k in range(labels):
        for j in range(edge.others):
            sent = load(rows.messages, edge.sent + k) + load(rows.messages, edge.heard + j)
            entry = k * edge.others + j
            store(scores, entry, gather(model.pairs.scores, first, start + entry) + sent)
    value = softmax(scores, full(scores, model.temperatures[edge.pair]))
    for entry in range(len(scores)):
        _write(model, results, first, column + entry, where(present, load(scores, entry), 0), rows)
    return where(present, value, 0)


@inline
def _as_forbidden(lanes: Any) -> Any:
    """Turns NaN and +inf into −inf. They arise only from subtracting a forbidden label's −inf."""
    return where(lanes < math.inf, lanes, -math.inf)
