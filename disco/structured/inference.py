"""Beliefs, the log-partition and labels, by message passing."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property

import torch
from torch import Tensor

from disco.errors import InputError, NotFiniteError
from disco.structured.counting import Counting, count
from disco.structured.graph import RegionGraph
from disco.structured.links import Key
from disco.structured.passing import Passing
from disco.structured.problem import Problem

MAX_SWEEPS = 1000


@dataclass(frozen=True, eq=False)
class Inference:
    """The result of inference for B examples. Only `log_partition` has a gradient.

    Attributes:
        beliefs: For each group (B, R, …), the approximate marginals. Masked regions have zeros.
        log_partition: (B,), the estimate of ε ln Σ_y exp(F(y) / ε), or at ε = 0 of max F. With
            convex counting numbers it is an upper bound, after any number of sweeps.
        messages: (B, M), from which a later call can go on. Zeros are a cold start.
        residual: (B,), the largest change of a message in the example's last sweep.
        converged: (B,), whether that is within the tolerance.
        sweeps: (B,), how many each example took.
    """

    beliefs: dict[str, Tensor]
    log_partition: Tensor
    messages: Tensor
    residual: Tensor
    converged: Tensor
    sweeps: Tensor
    _decode: Callable[[], Tensor] = field(repr=False)

    @cached_property
    def labels(self) -> Tensor:
        """Labels (B, n): at ε = 0 the MAP labels, and else each variable's likeliest.

        Padding has the label −1.
        """
        with torch.inference_mode(self.residual.is_inference()):
            return self._decode()

    def __getstate__(self) -> dict[str, object]:
        return {"labels": self.labels} | vars(self) | {"_decode": None}


def infer(
    graph: RegionGraph,
    potentials: Mapping[str, Tensor],
    *,
    epsilon: float = 1.0,
    counting: Counting = "convex",
    max_sweeps: int = MAX_SWEEPS,
    tolerance: float | None = None,
    messages: Tensor | None = None,
    mask: Tensor | None = None,
) -> Inference:
    """Runs message passing on p(y) ∝ exp(F(y) / ε), until each example has converged.

    F(y) is the sum of the potentials over all regions. On a graph with loops the result is
    approximate.

    A sweep's time is linear in the size of all tables. Memory does not grow with the sweeps.

    Args:
        graph: The variables and regions.
        potentials: For each group, the scores f_r as (B or 1, R or 1, *cardinalities). Higher is
            likelier, and −inf forbids.
        epsilon: The temperature ε. At 0 every soft maximum is a maximum.
        counting: The weights c_r of the regions' entropies. `"convex"` is 1 for all: the dual never
            rises and is a bound, but beliefs are inexact even on a chain. `"bethe"` is exact on
            trees, and may not converge on loops. Or for each group a number, or one a region.
        max_sweeps: A sweep updates every message once.
        tolerance: Of the residual. The default follows ε, the dtype and the messages' size.
        messages: Those of an earlier result, as a warm start.
        mask: Booleans (B, n), false for padding. Regions that touch padding are left out.

    Example:
        >>> graph = RegionGraph.chain(3, 2)
        >>> unary = torch.tensor([[[0.0, 3.0], [0.5, 0.0], [0.0, 0.0]]])
        >>> agree = 2 * torch.eye(2)[None, None]
        >>> infer(graph, {"unary": unary, "distance1": agree}, epsilon=0).labels
        tensor([[1, 1, 1]])
    """
    problem = Problem.check(graph, potentials, mask)
    return solve(problem, epsilon, counting, max_sweeps, tolerance, messages)


def solve(
    problem: Problem,
    epsilon: float,
    counting: Counting,
    max_sweeps: int,
    tolerance: float | None,
    messages: Tensor | None,
) -> Inference:
    check_not_negative(epsilon=epsilon, max_sweeps=max_sweeps, tolerance=tolerance or 0)
    _check_magnitudes(problem)
    with torch.autocast(problem.links.device.type, enabled=False):
        passing = Passing(problem, count(problem, counting), epsilon)
        if messages is not None or passing.forbids:
            start = _checked(messages, passing.messages)
            passing.start_from(start + _ruled_out(problem) if passing.forbids else start)
        residual, converged, sweeps = _sweep(passing, int(max_sweeps), epsilon, tolerance)
        value, beliefs = passing.dual()
    return read_off(
        problem,
        value,
        beliefs,
        passing.messages.T.nan_to_num(neginf=0),
        residual,
        converged,
        sweeps,
        None if epsilon else passing.decode,
    )


def read_off(
    problem: Problem,
    value: Tensor,
    beliefs: Mapping[Key, Tensor],
    messages: Tensor,
    residual: Tensor,
    converged: Tensor,
    sweeps: Tensor,
    decode: Callable[[], Tensor] | None = None,
) -> Inference:
    for example in (~value.isfinite()).nonzero()[:1, 0].tolist():
        raise InputError(f"the potentials forbid every labelling of example {example}")
    return Inference(
        {key: each for key, each in beliefs.items() if isinstance(key, str)} | problem.empty,
        problem.with_gradient(value, beliefs),
        messages,
        residual,
        converged,
        sweeps,
        lambda: torch.where(problem.mask, decode() if decode else problem.likeliest(beliefs), -1),
    )


def check_not_negative(**arguments: float) -> None:
    for name, value in arguments.items():
        if not 0 <= value < math.inf:
            raise InputError(f"{name} must be finite and not negative, not {value}")


def _check_magnitudes(problem: Problem) -> None:
    """Messages cancel against the potentials, so a huge one would drown the others in rounding."""
    limit = 0.1 / torch.finfo(problem.dtype).eps
    for key, table in problem.tables.items():
        if table.numel() and (size := table.detach().nan_to_num(neginf=0).abs_().amax()) > limit:
            raise NotFiniteError(
                f"the potentials of {key!r} reach ±{size:.2g}, and {problem.dtype} allows "
                f"±{limit:.2g}: forbid a label with -inf, or use float64"
            )


def _sweep(
    passing: Passing, max_sweeps: int, epsilon: float, tolerance: float | None
) -> tuple[Tensor, Tensor, Tensor]:
    """An example stops when it has converged, and so does not depend on the rest of its batch."""
    sweeper = passing.sweeps()
    messages = sweeper.state
    residual = messages.new_full(messages.shape[1:], math.inf if len(messages) else 0)
    sweeps = torch.zeros_like(residual, dtype=torch.long)
    moving, precision, damps = residual > 0, torch.finfo(messages.dtype).eps, passing.damped.any()
    for _ in range(max_sweeps):
        if not moving.any():
            break
        before = sweeper.sweep()
        if damps:
            torch.where(passing.damped, (messages + before) / 2, messages, out=messages)
        if not moving.all():
            torch.where(moving, messages, before, out=messages)
        residual, sweeps = torch.where(moving, sweeper.change(before), residual), sweeps + moving
        if tolerance is None:
            moving = residual > epsilon * math.sqrt(precision) + 100 * precision * sweeper.size()
        else:
            moving = residual > tolerance
    sweeper.finish()
    return residual, ~moving, sweeps


def _ruled_out(problem: Problem) -> Tensor:
    """Messages that are −inf for the labels which forbidden ones rule out in turn, and else 0."""
    allowed = {key: (table > -torch.inf).to(table).log() for key, table in problem.tables.items()}
    passing = Passing(replace(problem, tables=allowed), count(problem, "convex"), epsilon=0)
    _sweep(passing, max_sweeps=len(passing.messages), epsilon=0, tolerance=0)
    return passing.messages


def _checked(given: Tensor | None, zeros: Tensor) -> Tensor:
    if given is None:
        return zeros
    if not isinstance(given, Tensor) or given.shape != zeros.T.shape or not given.isfinite().all():
        raise InputError(
            f"messages must be finite with shape {tuple(zeros.T.shape)}, as an earlier result's are"
        )
    return given.detach().T.to(zeros)
