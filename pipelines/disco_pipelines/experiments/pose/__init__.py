"""Keypoints on photographs: LSPET's people, drawn stick figures, or the user's own."""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.pose.data import prepare, rehearse
from disco_pipelines.experiments.pose.examine import examine, export
from disco_pipelines.experiments.pose.grid import PoseSettings, rows, score
from disco_pipelines.experiments.pose.origins import sources

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=PoseSettings,
    sources=sources,
    prepare=prepare,
    rehearse=rehearse,
    rows=rows,
    score=score,
    examine=examine,
    reporting=f"{__name__}.reporting:REPORTING",
    scored_at_once=16,
    export=export,
)
