"""Image tagging: 38 binary tags on a complete graph."""

from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.experiments.tags.data import prepare, rehearse, sources
from disco_pipelines.experiments.tags.grid import TagSettings, rows
from disco_pipelines.experiments.tags.scoring import examine, score

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=TagSettings,
    sources=sources,
    prepare=prepare,
    rehearse=rehearse,
    rows=rows,
    score=score,
    examine=examine,
    reporting=f"{__name__}.reporting:REPORTING",
)
