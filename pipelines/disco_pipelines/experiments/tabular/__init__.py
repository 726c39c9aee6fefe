"""Any table: some of its columns, given the others."""

from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.experiments.tabular.data import prepare, rehearse, sources
from disco_pipelines.experiments.tabular.examine import examine, export
from disco_pipelines.experiments.tabular.grid import TabularSettings, rows, score

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=TabularSettings,
    sources=sources,
    prepare=prepare,
    rehearse=rehearse,
    rows=rows,
    score=score,
    examine=examine,
    reporting=f"{__name__}.reporting:REPORTING",
    scored_at_once=256,
    export=export,
)
