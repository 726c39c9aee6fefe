"""Semantic segmentation: a network under a fully connected CRF."""

from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.experiments.segmentation.data import prepare, rehearse, sources
from disco_pipelines.experiments.segmentation.grid import SegmentationSettings, rows
from disco_pipelines.experiments.segmentation.scoring import examine, score

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=SegmentationSettings,
    sources=sources,
    prepare=prepare,
    rehearse=rehearse,
    rows=rows,
    score=score,
    examine=examine,
    reporting=f"{__name__}.reporting:REPORTING",
    scored_at_once=4,
)
