"""The tables `segmentation` and `segmentation_classes`."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from disco.scoring.uncertainty import CONFUSION, Statistic, class_ious
from disco_pipelines.api import (
    Block,
    Columns,
    Line,
    Metric,
    Published,
    Results,
    Table,
    Within,
    mean_cells,
)
from disco_pipelines.experiments.segmentation.data import CLASSES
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
PUBLISHED = Published(
    f"{lines.SLIDES}: VOC with VGG-16",
    {_IOU.name: Within(points=3)},
    {UNARY: f"{lines.LABELS[UNARY]} | | 61.476", JOINT: f"{lines.LABELS[JOINT]} | | 64.060"},
)
"""Schwing and Urtasun's (2015), as Ashuha's slides (2016) print them."""


def tabulate(results: Results) -> list[Table]:
    settings, name = results.sweep.settings, results.sweep.experiment
    classes = CLASSES[settings["data"]["source"]]
    blocks = lines.blocks(results, lines.LABELS)
    quoted = [PUBLISHED.line(row, f"published_{row}") for row in PUBLISHED.rows]
    gaps = lines.comparisons(results, lines.LABELS, [(JOINT, LONGER), (PIECEWISE, UNARY)], _IOU)
    boundary = f"Near boundaries: within {settings['boundary']['radius']} pixel(s) of one."
    return [
        Table(
            name,
            "Segmentation: test results ± standard error",
            _METRICS,
            [*blocks, Block("Published, on VOC with VGG-16", "original", quoted)],
            notes=[*gaps, *_kernels(results), boundary],
            over_seeds=_IOU,
            headline=True,
            featured=[JOINT, LONGER],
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


def _by_class(results: Results, classes: tuple[str, ...], line: Line) -> Line:
    def ious(columns: Columns) -> dict[str, Statistic]:
        found = zip(classes, class_ious(columns[CONFUSION]), strict=True)
        return {f"iou_{name}": iou for name, iou in found if not np.isnan(iou.value)}

    seeds = results.shown_seeds(line.name)
    return replace(line, cells=mean_cells(seeds, ious), over_seeds={}) if seeds else line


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
