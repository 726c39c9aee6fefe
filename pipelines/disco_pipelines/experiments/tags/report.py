"""The table, the figures and the claims of `tags`.

The published numbers are Chen, Schwing, Yuille and Urtasun's (2015), as Ashuha's slides (2016)
print them.
"""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.spatial.distance import squareform

from disco_pipelines.api import (
    Block,
    Claim,
    Columns,
    Drawn,
    Effect,
    Examples,
    Finding,
    Gap,
    Measured,
    Metric,
    NotRunError,
    Published,
    Reporting,
    Results,
    SweepRow,
    Table,
    Within,
)
from disco_pipelines.experiments.structured import report as shared
from disco_pipelines.experiments.structured.settings import JOINT, LONGER, PIECEWISE, UNARY
from disco_pipelines.experiments.tags.data import GALLERY, NAMES
from disco_pipelines.experiments.tags.experiment import PAIRS

ERRORS = Published(
    f"{shared.SOURCE}: tagging with AlexNet",
    {"tag_error": Within(share=0.1)},
    {
        row: f"{shared.LABELS[row]} | | {error}"
        for row, error in {UNARY: "9.36", PIECEWISE: "7.70", JOINT: "7.25"}.items()
    },
)

_RIGHT_OF_THE_DIAGONAL = {
    "female": (0.68, 0.04, 0.24, -0.01, -0.05, 0.07, -0.01, 0.01),
    "people": (0.06, 0.36, -0.05, -0.12, 0.74, -0.04, -0.03),
    "indoor": (0.07, -0.35, -0.34, 0.02, -0.15, -0.21),
    "portrait": (-0.02, -0.01, 0.12, 0.02, 0.05),
    "sky": (0.24, -0.00, 0.44, 0.30),
    "plant_life": (-0.07, 0.09, 0.68),
    "male": (0.00, -0.02),
    "clouds": (0.11,),
    "tree": (),
}
NINE_TAGS = list(_RIGHT_OF_THE_DIAGONAL)
NINE_PAIRS = squareform([value for row in _RIGHT_OF_THE_DIAGONAL.values() for value in row])


_CLEAR, _AGREEING = 0.1, 0.9
"""The size from which a published pair's sign counts, and the share of signs that must agree."""
_ERROR = Metric("tag_error", "Error per tag (%)", decimals=2)
_SETS = Metric("map_accuracy", "Whole sets by MAP (%)", sem_decimals=2, best=max)


def tabulate(results: Results) -> list[Table]:
    quoted = [ERRORS.line(row, f"published_{row}") for row in ERRORS.rows]
    table = Table(
        results.sweep.experiment,
        "Image tagging: test error ± standard error",
        [_ERROR, _SETS, shared.PROB_LOSS, shared.CONVERGED],
        [
            *shared.blocks(results, shared.LABELS),
            Block("Published, with AlexNet", "original", quoted),
        ],
        notes=[
            *shared.comparisons(results, shared.LABELS, [(JOINT, UNARY), (JOINT, LONGER)], _ERROR),
            *shared.comparisons(results, shared.LABELS, [(JOINT, LONGER)], _SETS),
        ],
        over_seeds=_ERROR,
        headline=True,
        featured=[JOINT, LONGER],
    )
    return [shared.with_whole_outputs(table, results)]


def draw(results: Results) -> Drawn:
    if pairs := results.shown(PAIRS):
        yield PAIRS, _pairs(pairs)
    if rows := [row for row in map(results.sweep.row, (UNARY, JOINT)) if row and row.selected]:
        yield "predictions", _predictions(results, rows)


def _pairs(pairs: Examples) -> Figure:
    """Draws the learnt pairs, and on real data nine of the tags beside their published pairs."""
    matrix, real = pairs.columns["coupling"], set(NINE_TAGS) <= set(pairs.ids)
    figure = Figure(figsize=(14 if real else 9, 9), layout="constrained")
    layout = "ab;ac" if real else "a"
    panels = figure.subplot_mosaic(layout, width_ratios=[1.9, 1] if real else None)
    _matrix(panels["a"], matrix, pairs.ids, f"The joint model's pairs (data: {pairs.data})")
    figure.colorbar(panels["a"].images[0], shrink=0.5, label="$W_{11} + W_{00} - W_{10} - W_{01}$")
    if real:
        nine = [pairs.ids.index(name) for name in NINE_TAGS]
        _matrix(panels["b"], matrix[np.ix_(nine, nine)], NINE_TAGS, "Nine of these tags")
        _matrix(panels["c"], NINE_PAIRS, NINE_TAGS, "Published (quoted; its scale is not stated)")
    return figure


def _predictions(results: Results, rows: Sequence[SweepRow]) -> Figure:
    gallery, names = results.examples(GALLERY), NAMES[results.sweep.settings["data"]["source"]]
    scored = {
        shared.LABELS[row.name]: results.examples(row.name, row.selected).columns for row in rows
    }
    shown = {"Truth": next(iter(scored.values()))["truth"]}
    shown |= {label: columns["predicted"] for label, columns in scored.items()}
    figure = Figure(figsize=(13, 8), layout="constrained")
    grid = figure.subplots(4, 4, width_ratios=[1, 2.3] * 2)
    for axes in grid.flat:
        axes.set_axis_off()
    for index, image in enumerate(gallery.columns["image"]):
        picture, caption = grid.reshape(-1, 2)[index]
        picture.imshow(image.transpose(1, 2, 0))
        lines = (
            f"{label}: {', '.join(np.compress(tags[index], names)) or '(none)'}"
            for label, tags in shown.items()
        )
        text = "\n".join(textwrap.fill(line, 55, subsequent_indent="    ") for line in lines)
        caption.text(0, 0.5, text, va="center", fontsize=9, linespacing=1.5)
    figure.suptitle(f"The first test images (data: {gallery.data})")
    return figure


def _matrix(axes: Axes, values: NDArray, names: Sequence[str], title: str) -> None:
    limit = np.abs(values).max() or 1
    axes.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit)
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set_title(title, fontsize=11)
    if len(names) <= len(NINE_TAGS):
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if abs(value) > 0.6 * limit else "black"
            axes.text(column, row, f"{value:z.2f}", color=colour, ha="center", va="center", size=7)


def recompute(columns: Columns) -> Columns:
    """Computes the errors again from the stored labels, for the audit."""
    if "predicted" not in columns:
        return {}
    wrong = columns["predicted"] != columns["truth"]
    return {"tag_error": 100 * wrong.mean(1), **shared.recompute_map(columns)}


def _signs(results: Results) -> Finding:
    if not (pairs := results.shown(PAIRS)) or not set(NINE_TAGS) <= set(pairs.ids):
        raise NotRunError("No joint model here has the nine published tags.")
    nine = [pairs.ids.index(name) for name in NINE_TAGS]
    learnt = pairs.columns["coupling"][np.ix_(nine, nine)]
    clear = np.triu(abs(NINE_PAIRS) >= _CLEAR)
    agree = np.sign(learnt[clear]) == np.sign(NINE_PAIRS[clear])
    share = float(agree.mean())
    effect = Effect("Signs that agree, in %", 100 * share, above=100 * _AGREEING)
    return Finding(share >= _AGREEING, f"{agree.sum()} of {agree.size} agree.", effects=[effect])


REPORTING = Reporting(
    tabulate,
    draw,
    recompute,
    published=[ERRORS],
    claims=(
        Claim(
            "pairs_help",
            shared.SOURCE,
            "Piecewise pairs beat the network alone, at equal steps.",
            Gap("tag_error", [(PIECEWISE, LONGER)]),
        ),
        Claim(
            "joint_helps",
            shared.SOURCE,
            "Joint learning beats piecewise.",
            Gap("tag_error", [(JOINT, PIECEWISE)]),
        ),
        Claim(
            "signs",
            shared.SOURCE,
            "The learnt pairs have the signs of the published matrix.",
            Measured(
                f"{_AGREEING:.0%} of its entries of size {_CLEAR} or more have the same sign. "
                "Its scale is not stated, so sizes are not compared.",
                _signs,
            ),
        ),
    ),
    departures=[
        "Chen et al. predict the set with the highest score. The error per tag here is that of "
        "each tag's likeliest label, which minimises it; the column of whole sets follows them.",
        "The network's scores are scaled by 38 under convex counting numbers, so that pair scores "
        "of zero change nothing.",
        "The splits, the optimiser's settings and the unary row of equal steps are ours.",
    ],
    restricted=(GALLERY, "predictions"),
)
