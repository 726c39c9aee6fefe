"""Keypoints on photographs: LSPET's people, drawn stick figures, or the user's own."""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.pose.data import prepare, preparing, sources, stand_in
from disco_pipelines.experiments.pose.experiment import PoseSettings, export, extras, rows, score

EXPERIMENT = Experiment(
    settings=PoseSettings,
    sources=sources,
    prepare=prepare,
    stand_in=stand_in,
    preparing=preparing,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.report:REPORTING",
    scored_at_once=16,
    export=export,
    gpu_share=0.25,
)
