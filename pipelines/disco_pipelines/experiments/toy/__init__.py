"""A Gaussian fitted to a mixture under two losses: Table 1 and Figure 1 of the DISCO Nets paper."""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.toy.data import prepare, stand_in
from disco_pipelines.experiments.toy.experiment import ToySettings, extras, rows, score

EXPERIMENT = Experiment(
    settings=ToySettings,
    prepare=prepare,
    stand_in=stand_in,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.report:REPORTING",
    gpu_share=0,  # Its steps are too small to keep a GPU busy.
)
