"""The metrics and the lines that the hand tables and figures share."""

from collections.abc import Iterable, Sequence

from disco_pipelines.engine.records import REFIT
from disco_pipelines.engine.schema import number
from disco_pipelines.evidence.examples import Cell
from disco_pipelines.evidence.results import Results
from disco_pipelines.evidence.table import Block, Line, Metric, selected_line
from disco_pipelines.experiments.hand import grid

PROB_LOSS = Metric("prob_loss", "ProbLoss (mm)")
POINT_METRICS = (
    Metric("mejee", "MeJEE (mm)"),
    Metric("majee", "MaJEE (mm)"),
    Metric("ff80", "FF (80 mm)", decimals=3, sem_decimals=None, best=max),
)
SPREAD = Metric("spread", "Spread (mm)", sem_decimals=None, best=None)

_LABELS = {
    grid.MODERN: ("DISCO", "modern"),
    grid.EQUAL_TIME: ("DISCO", "equal time"),
    grid.TASK: ("DISCO", "task loss"),
    grid.CGAN: ("cGAN", ""),
    grid.CGAN_FIXED: ("cGAN", "init, fixed"),
}
_TABLE_4 = {
    "nyu_prior": ("NYU-Prior", "", (20.7, 0.150), (44.8, 0.289), (91.190, None)),
    "nyu_prior_refined": ("NYU-Prior-Refined", "", (19.7, 0.157), (44.7, 0.327), (88.148, None)),
    "nyu_init": ("NYU-Init", "", (27.4, 0.152), (55.4, 0.265), (86.537, None)),
    "nyu_feedback": ("NYU-Feedback", "", (16.0, 0.096), (36.1, 0.208), (97.334, None)),
    "disco_paper": ("DISCO", "β=1, γ=0.5", (20.7, 0.121), (45.1, 0.246), (93.250, None)),
}
"""As Bouchacourt, Kumar and Nowozin (2016) print it."""
_TABLE_4_FRAMES = 8252


def paper_rows(results: Results) -> list[str]:
    """Those of Table 2."""
    names = (row.name for row in results.sweep.rows)
    return [name for name in names if name.startswith((grid.BASE, grid.GAMMA))]


def lines(results: Results, names: Iterable[str]) -> list[Line]:
    """For those of the rows that the sweep has."""
    found = []
    for row in filter(None, map(results.sweep.row, names)):
        if row.name in _LABELS:
            label, subscript = _LABELS[row.name]
        else:
            settings = results.trial(row.trials[0]).identity.settings
            label = "Refit DISCO" if row.name == REFIT else "DISCO"
            subscript = f"β={number(settings['beta'])}, γ={number(settings['gamma'])}"
            if row.name.startswith(grid.BASE):
                label = "BASE"
                subscript = f"β={number(settings['beta'])}, σ={number(row.scoring['sigma'])}"
        found.append(selected_line(results, row, label, subscript))
    return found


def block(results: Results, shown: Sequence[Line], title: str = "") -> Block:
    """Lines on the experiment's own data."""
    dataset = results.sweep.dataset
    return Block(title or dataset.description, dataset.kind, shown, dataset.conditions)


def published_lines(results: Results) -> list[Line]:
    """Computed from the released predictions if these are at hand, and else quoted."""
    found = []
    for name, (label, subscript, *printed) in _TABLE_4.items():
        if results.examples_path(name).exists():
            found.append(Line(name, label, subscript, results.examples(name).cells()))
        else:
            pairs = zip(POINT_METRICS, printed, strict=True)
            cells = {metric.name: Cell(*cell, _TABLE_4_FRAMES) for metric, cell in pairs}
            found.append(Line(name, label, subscript, cells, quoted=True))
    return found
