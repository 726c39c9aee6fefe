"""Semantic segmentation: a network under a fully connected CRF."""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.segmentation.data import prepare, preparing, sources, stand_in
from disco_pipelines.experiments.segmentation.experiment import (
    SegmentationSettings,
    extras,
    rows,
    score,
)

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=SegmentationSettings,
    sources=sources,
    prepare=prepare,
    stand_in=stand_in,
    preparing=preparing,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.report:REPORTING",
    scored_at_once=4,
)
