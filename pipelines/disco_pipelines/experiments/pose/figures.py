"""Sampled skeletons over the test pictures, and calibration by joint."""

import numpy as np
from matplotlib.figure import Figure

from disco.keypoints.metrics import LEVEL
from disco.keypoints.plots import add_key, draw_poses, show_picture
from disco.skeleton import Skeleton
from disco_pipelines.api import Examples, Results
from disco_pipelines.experiments.pose.extras import CASES, GALLERY, SKELETON
from disco_pipelines.experiments.pose.tables import has_whole_images, lines_of, rivals

_VIEW = (-0.5, 0.5, 0.5, -0.5)
_MOST_JOINTS = 140


def draw(results: Results) -> list[tuple[str, Figure]]:
    stored = results.examples(SKELETON)
    skeleton = Skeleton(stored.ids, np.argwhere(stored.columns["joined"]).tolist())
    if not (gallery := results.shown(GALLERY)):
        return []
    return [
        ("samples", _samples(results, gallery, skeleton)),
        ("calibration", _calibration(results, skeleton)),
    ]


def _samples(results: Results, gallery: Examples, skeleton: Skeleton) -> Figure:
    whole = has_whole_images(results)
    columns, names = gallery.columns, lines_of(results, whole=whole)
    labels = np.where(columns["observed"][..., None], columns["truth"], np.nan)
    rows = [row for row in rivals(results, whole=whole) if row in columns]
    shown = {"Labels": labels[:, None]} | {" ".join(names[row]): columns[row] for row in rows}
    figure = Figure(figsize=(2.3 * len(labels) + 0.4, 2.3 * len(shown) + 1), layout="constrained")
    grid = figure.subplots(len(shown), len(labels), squeeze=False)
    for panels, (title, poses) in zip(grid, shown.items(), strict=True):
        panels[0].set_ylabel(title)
        for axes, picture, each in zip(panels, columns["picture"], poses, strict=True):
            show_picture(axes, picture, _VIEW)
            draw_poses(axes, each, skeleton)
    for axes, (case,) in zip(grid[0], columns["case"], strict=True):
        axes.set_title(CASES[case], fontsize=11)
    add_key(figure, skeleton)
    figure.suptitle(
        f"{poses.shape[1]} samples on test images that were picked to show each case "
        f"(data: {gallery.data})"
    )
    return figure


def _calibration(results: Results, skeleton: Skeleton) -> Figure:
    names = skeleton.names[:_MOST_JOINTS]
    figure = Figure(figsize=(9, 2 + 0.25 * len(names)), layout="constrained")
    covered, wide = figure.subplots(1, 2, sharey=True)
    whole = has_whole_images(results)
    titles = lines_of(results, whole=whole)
    covered.axvline(100 * LEVEL, color="grey", linewidth=1)
    for (row, title), marker in zip(titles.items(), 10 * "x+s^oDv", strict=False):
        if not (examples := results.shown(row)):
            continue
        (low, high), truth = examples.columns["interval"].swapaxes(0, 1), examples.columns["truth"]
        hidden = np.broadcast_to(~examples.columns["observed"][..., None], truth.shape)
        for axes, values in (
            (covered, 100 * ((low <= truth) & (truth <= high))),
            (wide, high - low),
        ):
            means = np.ma.array(values, mask=hidden).mean((0, 2))[: len(names)]
            axes.plot(means, range(len(names)), marker, fillstyle="none", label=" ".join(title))
    covered.set_yticks(range(len(names)), names, parse_math=False)
    covered.set(xlim=(0, 100), ylim=(len(names) - 0.5, -0.5))
    covered.set_xlabel("Coordinates in their 80% interval (%)")
    wide.set(xlim=(0, None), xlabel="Mean width of that interval, in box sides")
    for axes in (covered, wide):
        axes.grid(axis="y", alpha=0.3)
    figure.legend(*wide.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.suptitle(
        f"Calibration by joint, on the test split's {'whole images' if whole else 'boxes'} "
        f"(data: {results.sweep.dataset.kind})"
    )
    return figure
