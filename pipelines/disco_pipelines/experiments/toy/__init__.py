"""A Gaussian fitted to a mixture under two losses: Table 1 and Figure 1 of the DISCO Nets paper."""

from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.experiments.toy.data import prepare, rehearse, sources
from disco_pipelines.experiments.toy.grid import ToySettings, examine, rows, score

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=ToySettings,
    sources=sources,
    prepare=prepare,
    rehearse=rehearse,
    rows=rows,
    score=score,
    examine=examine,
    reporting=f"{__name__}.reporting:REPORTING",
)
