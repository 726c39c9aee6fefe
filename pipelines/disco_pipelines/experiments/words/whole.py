"""The letters' network under a distribution over whole words."""

from torch import nn

from disco_pipelines.experiments.structured.whole.chain import Chain
from disco_pipelines.experiments.structured.whole.trial import WholeTrial
from disco_pipelines.experiments.words.model import NUM_LETTERS, Letters


class WholeWordTrial(WholeTrial):
    length: int
    pixels: int
    hidden_sizes: list[int]
    order: int

    @property
    def shape(self) -> tuple[int, int]:
        return self.length, NUM_LETTERS

    def network(self) -> nn.Module:
        return Letters(self.pixels, self.hidden_sizes)

    def graphical(self) -> Chain:
        return Chain(self.shape, self.order)
