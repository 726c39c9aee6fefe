"""The table `tags`."""

from pathlib import Path

from disco_pipelines.evidence.examples import Cell
from disco_pipelines.evidence.results import Results
from disco_pipelines.evidence.table import Block, Line, Metric, Table
from disco_pipelines.experiments.structured import lines
from disco_pipelines.experiments.structured.settings import JOINT, LONGER, PIECEWISE, UNARY
from disco_pipelines.experiments.tags.figures import draw_pairs, draw_predictions

_ERROR = Metric("tag_error", "Error per tag (%)", decimals=2)
_SLIDES = {UNARY: 9.36, PIECEWISE: 7.70, JOINT: 7.25}
"""Chen, Schwing, Yuille and Urtasun's (2015), as Ashuha's slides (2016) print them."""


def tabulate(results: Results, figures: Path) -> list[Table]:
    draw_pairs(results, figures)
    draw_predictions(results, {name: lines.LABELS[name] for name in (UNARY, JOINT)}, figures)
    quoted = [
        Line(f"published_{name}", lines.LABELS[name], cells={_ERROR.name: Cell(error)}, quoted=True)
        for name, error in _SLIDES.items()
    ]
    table = Table(
        results.sweep.experiment,
        "Image tagging: test error ± SEM over images",
        [_ERROR, lines.PROB_LOSS, lines.CONVERGED],
        [
            *lines.blocks(results, lines.LABELS),
            Block("Published, with AlexNet", "original", quoted),
        ],
        notes=lines.comparisons(results, lines.LABELS, [(JOINT, UNARY), (JOINT, LONGER)], _ERROR),
        over_seeds=_ERROR,
        headline=True,
    )
    return [table]
