"""The tags' network under a distribution over whole sets."""

from torch import nn

from disco.structured.backbones import Backbone
from disco_pipelines.experiments.structured.whole.ising import Ising
from disco_pipelines.experiments.structured.whole.trial import WholeTrial
from disco_pipelines.experiments.tags.model import NUM_TAGS, Tags


class WholeTagTrial(WholeTrial):
    backbone: Backbone
    frozen_stages: int
    head_gain: float

    @property
    def shape(self) -> tuple[int, int]:
        return NUM_TAGS, 2

    def network(self) -> nn.Module:
        return Tags(self.backbone, self.frozen_stages)

    def graphical(self) -> Ising:
        return Ising(NUM_TAGS)

    def speed(self, name: str) -> float:
        return self.head_gain if name.startswith("unary.head.") else super().speed(name)
