"""What the kernels for chains and for pairs share. Scores are rows, one for each label."""

import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from disco.jit import inline
from disco.structured.compiled.lanes import any_lane, exp, full, gather, load, log, store, where

_LOWEST, _TINY = -3e38, 2e-38
_LEAST_SAFE_SUM = 1e-25
"""Above it, the terms that underflowed do not matter."""


class Tables(NamedTuple):
    """All pairs' potentials, one table after the other.

    Attributes:
        scores: (B or 1, entries).
        factors: exp((scores − top) / T), with which a message is a matrix product. It is empty
            unless the examples share their tables, and the pairs a temperature T above zero.
    """

    scores: NDArray
    factors: NDArray
    top: float


def make_tables(scores: NDArray, shared_temperature: float) -> Tables:
    if len(scores) != 1 or not shared_temperature:
        return Tables(scores, np.empty(0, scores.dtype), 0.0)
    top = float(scores.max(initial=_LOWEST))
    with np.errstate(all="ignore"):
        return Tables(scores, np.exp((scores[0] - top) / shared_temperature), top)


@inline
def receive(
    out: NDArray,
    heard: NDArray,
    tables: Tables,
    place: tuple[int, int, int],
    temperature: float,
    first: int,
    spare: NDArray,
) -> None:
    """out[k] is the soft maximum over j of table[k, j] + heard[j], where `heard` is at most 0.

    `place` has the table's first entry, and its strides for k and for j.
    """
    start, across, along = place
    sharpness, factors = 1 / max(temperature, _TINY), tables.factors
    if len(factors):
        for j in range(len(heard)):
            store(spare, j, exp(load(heard, j) * sharpness))
        if _multiply(out, factors, place, spare[: len(heard)]):
            for k in range(len(out)):
                store(out, k, log(load(out, k)) * temperature + tables.top)
            return
    for k in range(len(out)):
        at, total = start + k * across, load(out, k) if len(factors) else full(out, 0)
        top = full(out, -math.inf)
        for j in range(len(heard)):
            top = max(top, gather(tables.scores, first, at + j * along) + load(heard, j))
        if temperature:
            terms, top = full(out, 0), max(top, _LOWEST)
            for j in range(len(heard)):
                score = gather(tables.scores, first, at + j * along) + load(heard, j)
                terms += exp((score - top) * sharpness)
            # A lane's result must not depend on whether another one underflowed.
            safe, top = log(total) * temperature + tables.top, log(terms) * temperature + top
            top = where(total < _LEAST_SAFE_SUM, top, safe)
        store(out, k, top)


@inline
def _multiply(out: NDArray, matrix: NDArray, place: tuple[int, int, int], vector: NDArray) -> bool:
    """Returns whether all sums are safe. Three rows at a time keep the multipliers busy."""
    (start, across, along), last, least = place, len(out) - 1, full(out, math.inf)
    for top in range(0, len(out), 3):
        middle, bottom = min(top + 1, last), min(top + 2, last)
        a = b = c = full(out, 0)
        for j in range(len(vector)):
            lanes, at = load(vector, j), start + j * along
            a += lanes * matrix[np.uintp(at + top * across)]
            b += lanes * matrix[np.uintp(at + middle * across)]
            c += lanes * matrix[np.uintp(at + bottom * across)]
        store(out, top, a)
        store(out, middle, b)
        store(out, bottom, c)
        least = min(min(least, a), min(b, c))
    return not any_lane(least < _LEAST_SAFE_SUM)


@inline
def _top(scores: NDArray) -> Any:
    """The maximum, but finite, so that it can be subtracted from −inf."""
    top = full(scores, _LOWEST)
    for k in range(len(scores)):
        top = max(top, load(scores, k))
    return top


@inline
def normalise(scores: NDArray) -> Any:
    """Subtracts the maximum, and returns it."""
    top = _top(scores)
    for k in range(len(scores)):
        store(scores, k, load(scores, k) - top)
    return top


@inline
def softmax(scores: NDArray, temperature: Any) -> Any:
    """Turns scores into probabilities, and returns their soft maximum. At zero, ties share."""
    top, total, temperature = _top(scores), full(scores, 0), max(temperature, _TINY)
    sharpness = 1 / temperature
    for k in range(len(scores)):
        weight = exp((load(scores, k) - top) * sharpness)
        store(scores, k, weight)
        total += weight
    inverse = 1 / max(total, _TINY)
    for k in range(len(scores)):
        store(scores, k, load(scores, k) * inverse)
    return top + temperature * log(total)


@inline
def decide(scores: NDArray) -> Any:
    """Returns the first label with the highest score, and leaves that 0 and the others −inf."""
    label, top = full(scores, 0), load(scores, 0)
    for k in range(1, len(scores)):
        label, top = where(load(scores, k) > top, k, label), max(top, load(scores, k))
    for k in range(len(scores)):
        store(scores, k, where(label == k, full(scores, 0), -math.inf))
    return label


@inline
def gather_rows(rows: NDArray, batch: NDArray, first: int, column: int) -> None:
    for k in range(len(rows)):
        store(rows, k, gather(batch, first, column + k))
