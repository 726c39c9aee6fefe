"""The page of `disco evaluate`: for each target, its scores, calibration, and error by spread."""

import base64
import io
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from jinja2 import Environment, PackageLoader
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray
from torch import Tensor

from disco.files import atomic
from disco.generative.tabular.estimator import TableModel
from disco.scoring.coefficients import energy_score
from disco.scoring.uncertainty import TOO_FEW
from disco.tables.labelled import Labelled
from disco.tables.scores import gathered, paired, score_rows, with_roles
from disco.training.batches import Batch, as_batch
from disco.training.noise import Noise
from disco_pipelines.cli.score_table import score_cells

_MOST_DRAWN, _BINS, _ROWS_IN_A_BIN = 24, 10, 20


def examine(model: TableModel, rows: Labelled, count: int, seed: int) -> tuple[Batch, Batch]:
    """Each row's scores; and its details (N, D) for each target, with any roles."""
    scores, details, truths = [], [], torch.tensor(rows.target)
    chunks = map(torch.tensor, model.coded_samples(rows.inputs, count, seed))
    for samples, places in paired(chunks, torch.arange(len(truths))):
        scores.append(score_rows(samples, truth := truths[places], model.network_.classes))
        below, up_to = ((test(truth[:, None])).sum(1) for test in (samples.lt, samples.le))
        # Among samples that equal it, as for counts, the truth takes any place alike.
        among = (Noise(places, "ranks").uniform(truth.shape[1]) + 1) / 2
        details.append(
            {
                "crps": energy_score(samples.mT[..., None], truth[..., None]),
                "rank": (below + among * (up_to - below + 1)) / (count + 1),
                "variance": samples.var(1),
                "miss": (samples.mean(1) - truth).square(),
            }
        )
    roles = as_batch(rows.roles)
    return with_roles(gathered(scores), roles), {**gathered(details), **roles}


def write_page(
    path: Path, model: TableModel, title: str, scores: Batch, details: Batch, notes: Sequence[str]
) -> None:
    weights = details.get("weight", torch.ones(len(details["rank"]))).numpy()
    numeric = [at for at, count in enumerate(model.network_.classes) if not count]
    targets = [
        {
            "name": name,
            "kind": model.network_.supports[at].describe(),
            "cells": score_cells(with_roles(_own_scores(scores, details, at), details)),
            "figure": _figure(details, at, weights) if at in numeric[:_MOST_DRAWN] else None,
        }
        for at, name in enumerate(model.target_names_)
    ]
    pages = Environment(loader=PackageLoader("disco_pipelines", "cli"), autoescape=True)
    about = {"title": title, "rows": len(weights), "trained_on": model.trained_on_, "notes": notes}
    text = pages.get_template("evaluation.html.jinja").render(
        cells=score_cells(scores), targets=targets, numbers=len(numeric), too_few=TOO_FEW, **about
    )
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")


def _own_scores(scores: Batch, details: Batch, at: int) -> dict[str, Tensor]:
    (low, middle, high), truth = scores["quantiles"][..., at].T, scores["truth"][:, at]
    if "is_label" in scores and scores["is_label"][0, at]:
        return {"accuracy": 100.0 * (middle == truth)}
    return {
        "prob_loss": details["crps"][:, at],
        "mae": (middle - truth).abs(),
        "coverage90": 100.0 * ((low <= truth) & (truth <= high)),
    }


def _figure(details: Batch, at: int, weights: NDArray) -> str:
    """A PNG file, in base 64."""
    rank, variance, miss = (details[key][:, at].numpy() for key in ("rank", "variance", "miss"))
    figure = Figure(figsize=(9.6, 3.1), layout="constrained")
    intervals, ranks, errors = figure.subplots(1, 3)
    levels = np.linspace(0, 1, 21)
    inside = [np.average(abs(rank - 0.5) <= level / 2, weights=weights) for level in levels]
    _beside_diagonal(intervals, 100 * levels, 100 * np.array(inside))
    intervals.set(title="Calibration", xlabel="Interval's level (%)", ylabel="Rows inside (%)")
    ranks.hist(100 * rank, _BINS, range=(0, 100), weights=100 * weights / weights.sum(), rwidth=0.9)
    ranks.axhline(100 / _BINS, color="grey", linestyle="--")
    ranks.set(title="Where the truth falls", xlabel="Samples below it (%)", ylabel="Rows (%)")
    order = variance.argsort()[weights[variance.argsort()] > 0]
    bins = np.array_split(order, np.clip(len(order) // _ROWS_IN_A_BIN, 1, _BINS))
    means = (
        [np.average(v[each], weights=weights[each]) for each in bins] for v in (variance, miss)
    )
    _beside_diagonal(errors, *map(np.sqrt, means))
    errors.set(title="Error against spread", xlabel="Samples' deviation", ylabel="Mean's RMS error")
    figure.savefig(content := io.BytesIO(), format="png", dpi=130)
    return base64.b64encode(content.getvalue()).decode()


def _beside_diagonal(axes: Axes, claimed: NDArray, found: NDArray) -> None:
    axes.axline((0, 0), slope=1, color="grey", linestyle="--")
    axes.plot(claimed, found, marker=".")
    axes.locator_params(nbins=5)
