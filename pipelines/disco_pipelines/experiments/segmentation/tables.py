"""The tables `segmentation` and `segmentation_classes`."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from disco.scoring.overlap import class_ious, mean_ious, value_and_error
from disco.scoring.uncertainty import BLOCK, CONFUSION
from disco_pipelines.evidence.examples import Cell
from disco_pipelines.evidence.results import Results
from disco_pipelines.evidence.table import Block, Line, Metric, Table
from disco_pipelines.experiments.segmentation.data import CLASSES
from disco_pipelines.experiments.segmentation.figures import draw_compatibility, draw_predictions
from disco_pipelines.experiments.segmentation.scoring import KERNELS
from disco_pipelines.experiments.structured import lines
from disco_pipelines.experiments.structured.settings import JOINT, LONGER, PIECEWISE, UNARY

_IOU = Metric("mean_iou", "Mean IoU (%)", 2, 2, max)
_METRICS = [
    _IOU,
    Metric("pixel_accuracy", "Pixels (%)", 2, 2, max),
    Metric("boundary_accuracy", "Near boundaries (%)", 2, 2, max),
    Metric("prob_loss", "ProbLoss", 4, 4),
]
_SLIDES = {UNARY: 61.476, JOINT: 64.060}
"""Schwing and Urtasun's (2015), as Ashuha's slides (2016) print them."""


def tabulate(results: Results, figures: Path) -> list[Table]:
    settings, name = results.sweep.settings, results.sweep.experiment
    classes, block = CLASSES[settings["data"]["source"]], settings["data"]["block"]
    draw_predictions(results, classes, {row: lines.LABELS[row] for row in (LONGER, JOINT)}, figures)
    draw_compatibility(results, classes, figures)
    blocks = lines.blocks(results, lines.LABELS)
    quoted = [
        Line(f"published_{row}", lines.LABELS[row], cells={_IOU.name: Cell(iou)}, quoted=True)
        for row, iou in _SLIDES.items()
    ]
    over = "images" if block == 1 else f"blocks of {block} frames"
    boundary = f"Near boundaries: within {settings['boundary']['radius']} pixel(s) of one."
    return [
        Table(
            name,
            f"Segmentation: test results ± standard error over {over}",
            _METRICS,
            [*blocks, Block("Published, on VOC with VGG-16", "original", quoted)],
            notes=[*_comparisons(results), *_kernels(results), boundary],
            over_seeds=_IOU,
            headline=True,
        ),
        Table(
            f"{name}_classes",
            "Segmentation: test IoU of each class, in per cent",
            [Metric(f"iou_{each}", each, sem_decimals=None, best=max) for each in classes],
            [
                replace(each, lines=[_by_class(results, classes, line) for line in each.lines])
                for each in blocks
            ],
        ),
    ]


def _confusion(results: Results, row: str) -> tuple[NDArray, NDArray] | None:
    if not (entry := results.sweep.row(row)) or not entry.selected:
        return None
    columns = results.examples(row, entry.selected).columns
    return columns[CONFUSION], columns[BLOCK]


def _by_class(results: Results, classes: tuple[str, ...], line: Line) -> Line:
    if not (found := _confusion(results, line.name)):
        return line
    cells = {
        f"iou_{name}": Cell(*value_and_error(ious), len(found[0]))
        for name, ious in zip(classes, class_ious(*found).T, strict=True)
        if not np.isnan(ious[0])
    }
    return replace(line, cells=cells, seeds=None, seed_means={})


def _comparisons(results: Results) -> Iterator[str]:
    for rows in ((JOINT, LONGER), (PIECEWISE, UNARY)):
        first, second = (_confusion(results, row) for row in rows)
        if first and second:
            gaps = mean_ious(*first) - mean_ious(*second)
            labels = " minus ".join(f"({lines.LABELS[row]})" for row in rows)
            text = f"{_IOU.title}, paired: {labels} is {gaps[0]:+.2f}"
            if len(gaps) > 1:
                low, high = np.nanpercentile(gaps[1:], [2.5, 97.5])
                text += f", with a 95% bootstrap interval of {low:+.2f} to {high:+.2f}"
            yield f"{text}."


def _kernels(results: Results) -> Iterator[str]:
    if results.examples_path(KERNELS).exists():
        learnt = results.examples(KERNELS)
        widths = np.exp(learnt.columns["log_widths"])
        for row, weight, width in zip(learnt.ids, learnt.columns["weights"], widths, strict=True):
            if row in lines.LABELS:
                yield (
                    f"{lines.LABELS[row]}: the spatial kernel has weight {weight[0]:.2f} and width "
                    f"{width[0]:.1f} pixels; the bilateral one {weight[1]:.2f}, {width[1]:.1f} "
                    f"pixels and {width[2]:.1f} levels."
                )
