"""Hand pose from a depth image: Tables 2 to 4 and Figures 2 to 5 of the DISCO Nets paper."""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.hand.data import prepare, preparing, stand_in
from disco_pipelines.experiments.hand.extras import export, extras
from disco_pipelines.experiments.hand.grid import rows
from disco_pipelines.experiments.hand.origins import sources
from disco_pipelines.experiments.hand.scoring import score
from disco_pipelines.experiments.hand.settings import HandSettings

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=HandSettings,
    sources=sources,
    prepare=prepare,
    stand_in=stand_in,
    preparing=preparing,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.reporting:REPORTING",
    export=export,
    gpu_share=0.25,
)
