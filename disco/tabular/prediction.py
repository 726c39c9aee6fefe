"""Turns a sampler's draws into predictions, a few rows at a time so that memory stays flat."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Literal

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from disco.errors import InputError
from disco.scoring.calibration import quantiles
from disco.scoring.decisions import meu
from disco.scoring.losses import Loss, euclidean
from disco.tabular.model.kinds import TargetKind
from disco.tabular.model.sampler import TableSampler
from disco.training.batches import Batch, take_batch
from disco.training.noise import Noise, check_sample_count

Point = Literal["mean", "median", "meu"]

SAMPLES = 256
"""How many quasi-random samples stand for a distribution, by default."""
LEVELS = (0.05, 0.5, 0.95)
"""The default quantiles, and those from which conformal intervals are made."""

_LARGE_NETWORK, _DRAWS_AT_ONCE = 10**6, 2**20
_RAREST, _SAMPLES_FOR_A_TAIL = 0.0001, 1024


@contextmanager
def threads_for(weights: int) -> Iterator[None]:
    """Limits a small network to one thread: on a busy machine, several slow it many times over."""
    threads = torch.get_num_threads()
    torch.set_num_threads(threads if weights > _LARGE_NETWORK else 1)
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def _chunks(network: TableSampler, data: Batch, count: int) -> Iterator[tuple[Tensor, Batch]]:
    check_sample_count(count)
    at_once = _DRAWS_AT_ONCE // (max(count, 128) * network.noise_size)
    for rows in torch.arange(len(data["numbers"])).split(max(1, at_once)):
        yield rows, take_batch(data, rows, rows.device)


def _size(network: TableSampler) -> int:
    return max(weights.numel() for weights in network.parameters())


def sample_chunks(
    network: TableSampler, data: Batch, count: int, seed: int
) -> Iterator[tuple[Tensor, Tensor]]:
    """Yields some rows' indices, and independent samples (B, count, D) with labels as codes."""
    for rows, batch in _chunks(network, data, count):
        with threads_for(_size(network)):
            samples = network.sample(batch, count, noise=Noise(rows, seed))
        yield rows, samples


def quasi_random_chunks(
    network: TableSampler, data: Batch, count: int, point: Point | None = None
) -> Iterator[tuple[Batch, Tensor]]:
    """Yields a few rows at a time, with at least `count` draws of the noise for predicting.

    All rows get the same Sobol points, so that a prediction depends on its row alone.
    """
    check_sample_count(count)
    if point == "mean" and any(kind.skewed for kind in network.target_kinds):
        count = max(count, _SAMPLES_FOR_A_TAIL)  # Much of a long tail's mean is in a few samples.
    sobol = torch.quasirandom.SobolEngine(network.noise_size, scramble=True, seed=0)
    draws = 2 * sobol.draw(count, dtype=torch.float64) - 1
    for rows, batch in _chunks(network, data, count):
        with threads_for(_size(network)):
            yield batch, draws.expand(len(rows), -1, -1)


def point_and_quantiles(
    network: TableSampler,
    batch: Batch,
    noise: Tensor,
    count: int,
    point: Point,
    levels: Sequence[float] = (),
    loss: Loss | None = None,
) -> NDArray:
    """Returns each row's point prediction and then its quantiles, (B, 1 + L, D)."""
    decide, samples = decision(point, loss), network(batch, noise[:, :count])
    found = (network.means(batch, noise, samples) if point == "mean" else decide(samples))[:, None]
    if levels:
        found = torch.cat([found, quantiles(samples, levels)], dim=1)
    first = 1 if point == "mean" else 0  # All but a mean must be values that the kind allows.
    for at, kind in enumerate(network.target_kinds):
        found[:, first:, at] = kind.snap(found[:, first:, at])
    return found.numpy()


def decision(point: Point, loss: Loss | None = None) -> Callable[[Tensor], Tensor]:
    """Returns the function that reduces samples (N, K, D) to one prediction a row."""
    rules: dict[str, Callable[[Tensor], Tensor]] = {
        "mean": lambda samples: samples.mean(1),
        "median": lambda samples: quantiles(samples, [0.5])[:, 0],
        "meu": lambda samples: meu(samples, loss or euclidean),
    }
    if point not in rules:
        raise InputError(f"point must be one of {', '.join(rules)}, not {point!r}")
    return rules[point]


def samples_for(levels: Sequence[float]) -> int:
    """Returns how many samples it takes for a few to lie beyond each quantile level."""
    if odd := [level for level in levels if not _RAREST <= level <= 1 - _RAREST]:
        raise InputError(
            f"a quantile's level must be from {_RAREST} to {1 - _RAREST}, not {odd[0]}"
        )
    return max([SAMPLES, *(round(5 / min(level, 1 - level)) for level in levels)])


def embed_labels(values: Tensor, classes: Sequence[int]) -> Tensor:
    """Expands each label so that its classes, and the −1 of an unknown one, lie one apart."""
    if not any(classes):
        return values
    parts = [
        functional.one_hot(column.long() + 1, count + 1).to(values) / math.sqrt(2)
        if count
        else column[..., None]
        for column, count in zip(values.unbind(-1), classes, strict=True)
    ]
    return torch.cat(parts, dim=-1)


def concatenate(chunks: Iterable[NDArray]) -> NDArray:
    """Joins arrays in one growing buffer, since many small ones would fragment the heap."""
    content = bytearray()
    for chunk in chunks:
        content += chunk.tobytes()
    return np.frombuffer(content, chunk.dtype).reshape(-1, *chunk.shape[1:])


def conformal_scores(found: NDArray, truth: NDArray, kinds: Sequence[TargetKind]) -> NDArray:
    """Scores calibration rows (N, D), given their quantiles (N, 3, D) at `LEVELS`.

    A score says how far the truth lies from the median, in units of the model's own interval on
    that side. A value that its kind rules out scores infinity, so that intervals can keep to it.
    """
    median, below, above = _sides(found, kinds)
    allowed = np.column_stack([kind.allows(y) for kind, y in zip(kinds, truth.T, strict=True)])
    return np.where(allowed, np.maximum((median - truth) / below, (truth - median) / above), np.inf)


def conformal_interval(
    found: NDArray, scores: NDArray, kinds: Sequence[TargetKind], level: float, *, joint: bool
) -> NDArray:
    """Returns the ends (N, 2, D) of split conformal intervals, given quantiles at `LEVELS`.

    If a new row is exchangeable with the n calibration rows, then its score is at most the
    ⌈(n + 1) · level⌉-th smallest of their `scores`, with a probability of at least `level`. With
    `joint`, the level is for all targets lying inside at once.
    """
    rank = math.ceil(round((len(scores) + 1) * level, 9))
    if rank > len(scores):
        raise InputError(
            f"a conformal interval at the level {level} needs "
            f"{math.ceil(round(level / (1 - level), 9)):,} calibration rows, "
            f"and the model has {len(scores):,}"
        )
    if joint:
        scores = np.broadcast_to(scores.max(1, keepdims=True), scores.shape)
    # Rounding must not put a value that ties with the limit outside.
    limits = np.sort(scores, axis=0)[rank - 1] * (1 + 1e-9)
    median, below, above = _sides(found, kinds)
    low, high = median - limits * below, median + limits * above
    if np.isinf(limits).any():
        warnings.warn(
            "An interval is infinite, since too many calibration rows have values that the "
            "target's kind rules out. Fit again with a wider kind, such as real, in target_kinds "
            "or --kind.",
            stacklevel=4,
        )
    for at in np.flatnonzero(np.isfinite(limits)).tolist():
        kind = kinds[at]
        low[:, at], high[:, at] = low[:, at].clip(min=kind.low), high[:, at].clip(max=kind.high)
        if step := kind.step:
            low[:, at] = np.ceil(low[:, at] / step) * step
            high[:, at] = np.floor(high[:, at] / step) * step
    return np.stack([low, high], axis=1) + 0.0  # Never −0.


def _sides(found: NDArray, kinds: Sequence[TargetKind]) -> tuple[NDArray, NDArray, NDArray]:
    """Returns the median, and the interval's reach to either side, which is never quite zero."""
    low, median, high = found.swapaxes(0, 1)
    least = 0.01 * (high - low) + 0.001 * np.array([kind.knee for kind in kinds])
    return median, median - low + least, high - median + least
