"""Image tagging: 38 binary tags on a complete graph."""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.tags.data import prepare, preparing, sources, stand_in
from disco_pipelines.experiments.tags.experiment import TagSettings, extras, rows, score

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=TagSettings,
    sources=sources,
    prepare=prepare,
    stand_in=stand_in,
    preparing=preparing,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.report:REPORTING",
    gpu_share=0.5,
)
