"""The metrics and the lines that the hand tables and figures share."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from disco_pipelines.api import REFIT, Block, Line, Metric, Results, number, selected_line
from disco_pipelines.experiments.hand import grid
from disco_pipelines.experiments.hand.published import TABLE_4_DISCO, TABLE_4_OTHERS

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


def paper_rows(results: Results) -> list[str]:
    """The names of the rows of the paper's Table 2."""
    return [row.name for row in results.sweep.of_kind(grid.BASE, grid.GAMMA)]


def lines(results: Results, names: Iterable[str]) -> list[Line]:
    """A labelled line for each of these rows that the sweep has."""
    found = []
    for row in filter(None, map(results.sweep.row, names)):
        if row.name in _LABELS:
            label, subscript = _LABELS[row.name]
        else:
            settings = row.settings or results.trial(row.trials[0]).identity.settings
            label = "Refit DISCO" if row.name == REFIT else "DISCO"
            subscript = f"β={number(settings['beta'])}, γ={number(settings['gamma'])}"
            if row.kind == grid.BASE:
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
    for line in map(TABLE_4_OTHERS.line, TABLE_4_OTHERS.rows):
        computed = results.shown(line.name)
        found.append(replace(line, cells=computed.cells(), quoted=False) if computed else line)
    return [*found, TABLE_4_DISCO.line(REFIT, "disco_paper")]
