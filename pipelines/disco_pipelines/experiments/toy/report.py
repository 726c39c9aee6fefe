"""The table `toy` and its contour plot, and what the DISCO Nets paper prints and claims of them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray
from scipy.stats import norm

from disco_pipelines.api import (
    Block,
    Claim,
    Drawn,
    Gap,
    Metric,
    Published,
    Reporting,
    Results,
    Table,
    Within,
    describe_gap,
    paired_difference,
    selected_line,
)
from disco_pipelines.experiments.toy.experiment import FITTED

_SOURCE = "DISCO Nets, Table 1"
_A, _B = "trained_delta_a", "trained_delta_b"
_TABLE_1 = Published(
    _SOURCE,
    dict.fromkeys(("delta_a", "delta_b"), Within(share=0.1)),
    {
        _A: "Trained with Δ_A | | 11.6 ± 0.287 | 13.7 ± 0.331",
        _B: "Trained with Δ_B | | 12.1 ± 0.305 | 11.0 ± 0.257",
    },
)

_LOSSES = {"delta_a": "Δ_A", "delta_b": "Δ_B"}


def tabulate(results: Results) -> list[Table]:
    sweep, names, gaussians = results.sweep, list(_LOSSES.values()), _fitted(results)
    lines = [
        replace(selected_line(results, row, f"Trained with {name}"), note=_parameters(gaussian))
        for row, name, gaussian in zip(sweep.rows, names, gaussians, strict=True)
    ]
    table = Table(
        "toy",
        "A Gaussian fitted to a mixture: test energy score ± standard error (the paper's Table 1)",
        [Metric(loss, f"Task {name}", decimals=3) for loss, name in _LOSSES.items()],
        [Block(sweep.dataset.description, sweep.dataset.kind, lines)],
        notes=_paired(results),
        headline=True,
    )
    return [table]


def _fitted(results: Results) -> list[dict[str, Any]]:
    fitted = results.examples(FITTED).columns
    pairs = zip(fitted["mean"], fitted["std"], strict=True)
    return [{"weight": 1, "mean": mean, "std": std} for mean, std in pairs]


def _parameters(gaussian: Mapping[str, Any]) -> str:
    return "its best seed has μ = ({:z.2f}, {:z.2f}), σ = ({:.2f}, {:.2f})".format(
        *gaussian["mean"], *gaussian["std"]
    )


def _paired(results: Results) -> list[str]:
    """Describes the paired differences, which are precise as both models share points and noise."""
    rows = [row.name for row in results.sweep.rows]
    return [
        f"Under {name}, the other loss's model is behind by {describe_gap(gap, 4)}."
        for (loss, name), own, other in zip(_LOSSES.items(), rows, rows[::-1], strict=True)
        if (gap := paired_difference(results, other, own, loss))
    ]


def draw(results: Results) -> Drawn:
    mixture, fits = results.sweep.settings["data"]["components"], _fitted(results)
    means, stds = (np.array([part[key] for part in (*mixture, *fits)]) for key in ("mean", "std"))
    ends = zip((means - 2.7 * stds).min(0), (means + 2.7 * stds).max(0), strict=True)
    plane = np.stack(np.meshgrid(*(np.linspace(low, high, 300) for low, high in ends)), axis=-1)

    def density(components: Sequence[Mapping[str, Any]]) -> NDArray:
        parts = [c["weight"] * norm.pdf(plane, c["mean"], c["std"]).prod(-1) for c in components]
        return np.sum(parts, axis=0)

    figure = Figure(figsize=(6, 5.5), layout="constrained")
    axes = figure.subplots()
    labels = ("data", r"trained with $\Delta_A$", r"trained with $\Delta_B$")
    styles = (("black", "solid"), ("tab:red", "solid"), ("tab:green", "dashed"))
    for shown, label, (colour, style) in zip(
        (mixture, *([fit] for fit in fits)), labels, styles, strict=True
    ):
        values = density(shown)
        levels = values.max() * np.array([0.1, 0.4, 0.8])
        axes.contour(*plane.transpose(2, 0, 1), values, levels, colors=colour, linestyles=style)
        axes.plot([], [], color=colour, linestyle=style, label=label)
    axes.set(xlabel="$x_1$", ylabel="$x_2$", aspect="equal")
    axes.set_title("Density at 10, 40 and 80% of its peak (data: synthetic)")
    figure.legend(loc="outside lower center", ncols=3, frameon=False)
    yield "contours", figure


REPORTING = Reporting(
    tabulate,
    draw,
    published=[_TABLE_1],
    claims=(
        Claim(
            "own_loss_a",
            _SOURCE,
            "Task A is best met by training with Δ_A.",
            Gap("delta_a", [(_A, _B)]),
        ),
        Claim(
            "own_loss_b",
            _SOURCE,
            "Task B is best met by training with Δ_B.",
            Gap("delta_b", [(_B, _A)]),
        ),
    ),
    departures=[
        "The paper does not give its mixture, sample counts or grid, so these are ours.",
        "The wrong loss costs about 1% on our mixture, and 4% and 25% on the paper's. "
        "Ours was not tuned to match.",
    ],
)
