"""The learnt tag pairs, and example predictions."""

import textwrap
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.spatial.distance import squareform

from disco_pipelines.evidence.results import Results
from disco_pipelines.experiments.tags.data import GALLERY
from disco_pipelines.experiments.tags.scoring import NAMES, PAIRS

_SLIDES = {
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
"""The published matrix, to the right of its diagonal."""


def draw_pairs(results: Results, folder: Path) -> None:
    if not results.examples_path(PAIRS).exists():
        return
    pairs = results.examples(PAIRS)
    matrix, real = pairs.columns["coupling"], set(_SLIDES) <= set(pairs.ids)
    figure = Figure(figsize=(14 if real else 9, 9), layout="constrained")
    layout = "ab;ac" if real else "a"
    panels = figure.subplot_mosaic(layout, width_ratios=[1.9, 1] if real else None)
    _matrix(panels["a"], matrix, pairs.ids, f"The joint model's pairs (data: {pairs.data})")
    figure.colorbar(panels["a"].images[0], shrink=0.5, label="$W_{11} + W_{00} - W_{10} - W_{01}$")
    if real:
        nine = [pairs.ids.index(name) for name in _SLIDES]
        published = squareform([value for row in _SLIDES.values() for value in row])
        _matrix(panels["b"], matrix[np.ix_(nine, nine)], list(_SLIDES), "Nine of these tags")
        _matrix(
            panels["c"], published, list(_SLIDES), "Published (quoted; its scale is not stated)"
        )
    figure.savefig(folder / "tag_pairs.png", dpi=120)


def draw_predictions(results: Results, labels: Mapping[str, str], folder: Path) -> None:
    rows = [row for row in map(results.sweep.row, labels) if row and row.selected]
    if not rows:
        return
    gallery, names = results.examples(GALLERY), NAMES[results.sweep.settings["data"]["source"]]
    scored = {labels[row.name]: results.examples(row.name, row.selected).columns for row in rows}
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
    figure.savefig(folder / "predictions.png", dpi=120)


def _matrix(axes: Axes, values: NDArray, names: Sequence[str], title: str) -> None:
    limit = np.abs(values).max() or 1
    axes.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit)
    axes.set_xticks(range(len(names)), names, rotation=90, fontsize=8)
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set_title(title, fontsize=11)
    if len(names) <= len(_SLIDES):
        for (row, column), value in np.ndenumerate(values):
            colour = "white" if abs(value) > 0.6 * limit else "black"
            axes.text(column, row, f"{value:z.2f}", color=colour, ha="center", va="center", size=7)
