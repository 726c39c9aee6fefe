"""The learnt tag pairs, and example predictions."""

import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

from disco_pipelines.api import Drawn, Examples, Results, SweepRow
from disco_pipelines.experiments.structured.lines import LABELS
from disco_pipelines.experiments.structured.settings import JOINT, UNARY
from disco_pipelines.experiments.tags.data import GALLERY
from disco_pipelines.experiments.tags.published import NINE_PAIRS, NINE_TAGS
from disco_pipelines.experiments.tags.scoring import NAMES, PAIRS


def draw(results: Results) -> Drawn:
    if pairs := results.shown(PAIRS):
        yield PAIRS, _pairs(pairs)
    if rows := [row for row in map(results.sweep.row, (UNARY, JOINT)) if row and row.selected]:
        yield "predictions", _predictions(results, rows)


def _pairs(pairs: Examples) -> Figure:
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
    scored = {LABELS[row.name]: results.examples(row.name, row.selected).columns for row in rows}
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
