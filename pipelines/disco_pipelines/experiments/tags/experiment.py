"""The block `tags` of `params.yaml`: its rows, its model and its scores."""

from collections.abc import Mapping
from pathlib import Path
from typing import ClassVar

import torch
from pydantic import PositiveFloat
from torch import Tensor, nn
from torch.nn import functional

from disco.structured.backbones import NUM_FEATURES, Backbone, backbone
from disco.structured.graph import RegionGraph
from disco.structured.heads import IsingHead, PairwiseHead
from disco.training.batches import Batch
from disco.training.noise import Noise
from disco.training.split_files import read_split
from disco_pipelines.api import Dataset, Examples, Row
from disco_pipelines.experiments.structured.model import (
    Sampling,
    Stopping,
    StructuredModel,
    StructuredTrial,
    score_labels,
)
from disco_pipelines.experiments.structured.settings import (
    JOINT,
    LONGER,
    PIECEWISE,
    UNARY,
    StructuredSettings,
)
from disco_pipelines.experiments.tags.data import GALLERY, NAMES, NUM_TAGS, TagData

PAIRS = "tag_pairs"
_FIRST_LOG_ODDS = -2.0
"""About an eighth of the tags apply to an image."""


class TagSettings(StructuredSettings):
    """`head_gain` is the learning-rate multiplier of the network's output layer."""

    data: TagData
    head_gain: PositiveFloat

    def unary(self) -> "TagTrial":
        return TagTrial(
            training=self.training,
            C=0,
            seed=0,
            backbone=self.data.backbone,
            frozen_stages=self.data.frozen_stages,
            head_gain=self.head_gain,
        )


def rows(settings: TagSettings) -> list[Row]:
    unary = settings.unary()
    return [
        settings.row(UNARY, unary),
        settings.row(LONGER, unary, [UNARY]),
        settings.row(PIECEWISE, unary, [UNARY], pairs=settings.pairs, piecewise=True),
        settings.row(JOINT, unary, [UNARY], pairs=settings.pairs),
        *settings.whole_rows(unary, UNARY),
    ]


class TagTrial(StructuredTrial):
    """A trial of image tagging. Each two tags have scores of their own."""

    shares_pair_scores: ClassVar[bool] = False

    backbone: Backbone
    frozen_stages: int
    head_gain: float

    def network(self) -> "TagNetwork":
        return TagNetwork(self.backbone, self.frozen_stages)

    def graph(self) -> RegionGraph:
        if self.pairs:
            return RegionGraph.complete(NUM_TAGS, 2)
        return RegionGraph.chain(NUM_TAGS, 2, order=0)

    def whole_graph_head(self) -> IsingHead:
        return IsingHead(NUM_TAGS)

    def rate_multiplier(self, name: str) -> float:
        return self.head_gain if name.startswith("unary.head.") else super().rate_multiplier(name)


class TagNetwork(nn.Module):
    """The backbone's unfrozen stages, and an output layer that gives each tag's log-odds."""

    def __init__(self, name: Backbone, frozen_stages: int) -> None:
        super().__init__()
        self.stages = backbone(name, part=slice(frozen_stages, None))
        self.head = nn.Linear(NUM_FEATURES[name], NUM_TAGS)
        for parameter in self.head.parameters():
            nn.init.zeros_(parameter)

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        odds = _FIRST_LOG_ODDS + self.head(self.stages(batch["input"].float(), noise))
        return functional.pad(odds[..., None], (1, 0))  # An absent tag has the score 0.


def score(
    model: StructuredModel, batch: Batch, noise: Noise, scoring: Stopping | Sampling
) -> Batch:
    """Adds the share of wrong tags to the common values."""
    values = score_labels(model, batch, noise, scoring)
    if "predicted" not in values:
        return values
    return values | {"tag_error": 100 * (values["predicted"] != values["truth"]).float().mean(1)}


def extras(
    settings: TagSettings, data: Path, models: Mapping[str, StructuredModel]
) -> dict[str, Examples]:
    """Returns what the figures show: the first test images, and the joint model's pairs."""
    kind = Dataset.read(data / "dataset.json").kind
    ids, arrays = read_split(data / f"{GALLERY}.h5")
    found = {GALLERY: Examples(ids, {"image": arrays["input"]}, kind)}
    if model := models.get(JOINT):
        assert isinstance(model.head, PairwiseHead)
        names = list(NAMES[settings.data.source])
        found[PAIRS] = Examples(names, {"coupling": couplings(model.head).numpy()}, kind)
    return found


@torch.no_grad()
def couplings(head: PairwiseHead) -> Tensor:
    """Returns W₁₁ + W₀₀ − W₁₀ − W₀₁ for each two tags, which single tags cannot express."""
    tables = head.pairs["pair"]()[0].cpu()
    first, second = head.graph.groups["pair"].T
    matrix = torch.zeros(NUM_TAGS, NUM_TAGS)
    matrix[first, second] = tables.diff(dim=1).diff(dim=2).flatten()
    return matrix + matrix.T
