"""Any table: some of its columns, given the others."""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.tabular.data import prepare, sources, stand_in
from disco_pipelines.experiments.tabular.experiment import (
    TabularSettings,
    export,
    extras,
    rows,
    score,
)

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=TabularSettings,
    sources=sources,
    prepare=prepare,
    stand_in=stand_in,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.report:REPORTING",
    scored_at_once=256,
    export=export,
    gpu_share=0,  # Its steps are too small to keep a GPU busy.
)
