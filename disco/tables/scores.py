"""How well samples of a table's targets fit the truth, and the baseline that they must beat."""

import math
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor
from torch.nn import functional

from disco.scoring.calibration import coverage, quantiles
from disco.scoring.coefficients import energy_score
from disco.scoring.uncertainty import BLOCK, TIME, WEIGHT
from disco.training.batches import Batch
from disco.training.noise import Noise

_ROWS_AT_ONCE = 256


def score_rows(samples: Tensor, truth: Tensor, classes: Sequence[int] = ()) -> dict[str, Tensor]:
    """Computes each row's metrics in the targets' units, and the `quantiles` behind them.

    `classes` has their number for each target that is a label, and 0 for the others. A wrong label
    then adds one to the squared distance, and a label's quantiles are all its commonest sample.
    """
    found, labels = quantiles(samples, [0.05, 0.5, 0.95]), list(map(bool, classes))
    numeric = [at for at in range(truth.shape[1]) if not (labels and labels[at])]
    scores = {"prob_loss": energy_score(*(embedded(each, classes) for each in (samples, truth)))}
    if numeric:
        scores["mae"] = (found[:, 1] - truth)[:, numeric].abs().mean(-1)
        scores["coverage90"] = 100 * coverage(samples[..., numeric], truth[:, numeric], 0.9)
    if any(labels):
        found[..., labels] = samples[..., labels].mode(1, keepdim=True).values
        scores["accuracy"] = 100 * (found[:, 1] == truth)[:, labels].to(truth).mean(-1)
        scores["is_label"] = torch.tensor(labels, device=truth.device).expand_as(truth)
    return scores | {"quantiles": found, "truth": truth}


def embedded(values: Tensor, classes: Sequence[int]) -> Tensor:
    """Puts each label's classes, and the −1 of an unknown one, at a distance of one apart."""
    if not any(classes):
        return values
    parts = [
        functional.one_hot(column.long() + 1, count + 1).to(values) / math.sqrt(2)
        if count
        else column[..., None]
        for column, count in zip(values.unbind(-1), classes, strict=True)
    ]
    return torch.cat(parts, dim=-1)


def with_roles(scores: Batch, rows: Batch) -> dict[str, Tensor]:
    """Adds the columns by which `summarise` weighs the rows, and knows their groups and times."""
    metrics = [name for name, values in scores.items() if values.ndim == 1]
    weights = {WEIGHT + name: rows["weight"] for name in metrics} if "weight" in rows else {}
    roles = {BLOCK: "group", TIME: "time"}
    return {**scores, **weights, **{key: rows[role] for key, role in roles.items() if role in rows}}


def resampled(known: Tensor, weights: Tensor | None, rows: int, count: int) -> Iterator[Tensor]:
    """For a few of the rows at a time, `count` of the `known` values at random, (B, count, D)."""
    ends = (torch.ones(len(known)) if weights is None else weights).double().cumsum(0)
    for some in torch.arange(rows).split(_ROWS_AT_ONCE):
        shares = (Noise(some, "baseline").uniform(count).double() + 1) / 2
        yield known[torch.searchsorted(ends, shares * ends[-1], right=True)]


def paired(chunks: Iterable[Tensor], values: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    """Each chunk of samples, with its own rows of `values`."""
    done = 0
    for samples in chunks:
        yield samples, values[done : (done := done + len(samples))]


def gathered(parts: Iterable[Batch]) -> dict[str, Tensor]:
    listed = list(parts)
    return {name: torch.cat([part[name] for part in listed]) for name in listed[0]}


def score_chunks(
    chunks: Iterable[Tensor], rows: Batch, classes: Sequence[int] = ()
) -> dict[str, Tensor]:
    """`score_rows` for samples that come a few rows at a time. `rows` has their `target`."""
    scores = gathered(score_rows(*each, classes) for each in paired(chunks, rows["target"]))
    return with_roles(scores, rows)


def ignoring_inputs(known: Batch, rows: Batch, count: int) -> Iterator[Tensor]:
    """Samples that are the targets of `known` rows, at random."""
    return resampled(known["target"], known.get("weight"), len(rows["target"]), count)
