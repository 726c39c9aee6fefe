"""The block `tags` of `params.yaml`, and its rows."""

from pydantic import PositiveFloat

from disco_pipelines.api import Row
from disco_pipelines.experiments.structured.settings import (
    JOINT,
    LONGER,
    PIECEWISE,
    UNARY,
    StructuredSettings,
)
from disco_pipelines.experiments.tags.data import TagData
from disco_pipelines.experiments.tags.model import TagTrial
from disco_pipelines.experiments.tags.whole import WholeTagTrial


class TagSettings(StructuredSettings):
    data: TagData
    head_gain: PositiveFloat

    def unary(self) -> TagTrial:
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
    network = unary.model_dump(include={"C", "seed", "backbone", "frozen_stages", "head_gain"})
    whole = WholeTagTrial(training=settings.second_stage, **network)
    return [
        settings.row(UNARY, unary),
        settings.row(LONGER, unary, [UNARY]),
        settings.row(PIECEWISE, unary, [UNARY], pairs=settings.pairs, piecewise=True),
        settings.row(JOINT, unary, [UNARY], pairs=settings.pairs),
        *(settings.whole.rows(whole, settings.grid, UNARY) if settings.whole else ()),
    ]
