"""Exact inference, with the arguments and the result of message passing."""

from collections.abc import Mapping

import torch
from torch import Tensor

from disco.structured.elimination import marginals_of, solve_each
from disco.structured.graph import RegionGraph
from disco.structured.inference import Inference, check_not_negative, read_off
from disco.structured.links import Key
from disco.structured.passing import Passed
from disco.structured.problem import Problem, keep


def infer_exact(
    graph: RegionGraph,
    potentials: Mapping[str, Tensor],
    *,
    epsilon: float = 1.0,
    mask: Tensor | None = None,
) -> Inference:
    """Computes the true marginals, log-partition and MAP labels, by variable elimination.

    The arguments and the result are those of `infer`, so that one can check the other. The cost
    and its limit are those of `Distribution`.
    """
    check_not_negative(epsilon=epsilon)
    problem, labels = Problem.check(graph, potentials, mask), torch.empty(0)
    with torch.no_grad():
        if epsilon:
            value, beliefs = marginals_of(problem, epsilon)
        else:
            value, labels = solve_each(problem, 0, lambda e, _: (e.value, e.best(1)[0][:, 0]))
            beliefs = {key: _certain(problem, key, labels) for key in problem.tables}
    value = ((epsilon or 1) * value).to(problem.dtype)
    beliefs, zeros = {key: each.to(value) for key, each in beliefs.items()}, torch.zeros_like(value)
    passed = Passed(
        value, beliefs, zeros[:, None][:, :0], zeros, zeros == 0, zeros.long(), labels.clone
    )
    return read_off(problem, passed, epsilon)


def _certain(problem: Problem, key: Key, labels: Tensor) -> Tensor:
    """A group's beliefs, if these labels are sure."""
    regions = problem.links.groups[key]
    beliefs = labels.new_zeros(len(labels), len(regions), *problem.links.shapes[key])
    examples, places = (torch.arange(n, device=labels.device) for n in beliefs.shape[:2])
    beliefs[examples[:, None], places, *labels[:, regions].unbind(-1)] = 1
    return keep(beliefs, problem.present(key))
