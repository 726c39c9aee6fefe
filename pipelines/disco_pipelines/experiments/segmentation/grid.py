"""The block `segmentation` of `params.yaml`, and its rows."""

from typing import Self

from pydantic import Field, model_validator

from disco.structured.backbones import MAP_CHANNELS
from disco_pipelines.api import Row, Settings
from disco_pipelines.experiments.segmentation.data import CLASSES, SegmentationData
from disco_pipelines.experiments.segmentation.model import Crf, Network, SegmentationTrial
from disco_pipelines.experiments.structured.settings import JOINT, LONGER, PIECEWISE, UNARY, Regimes


class Boundary(Settings):
    radius: int = Field(ge=1, le=100)


class SegmentationSettings(Regimes):
    data: SegmentationData
    network: Network
    crf: Crf
    boundary: Boundary

    @model_validator(mode="after")
    def _check_network(self) -> Self:
        data, most = self.data, len(MAP_CHANNELS[self.data.backbone])
        if self.network.frozen_stages > most:
            raise ValueError(f"network.frozen_stages can be at most {most} for {data.backbone}")
        if self.network.scale * min(data.height, data.width) < 16:
            raise ValueError("network.scale must leave at least 16 pixels each way")
        return self

    @property
    def scoring(self) -> Boundary:
        return self.boundary

    def unary(self) -> SegmentationTrial:
        return SegmentationTrial(
            training=self.training,
            C=0,
            seed=0,
            num_labels=len(CLASSES[self.data.source]),
            backbone=self.data.backbone,
            network=self.network,
        )


def rows(settings: SegmentationSettings) -> list[Row]:
    unary = settings.unary()
    return [
        settings.row(UNARY, unary),
        settings.row(JOINT, unary, [UNARY], crf=settings.crf),  # The longest start first.
        settings.row(PIECEWISE, unary, [UNARY], crf=settings.crf, piecewise=True),
        settings.row(LONGER, unary, [UNARY]),
    ]
