"""Hand pose from a depth image: Tables 2 to 4 and Figures 2 to 5 of the DISCO Nets paper.

Start at `experiment`, which turns `params.yaml` into trials, and go on to their losses in `model`.
"""

from disco_pipelines.api import Experiment
from disco_pipelines.experiments.hand.data import prepare, preparing, sources, stand_in
from disco_pipelines.experiments.hand.experiment import HandSettings, rows, score
from disco_pipelines.experiments.hand.extras import export, extras

EXPERIMENT = Experiment(
    settings=HandSettings,
    sources=sources,
    prepare=prepare,
    stand_in=stand_in,
    preparing=preparing,
    rows=rows,
    score=score,
    extras=extras,
    reporting=f"{__name__}.report:REPORTING",
    export=export,
    gpu_share=0.25,
)
