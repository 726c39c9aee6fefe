"""Example predictions, and the two learning algorithms against time."""

import textwrap
from collections.abc import Sequence
from string import ascii_lowercase

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from disco_pipelines.api import Drawn, Results, SweepRow
from disco_pipelines.experiments.words.race import Race, races
from disco_pipelines.experiments.words.scoring import GALLERY
from disco_pipelines.experiments.words.tables import ladder, row_labels


def draw(results: Results) -> Drawn:
    if rows := [row for row in map(results.sweep.row, ladder(results)) if row and row.selected]:
        yield "predictions", _predictions(results, rows)
    for found in races(results)[:1]:
        yield "blending", _blending(results, found)


def _predictions(results: Results, rows: Sequence[SweepRow]) -> Figure:
    labels = row_labels(results)
    gallery = results.examples(GALLERY)
    scored = [results.examples(row.name, row.selected) for row in rows]
    count, columns = len(gallery.ids), 2 + len(rows)
    figure = Figure(figsize=(1.2 + 2 * columns, 1 + 0.5 * count), layout="constrained")
    grid = figure.subplots(count, columns, squeeze=False, width_ratios=[1.6] + [1] * (columns - 1))
    for cells, name, images in zip(grid, gallery.ids, gallery.columns["images"], strict=True):
        at = scored[0].ids.index(name)
        truth = _spell(scored[0].columns["truth"][at])
        cells[0].imshow(np.hstack(images[: len(truth)]), cmap="gray", vmin=0, vmax=255)
        words = [truth, *(_spell(each.columns["predicted"][at]) for each in scored)]
        for axes, word in zip(cells[1:], words, strict=True):
            colour = "black" if word == truth else "tab:red"
            axes.text(0.5, 0.5, word, color=colour, family="monospace", ha="center", va="center")
    for axes in grid.flat:
        axes.set_axis_off()
    for axes, title in zip(
        grid[0], ["Input", "Truth", *(labels[r.name] for r in rows)], strict=True
    ):
        axes.set_title(textwrap.fill(title, 24), fontsize=9)
    figure.suptitle(f"Test words; wrong ones in red (data: {gallery.data})")
    return figure


def _blending(results: Results, found: Race) -> Figure:
    figure = Figure(figsize=(10, 4), layout="constrained")
    objective, error = figure.subplots(1, 2, sharex=True)
    for trial in (found.slow, *found.blended):
        seconds = [epoch["seconds"] for epoch in trial.epochs]
        scores = [epoch["validation"] for epoch in trial.epochs]
        name = "Algorithm 1" if trial is found.slow else "Algorithm 2 (blended)"
        label = f"{name}, {len(seconds)} epochs"
        objective.plot(seconds, [each["objective"] for each in scores], ".-", label=label)
        error.plot(seconds, [100 - each["word_accuracy"] for each in scores], ".-")
    objective.axhline(found.goal, color="grey", linewidth=0.8, linestyle=":")
    objective.set(xlabel="Training time (s)", ylabel="Validation objective", xlim=0)
    error.set(xlabel="Training time (s)", ylabel="Validation word error (%)")
    objective.legend(frameon=False)
    figure.suptitle(f"{found} (data: {results.sweep.dataset.kind})")
    return figure


def _spell(labels: NDArray) -> str:
    return "".join(ascii_lowercase[label] for label in labels if label >= 0)
