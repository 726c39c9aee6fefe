"""The table `pose`, its figures, and what the audit recomputes. No paper has claims to judge."""

from collections.abc import Iterator
from itertools import cycle

import numpy as np
from matplotlib.figure import Figure

from disco.keypoints.metrics import LEVEL, PCK_RADIUS
from disco.keypoints.plots import add_legend, draw_poses, show_picture
from disco.skeleton import Skeleton
from disco_pipelines.api import (
    Block,
    Columns,
    Examples,
    Metric,
    Reporting,
    Results,
    Table,
    describe_gap,
    number,
    paired_difference,
    selected_line,
)
from disco_pipelines.experiments.pose.experiment import CASES, GALLERY, SKELETON, WHOLE, row_name

_PROB_LOSS = Metric("prob_loss", "ProbLoss", 3, 3)
_ERROR = Metric("joint_error", "Joint error", 4, 4)
_LABELS = {
    "marginal": "Ignoring the image",
    "base": "BASE",
    "gaussian": "Gaussian head",
    "disco": "DISCO",
}
_METRICS = [
    _PROB_LOSS,
    _ERROR,
    Metric("pck", "PCK (%)", 1, 1, max),
    Metric("coverage80", "In 80% interval (%)", 1, 1, best=None),
]

_VIEW = (-0.5, 0.5, 0.5, -0.5)
_MOST_JOINTS = 140


def _labels(results: Results, *, whole: bool) -> dict[str, tuple[str, str]]:
    """Returns the label and subscript of each row of whole images, or of boxes, in table order."""
    found = {}
    for row in reversed(results.sweep.rows):
        if (row.kind == WHOLE) == whole:
            kind, gamma = row.settings["kind"], row.settings["gamma"]
            found[row.name] = (_LABELS[kind], f"γ={number(gamma)}" if kind == "disco" else "")
    return found


def _main_rows(results: Results, *, whole: bool) -> tuple[str, str]:
    """Returns the rows of the largest γ, which all others are compared with, and the Gaussian."""
    gamma = max(results.sweep.settings["grid"]["gamma"])
    return row_name("disco", gamma, whole=whole), row_name("gaussian", whole=whole)


def _has_whole_images(results: Results) -> bool:
    """Returns whether the models are compared on whole images, which is then the headline."""
    return results.sweep.row(row_name("gaussian", whole=True)) is not None


def tabulate(results: Results) -> list[Table]:
    sweep, dataset = results.sweep, results.sweep.dataset
    boxes = "Boxes from the file, or made" if sweep.settings["data"]["path"] else "Boxes made"
    headings = {True: "Whole images", False: f"{boxes} from the labels"}
    blocks, notes = [], list[str]()
    for whole, heading in headings.items():
        titles = _labels(results, whole=whole)
        lines = [
            selected_line(results, row, label if whole else f"Given a box: {label}", subscript)
            for name, (label, subscript) in titles.items()
            if (row := sweep.row(name))
        ]
        blocks.append(
            Block(f"{heading}. {dataset.description}", dataset.kind, lines, dataset.conditions)
        )
        notes += _differences(results, whole=whole)
    headline = " on whole images, then given a box" if _has_whole_images(results) else ""
    table = Table(
        sweep.experiment,
        f"Keypoints{headline}: test scores ± standard error, in units of the box's side",
        _METRICS,
        blocks,
        notes=[*notes, *_caveats(results)],
        over_seeds=_PROB_LOSS,
        headline=True,
        featured=_main_rows(results, whole=_has_whole_images(results)),
    )
    return [table]


def _differences(results: Results, *, whole: bool) -> Iterator[str]:
    names = {row: " ".join(title).strip() for row, title in _labels(results, whole=whole).items()}
    main, _ = _main_rows(results, whole=whole)
    main_name = names.pop(main, "")
    for other in names:
        gaps = [paired_difference(results, main, other, m.name) for m in (_PROB_LOSS, _ERROR)]
        if gaps[0] and gaps[1]:
            yield (
                f"{'On whole images' if whole else 'Given a box'}, "
                f"{main_name} minus {names[other]}, paired: ProbLoss "
                f"{describe_gap(gaps[0], 3)}; joint error {describe_gap(gaps[1], 4)}."
            )


def _caveats(results: Results) -> Iterator[str]:
    data = results.sweep.settings["data"]
    if results.sweep.of_kind(WHOLE):
        yield "On whole images no label enters an input. The box is only the unit of distance."
        if data["path"]:
            yield "Where an image has several instances, such a model cannot know which is meant."
    source = "The boxes are made from the labels"
    if data["path"]:
        source = "A box is the file's, or else is made from the labels. Either way it is near them"
    yield (
        f"{source}, which gives part of the answer away. So each is jittered, by up to about "
        f"{data['jitter']['scale']:.0%} in size and {data['jitter']['shift']:.0%} in place."
    )
    yield (
        "Only labelled joints count. Joint error and PCK are of the samples' mean; PCK is the "
        f"share of joints within {PCK_RADIUS} of the box's side."
    )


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
    whole = _has_whole_images(results)
    columns, names = gallery.columns, _labels(results, whole=whole)
    labels = np.where(columns["observed"][..., None], columns["truth"], np.nan)
    rows = [row for row in _main_rows(results, whole=whole) if row in columns]
    shown = {"Labels": labels[:, None]} | {" ".join(names[row]): columns[row] for row in rows}
    figure = Figure(figsize=(2.3 * len(labels) + 0.4, 2.3 * len(shown) + 1), layout="constrained")
    grid = figure.subplots(len(shown), len(labels), squeeze=False)
    for panels, (title, poses) in zip(grid, shown.items(), strict=True):
        panels[0].set_ylabel(title)
        for axes, picture, drawn in zip(panels, columns["picture"], poses, strict=True):
            show_picture(axes, picture, _VIEW)
            draw_poses(axes, drawn, skeleton)
    for axes, (case,) in zip(grid[0], columns["case"], strict=True):
        axes.set_title(CASES[case], fontsize=11)
    add_legend(figure, skeleton)
    figure.suptitle(
        f"{poses.shape[1]} samples on test images that were picked to show each case "
        f"(data: {gallery.data})"
    )
    return figure


def _calibration(results: Results, skeleton: Skeleton) -> Figure:
    names = skeleton.names[:_MOST_JOINTS]
    figure = Figure(figsize=(9, 2 + 0.25 * len(names)), layout="constrained")
    covered, wide = figure.subplots(1, 2, sharey=True)
    whole = _has_whole_images(results)
    titles = _labels(results, whole=whole)
    covered.axvline(100 * LEVEL, color="grey", linewidth=1)
    for (row, title), marker in zip(titles.items(), cycle("x+s^oDv")):
        if not (examples := results.shown(row)):
            continue
        (low, high), truth = examples.columns["interval"].swapaxes(0, 1), examples.columns["truth"]
        hidden = np.broadcast_to(~examples.columns["observed"][..., None], truth.shape)
        inside = 100 * ((low <= truth) & (truth <= high))
        for axes, values in ((covered, inside), (wide, high - low)):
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


def recompute(columns: Columns) -> Columns:
    """Computes the metrics again from the stored predictions, with no code of `score`."""
    if "interval" not in columns:
        return {}
    truth, observed = columns["truth"], columns["observed"]
    errors = np.linalg.norm(columns["mean"] - truth, axis=-1)
    low, high = columns["interval"].swapaxes(0, 1)
    of_joints = {
        "joint_error": errors,
        "pck": 100 * (errors <= 0.1),
        "coverage80": 100 * np.mean((low <= truth) & (truth <= high), axis=-1),
    }
    means = {name: np.mean(values, axis=1, where=observed) for name, values in of_joints.items()}
    return means | {f"weight_{name}": observed.sum(1) for name in of_joints}


REPORTING = Reporting(tabulate, draw, recompute, restricted=(GALLERY, "samples"))
