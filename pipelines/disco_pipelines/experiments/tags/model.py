"""A backbone with a score for each tag, under a table for each pair of tags."""

from torch import Tensor, nn
from torch.nn import functional

from disco.structured.backbones import NUM_FEATURES, Backbone, backbone
from disco.structured.graph import RegionGraph
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco_pipelines.experiments.structured.model import StructuredModel, StructuredTrial

NUM_TAGS = 38
_RARE = -2.0
"""The first log-odds of every tag: about an eighth of them apply to an image."""


class TagTrial(StructuredTrial):
    backbone: Backbone
    frozen_stages: int
    head_gain: float

    def build(self) -> StructuredModel:
        graph = (
            RegionGraph.complete(NUM_TAGS, 2)
            if self.pairs
            else RegionGraph.chain(NUM_TAGS, 2, order=0)
        )
        tags = Tags(self.backbone, self.frozen_stages)
        return self.with_speeds(StructuredModel(self, graph, tags, shared_tables=False))

    def speed(self, name: str) -> float:
        return self.head_gain if name.startswith("unary.head.") else super().speed(name)


class Tags(nn.Module):
    def __init__(self, name: Backbone, frozen_stages: int) -> None:
        super().__init__()
        self.stages = backbone(name, part=slice(frozen_stages, None))
        self.head = nn.Linear(NUM_FEATURES[name], NUM_TAGS)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        odds = _RARE + self.head(self.stages(batch["input"].float(), noise))
        return functional.pad(odds[..., None], (1, 0))
