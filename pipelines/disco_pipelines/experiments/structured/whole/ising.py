"""Labels of 0 and 1 with a score for each pair, on which nothing is exact."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.structured.graph import RegionGraph
from disco.structured.inference import infer
from disco.training.noise import Noise
from disco_pipelines.experiments.structured.whole.models import Output

SWEEPS = 30


class Ising(Output):
    """It learns by pseudo-likelihood, samples by Gibbs sampling, and decides by message passing.

    Pseudo-likelihood is that of each label given all others. Unlike message passing's losses it
    is least for the true distribution, whose samples are then neither too sharp nor too flat.
    """

    def __init__(self, count: int) -> None:
        super().__init__()
        self.graph = RegionGraph.complete(count, 2)
        self.pairs = nn.Parameter(torch.zeros(count, count))

    @property
    def couplings(self) -> Tensor:
        """What each two labels add to the score if both are 1. It is symmetric."""
        return (upper := self.pairs.triu(1)) + upper.T

    def losses(self, scores: Tensor, mask: Tensor, labels: Tensor, noise: Noise) -> Tensor:
        odds = scores.diff()[..., 0] + (labels := labels.to(scores)) @ self.couplings
        return functional.binary_cross_entropy_with_logits(odds, labels, reduction="none").sum(1)

    def sample(self, scores: Tensor, mask: Tensor, count: int, noise: Noise) -> Tensor:
        """Each sample ends a chain of its own, so that they are independent."""
        odds, couplings = scores.diff().permute(1, 0, 2), self.couplings
        labels = odds.new_zeros(*odds.shape[:2], count)
        for _ in range(SWEEPS):
            coins = (noise.uniform(len(odds), count).transpose(0, 1) + 1) / 2
            for at, needed in enumerate(coins.logit() - odds):
                labels[at] = torch.tensordot(couplings[at], labels, dims=1) > needed
        return labels.permute(1, 2, 0).long()

    def mode(self, scores: Tensor, mask: Tensor, noise: Noise) -> Tensor:
        both = self.pairs[*self.graph.groups["pair"].T]
        tables = functional.pad(both[None, :, None, None], (1, 0, 1, 0))
        potentials = {"unary": scores, "pair": tables}
        return infer(
            self.graph, potentials, epsilon=0, counting="convex", max_sweeps=100, tolerance=0.01
        ).labels
