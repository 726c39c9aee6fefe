"""Learnable potentials, and the losses that train them."""

from collections.abc import Mapping

import torch
from torch import Tensor
from torch.nn import functional

from disco.errors import InputError
from disco.structured.counting import Counting
from disco.structured.graph import RegionGraph
from disco.structured.inference import MAX_SWEEPS, Inference, check_not_negative, solve
from disco.structured.meta_device import Initialised, zeros
from disco.structured.operators import never_recorded
from disco.structured.passing import Schedule
from disco.structured.problem import Problem


class Table(Initialised):
    """A learnable score for each combination of labels, zero at first.

    Calling it returns potentials of shape (1, R, *shape).

    Args:
        shape: The cardinalities of a region's variables.
        num_regions: R. With 1, all regions of the group share the table.
    """

    weight: Tensor

    def __init__(self, shape: tuple[int, ...], *, num_regions: int = 1) -> None:
        super().__init__()
        self._new_parameter("weight", zeros(1, num_regions, *shape))

    def forward(self) -> Tensor:
        return self.weight.clone()


class PairMlp(Initialised):
    """Scores each pair of labels by an MLP with one hidden layer. The scores start at zero.

    Its other arguments and its result are those of `Table`. With `centred`, each row and column
    of the scores sums to zero. That learns faster beside a network that scores single labels.
    """

    first: Tensor
    second: Tensor
    output: Tensor

    def __init__(
        self,
        shape: tuple[int, ...],
        hidden_size: int,
        *,
        num_regions: int = 1,
        centred: bool = False,
    ) -> None:
        super().__init__()
        if len(shape) != 2:
            raise InputError(f"a PairMlp is for regions of two variables, not of shape {shape}")
        # Dividing the output by √hidden_size makes its rate of change depend less on the width.
        self.scale = hidden_size**-0.25
        for name, size in zip(("first", "second"), shape, strict=True):
            self._new_parameter(name, torch.randn(size, hidden_size, device="cpu") / self.scale)
        self.centred = centred
        self._new_parameter("output", zeros(num_regions, hidden_size))

    def forward(self) -> Tensor:
        hidden = self.scale * (self.first[:, None] + self.second).relu()
        for axis in (0, 1) if self.centred else ():
            hidden = hidden - hidden.mean(axis, keepdim=True)
        return torch.einsum("klh,rh->rkl", hidden, self.scale * self.output)[None]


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
