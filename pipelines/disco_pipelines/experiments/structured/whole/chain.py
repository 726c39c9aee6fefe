"""A chain of any order, trained by its exact likelihood and sampled exactly."""

import torch
from torch import Tensor, nn

from disco.structured.distribution import Distribution
from disco.structured.elimination import solve_each
from disco.structured.graph import RegionGraph
from disco.structured.problem import Problem
from disco.training.noise import Noise
from disco_pipelines.experiments.structured.whole.models import Output


class Chain(Output):
    """`pairs[d - 1]` scores the labels that are d apart."""

    def __init__(self, shape: tuple[int, int], order: int) -> None:
        super().__init__()
        self.graph = RegionGraph.chain(*shape, order=order)
        self.pairs = nn.Parameter(torch.zeros(order, shape[1], shape[1]))

    def losses(self, scores: Tensor, mask: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        problem = Problem.check(self.graph, self._potentials(scores), mask, validate=False)
        return self._log_partition(scores, mask).to(scores) - problem.score(labels)

    def sample(self, scores: Tensor, mask: Tensor, count: int, noise: Noise) -> Tensor:
        problem = Problem.check(self.graph, self._potentials(scores), mask)
        uniform = (noise.uniform(count, scores.shape[1]) + 1) / 2
        return solve_each(problem, 1, lambda found, rows: [found.sample(uniform[rows])])[0]

    def mode(self, scores: Tensor, mask: Tensor, noise: Noise) -> Tensor:
        return Distribution(self.graph, self._potentials(scores), mask=mask).mode

    def _potentials(self, scores: Tensor) -> dict[str, Tensor]:
        return dict(zip(self.graph.groups, [scores, *self.pairs[:, None, None]], strict=True))

    def _log_partition(self, scores: Tensor, mask: Tensor) -> Tensor:
        """As `Distribution`'s, but by products of matrices, which shared tables allow.

        The state is the distribution of the last `order` labels, oldest first. Before the first
        label it is uniform, and no table touches it.
        """
        factors, (order, size, _) = self.pairs.double().exp(), self.pairs.shape
        state, logs = factors.new_full((len(scores), *[size] * order), size**-order), []
        for at, own in enumerate(scores.double().exp().unbind(1)):
            state = state.movedim(1, -1) @ (factors[-1] if at >= order else factors[-1] ** 0)
            for gap in range(min(at, order - 1)):
                state = state * factors[gap].view(size, *[1] * gap, size)
            state = state * own.view(-1, *[1] * (order - 1), size)
            total = state.sum(tuple(range(1, order + 1)), keepdim=True)
            state = state / total
            logs.append(total.flatten().log())
        return (torch.stack(logs, dim=1) * mask).sum(1)
