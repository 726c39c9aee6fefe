"""The exact distribution over labellings that a graph's potentials define."""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any, TypeVar

import torch
from torch import Tensor

from disco.errors import InputError
from disco.structured.elimination import marginals_of, solve_each
from disco.structured.graph import RegionGraph
from disco.structured.problem import Problem, check_possible

T = TypeVar("T")


def once_a_mode(method: Callable[[Any], T]) -> Callable[[Any], T]:
    """Caches a method's result, but never hands one without gradients to code that wants them."""

    @wraps(method)
    def cached(self: Any) -> T:
        known = vars(self).setdefault("_known", {})
        key = method.__name__, torch.is_grad_enabled(), torch.is_inference_mode_enabled()
        if key not in known:
            known[key] = method(self)
        return known[key]

    return cached


class Distribution:
    """p(y) ∝ exp F(y) for each of B examples, where F(y) is the sum of the potentials.

    Everything is exact, by variable elimination, and is computed only when asked for. The cost is
    exponential in the graph's treewidth: n Kᵒ⁺¹ for a chain of order o with K labels. A graph that
    needs over 2²⁷ table entries an example is refused; `infer` approximates those.

    Args:
        graph: The n variables, and their regions.
        potentials: For each group, the scores f_r as (B or 1, R or 1, *cardinalities). Higher is
            likelier, and −inf forbids.
        mask: Booleans (B, n), false for padding. Regions that touch padding are left out, and
            labels there are −1.

    Examples:
        >>> unary = torch.tensor([[[0.0, 3.0], [0.5, 0.0], [0.0, 0.0]]])
        >>> agree = 2 * torch.eye(2)[None, None]
        >>> p = Distribution(RegionGraph.chain(3, 2), {"unary": unary, "distance1": agree})
        >>> p.mode, p.log_prob(p.mode).exp().round(decimals=2)
        (tensor([[1, 1, 1]]), tensor([0.6700]))
    """

    def __init__(
        self, graph: RegionGraph, potentials: Mapping[str, Tensor], *, mask: Tensor | None = None
    ) -> None:
        self._problem = problem = Problem.check(graph, potentials, mask)
        self._dtype, self._device = problem.dtype, problem.links.device
        self._shape: tuple[int, ...] = problem.batch_size, len(graph.cardinalities)

    @property
    def log_partition(self) -> Tensor:
        """(B,), ln Σ_y exp F(y)."""
        return self._log_partition.to(self._dtype)

    @property
    @once_a_mode
    def marginals(self) -> dict[str, Tensor]:
        """For each group (B, R, …), its regions' probabilities. Masked regions have zeros."""
        return self._marginals()

    @property
    @once_a_mode
    def mode(self) -> Tensor:
        """(B, n), the likeliest labelling."""
        return self._mode()

    def log_prob(self, labels: Tensor) -> Tensor:
        """(B,), the log-probability of labels (B, n). A label of −1 is unknown, and summed over."""
        value = self._log_prob(labels)
        excess = value.detach().clamp(min=0)  # Rounding may leave it above 0.
        return (value - excess).to(self._dtype)

    def entropy(self) -> Tensor:
        """(B,), in nats."""
        value = self._entropy()
        return (value - value.detach().clamp(max=0)).to(self._dtype)

    def sample(self, k: int, *, generator: torch.Generator | None = None) -> Tensor:
        """(B, k, n), independent labellings."""
        shape = self._shape[0], _positive(k), self._shape[1]
        if generator is None:  # `torch.compile` cannot pass one on, even as None.
            uniform = torch.rand(shape, dtype=torch.float64, device=self._device)
        else:
            device = generator.device
            uniform = torch.rand(shape, generator=generator, dtype=torch.float64, device=device)
        return self._sample(uniform.to(self._device))

    def top_k(self, k: int) -> tuple[Tensor, Tensor]:
        """The k likeliest labellings (B, k, n), the best first, and their scores F(y) as (B, k).

        Their log-probabilities are the scores minus `log_partition`. Where fewer than k are
        allowed, the rest are −1 with the score −inf.
        """
        labels, scores = self._top_k(_positive(k))
        return labels, scores.to(self._dtype)

    @property
    @once_a_mode
    def _log_partition(self) -> Tensor:
        return check_possible(self._log_sum())

    def _log_sum(self) -> Tensor:
        return _log_sum(self._problem)

    def _log_prob(self, labels: Tensor) -> Tensor:
        """In float64, since it is a small difference of large sums."""
        problem, labels = self._problem.with_labels(labels, partial=True)
        if (labels >= 0).all():
            tables = {key: table.double() for key, table in problem.tables.items()}
            return problem.score(labels, tables) - self._log_partition
        return _log_sum(problem.with_margin(labels, -torch.inf)) - self._log_partition

    def _marginals(self) -> dict[str, Tensor]:
        value, found = marginals_of(self._problem, 1)
        check_possible(value)
        named = {key: each.to(self._dtype) for key, each in found.items() if isinstance(key, str)}
        return named | self._problem.empty

    @torch.no_grad()
    def _mode(self) -> Tensor:
        return self.top_k(1)[0][:, 0]

    def _entropy(self) -> Tensor:
        value, marginals = marginals_of(self._problem, 1)
        value = check_possible(value)
        for key, table in self._problem.tables.items():
            value = value - (marginals[key] * table.where(table > -torch.inf, 0)).flatten(1).sum(1)
        return value

    @torch.no_grad()
    def _sample(self, uniform: Tensor) -> Tensor:
        value, labels = solve_each(
            self._problem, 1, lambda found, rows: (found.value, found.sample(uniform[rows]))
        )
        check_possible(value)
        return labels

    def _top_k(self, k: int) -> tuple[Tensor, Tensor]:
        labels, scores = solve_each(self._problem, 0, lambda found, _: found.best(k))
        check_possible(scores[:, 0])
        return labels, scores


def _log_sum(problem: Problem) -> Tensor:
    return solve_each(problem, 1, lambda found, _: [found.value])[0]


def _positive(k: int) -> int:
    if isinstance(k, float) or k < 1:
        raise InputError(f"k must be a positive integer, not {k}")
    return int(k)
