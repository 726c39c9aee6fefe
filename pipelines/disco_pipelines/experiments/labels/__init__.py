"""Multi-label tables: `DiscoClassifier` against the same labels, drawn independently."""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.labels.data import prepare, sources, stand_in
from disco_pipelines.experiments.labels.experiment import LabelSettings, rows, score

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=LabelSettings,
    sources=sources,
    prepare=prepare,
    stand_in=stand_in,
    rows=rows,
    score=score,
    reporting=f"{__name__}.report:REPORTING",
    scored_at_once=128,
    gpu_share=0,  # Its steps are too small to keep a GPU busy.
)
