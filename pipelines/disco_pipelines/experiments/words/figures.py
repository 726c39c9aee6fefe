"""Example predictions, and the two learning algorithms against time."""

from collections.abc import Mapping
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from disco_pipelines.evidence.results import Results
from disco_pipelines.experiments.words.scoring import GALLERY


def draw_predictions(results: Results, labels: Mapping[str, str], folder: Path) -> None:
    rows = [row for row in map(results.sweep.row, labels) if row and row.selected]
    if not rows:
        return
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
        axes.set_title(title, fontsize=9)
    figure.suptitle(f"Test words; wrong ones in red (data: {gallery.data})")
    figure.savefig(folder / "predictions.png", dpi=150)


def draw_blending(results: Results, joint: str, folder: Path) -> None:
    """All curves have the C and the seed that Algorithm 1's row selected."""
    slow = results.sweep.row(f"{joint}_algorithm1")
    if not slow or not slow.selected:
        return
    rows = filter(None, map(results.sweep.row, (slow.name, joint, f"{joint}_longer")))
    first, *blended = (results.trial(row.trials[slow.trials.index(slow.selected)]) for row in rows)
    figure = Figure(figsize=(10, 4), layout="constrained")
    objective, error = figure.subplots(1, 2, sharex=True)
    for trial in (trial for trial in (first, *blended) if not trial.error):
        seconds = [epoch["seconds"] for epoch in trial.epochs]
        scores = [epoch["validation"] for epoch in trial.epochs]
        name = "Algorithm 1" if trial is first else "Algorithm 2 (blended)"
        label = f"{name}, {len(seconds)} epochs"
        objective.plot(seconds, [each["objective"] for each in scores], ".-", label=label)
        error.plot(seconds, [100 - each["word_accuracy"] for each in scores], ".-")
    goal, whole = first.epochs[-1]["validation"]["objective"], first.epochs[-1]["seconds"]
    epochs = (epoch for trial in blended if not trial.error for epoch in trial.epochs)
    reached = [epoch["seconds"] for epoch in epochs if epoch["validation"]["objective"] <= goal]
    outcome = f"reaches that in {min(reached):.1f} s" if reached else "does not reach that"
    objective.axhline(goal, color="grey", linewidth=0.8, linestyle=":")
    objective.set(xlabel="Training time (s)", ylabel="Validation objective", xlim=0)
    error.set(xlabel="Training time (s)", ylabel="Validation word error (%)")
    objective.legend(frameon=False)
    figure.suptitle(
        f"Algorithm 1 ends at {goal:.2f} after {whole:.1f} s; blending {outcome} "
        f"(data: {results.sweep.dataset.kind})"
    )
    figure.savefig(folder / "blending.png", dpi=150)


def _spell(labels: NDArray) -> str:
    return "".join(ascii_lowercase[label] for label in labels if label >= 0)
