"""Keypoints on photographs: LSPET's people, drawn stick figures, or the user's own."""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.pose.data import prepare, preparing, stand_in
from disco_pipelines.experiments.pose.extras import export, extras
from disco_pipelines.experiments.pose.grid import PoseSettings, rows, score
from disco_pipelines.experiments.pose.origins import sources

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=PoseSettings,
    sources=sources,
    prepare=prepare,
    stand_in=stand_in,
    preparing=preparing,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.reporting:REPORTING",
    scored_at_once=16,
    export=export,
    gpu_share=0.25,
)
