"""Hand pose from a depth image: Tables 2 and 4 of the DISCO Nets paper."""

from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.experiments.hand.data import prepare
from disco_pipelines.experiments.hand.grid import HandSettings, rows
from disco_pipelines.experiments.hand.model import HandModel
from disco_pipelines.experiments.hand.origins import sources
from disco_pipelines.experiments.hand.references import examine
from disco_pipelines.experiments.hand.scoring import score
from disco_pipelines.experiments.hand.tables import tabulate

__all__ = ["EXPERIMENT"]

EXPERIMENT = Experiment(
    settings=HandSettings,
    sources=sources,
    prepare=prepare,
    rows=rows,
    build=HandModel,
    score=score,
    criterion="prob_loss",
    examine=examine,
    tabulate=tabulate,
)
