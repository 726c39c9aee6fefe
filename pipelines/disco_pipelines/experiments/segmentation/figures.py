"""Example predictions, and the learnt compatibilities."""

from collections.abc import Sequence

import numpy as np
from matplotlib import colormaps
from matplotlib.figure import Figure
from matplotlib.patches import Patch

from disco.datasets.segments import IGNORED
from disco_pipelines.api import Drawn, Results
from disco_pipelines.experiments.segmentation.data import CLASSES
from disco_pipelines.experiments.segmentation.scoring import GALLERY, KERNELS
from disco_pipelines.experiments.structured.lines import LABELS
from disco_pipelines.experiments.structured.settings import JOINT, LONGER


def draw(results: Results) -> Drawn:
    classes = CLASSES[results.sweep.settings["data"]["source"]]
    yield "predictions", _predictions(results, classes)
    if (row := results.sweep.row(JOINT)) and row.selected:
        yield "compatibility", _compatibility(results, classes)


def _predictions(results: Results, classes: Sequence[str]) -> Figure:
    gallery = results.examples(GALLERY)
    columns = gallery.columns
    shown = {"labels": "Truth"} | {row: LABELS[row] for row in (LONGER, JOINT) if row in columns}
    palette = np.zeros((IGNORED + 1, 3))
    strong_first = colormaps["tab20"](np.r_[0:20:2, 1:20:2])[:, :3]
    palette[:21] = [(0.93, 0.93, 0.93), *strong_first]
    count, _, height, width = columns["image"].shape
    size = (2.9 * (1 + len(shown)), 2.9 * count * height / width + 1.2)
    figure = Figure(figsize=size, layout="constrained")
    grid = figure.subplots(count, 1 + len(shown), squeeze=False)
    for index, panels in enumerate(grid):
        mask = columns["mask"][index]
        pictures = [columns["image"][index].transpose(1, 2, 0)]
        pictures += [palette[columns[name][index]] for name in shown]
        for axes, picture, title in zip(panels, pictures, ["Image", *shown.values()], strict=True):
            axes.imshow(picture[np.ix_(mask.any(1), mask.any(0))], interpolation="nearest")
            axes.set_axis_off()
            axes.set_title("" if index else title, fontsize=10)
    names = [*enumerate(classes), (IGNORED, "ignored")]
    patches = [Patch(facecolor=palette[at], edgecolor="grey", label=name) for at, name in names]
    figure.legend(handles=patches, loc="outside lower center", ncols=8, fontsize=9)
    figure.suptitle(f"Evenly spaced test images (data: {gallery.data})")
    return figure


def _compatibility(results: Results, classes: Sequence[str]) -> Figure:
    learnt = results.examples(KERNELS)
    weights, matrices = (
        learnt.columns[name][learnt.ids.index(JOINT)] for name in ("weights", "compatibility")
    )
    couplings = weights[:, None, None] * (matrices + matrices.mT) / 2
    limit = np.abs(couplings).max() or 1
    figure = Figure(figsize=(11, 5.5), layout="constrained")
    panels = figure.subplots(1, 2)
    for axes, values, title in zip(panels, couplings, ("Spatial", "Bilateral"), strict=True):
        shown = axes.imshow(values, cmap="RdBu_r", vmin=-limit, vmax=limit)
        axes.set_xticks(range(len(classes)), classes, rotation=90, fontsize=9)
        axes.set_yticks(range(len(classes)), classes, fontsize=9)
        axes.set_title(f"{title} kernel", fontsize=11)
    figure.colorbar(shown, ax=panels, shrink=0.7, label="Weight × compatibility; positive attracts")
    figure.suptitle(f"The joint model's CRF (data: {learnt.data})")
    return figure
