"""Losses for potentials, from whatever modules they come."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from disco.errors import InputError
from disco.structured.counting import Counting
from disco.structured.graph import RegionGraph
from disco.structured.inference import MAX_SWEEPS, Inference, check_not_negative, solve
from disco.structured.opaque import never_recorded
from disco.structured.passing import Schedule
from disco.structured.problem import Problem


def score(
    graph: RegionGraph,
    potentials: Mapping[str, Tensor],
    labels: Tensor,
    *,
    mask: Tensor | None = None,
) -> Tensor:
    """Adds up the potentials of given labels (B, n): F(y) = Σ_r f_r(y_r), as (B,)."""
    problem, labels = Problem.check(graph, potentials, mask).with_labels(labels)
    return problem.score(labels)


@never_recorded
def structured_loss(
    graph: RegionGraph,
    potentials: Mapping[str, Tensor],
    labels: Tensor,
    *,
    epsilon: float = 1.0,
    margin: float = 0.0,
    counting: Counting = "auto",
    max_sweeps: int = MAX_SWEEPS,
    tolerance: float | None = None,
    messages: Tensor | None = None,
    mask: Tensor | None = None,
    schedule: Schedule = "sequential",
    validate: bool = True,
) -> tuple[Tensor, Inference]:
    """Returns each example's training loss, and the `Inference` that it was computed from.

    The loss is ε ln Σ_ŷ exp((F(ŷ) + margin Δ(ŷ, y)) / ε) − F(y).

    Δ counts the wrong labels, and `epsilon=0, margin=1` gives the hinge loss. The other arguments
    are those of `infer`.

    By default it is the exact log loss on a tree or a forest, and an upper bound on that on a graph
    with loops. There, `counting="bethe"` gives no bound, and can make it negative.

    Inference that runs to convergence is Algorithm 1 of Chen, Schwing, Yuille and Urtasun (2015).
    For their blended Algorithm 2, keep each example's messages and pass `max_sweeps=1`.
    """
    check_not_negative(margin=margin)
    problem, labels = Problem.check(graph, potentials, mask, validate).with_labels(labels)
    harder = problem.with_margin(labels, margin) if margin else problem
    found = solve(harder, epsilon, counting, max_sweeps, tolerance, messages, schedule)
    return found.log_partition - problem.score(labels), found


def hamming_prob_loss(marginals: Tensor, labels: Tensor, *, mask: Tensor | None = None) -> Tensor:
    """Scores marginals (…, n, K) against labels (…, n): ProbLoss under the Hamming loss.

    It is Σ_i [1 − b_i(y_i) − ½ (1 − Σ_l b_i(l)²)]: half the Brier score, and blind to dependence
    between the labels.
    """
    if marginals.shape[:-1] != labels.shape or (mask is not None and mask.shape != labels.shape):
        raise InputError(f"the labels and any mask must have shape {tuple(marginals.shape[:-1])}")
    mask = torch.ones_like(labels, dtype=torch.bool) if mask is None else mask.bool()
    labels, size = torch.where(mask, labels, 0), marginals.shape[-1]
    if labels.is_floating_point() or ((labels < 0) | (labels >= size)).any():
        raise InputError(f"labels must be integers in the range 0 to {size - 1}")
    squares = (marginals - functional.one_hot(labels.long(), size)).square().sum(-1)
    return torch.where(mask, squares, 0).sum(-1) / 2
