"""The table `tabular`, its figure, and what the audit recomputes."""

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import NDArray

from disco_pipelines.api import (
    REFIT,
    Block,
    Columns,
    Drawn,
    Line,
    Metric,
    Reporting,
    Results,
    SweepRow,
    Table,
    describe_gap,
    number,
    paired_difference,
    selected_line,
)
from disco_pipelines.experiments.tabular.experiment import BASELINE

_MOST_TARGETS, _MOST_ROWS = 4, 60


def tabulate(results: Results) -> list[Table]:
    sweep, baseline = results.sweep, results.examples(BASELINE).cells()
    lines = [
        Line(BASELINE, "Ignoring the inputs", cells=baseline),
        *(selected_line(results, row, "DISCO", _subscript(results, row)) for row in sweep.rows),
    ]
    # The targets may be of any size, so the digits follow the baseline's score.
    decimals = int(np.clip(3 - np.floor(np.log10(abs(baseline["prob_loss"].mean) or 1)), 0, 12))
    score = Metric("prob_loss", "Energy score", decimals, decimals)
    best = _best_row(results)
    gap = best and paired_difference(results, best, BASELINE, "prob_loss")
    note = f"{best} is best on validation. Its energy score minus the baseline's is"
    notes = [f"{note} {describe_gap(gap, decimals)}."] if gap else []
    if "mae" not in baseline:
        notes.append("γ and β act on numbers alone, so they make no difference to these labels.")
    metrics = [
        score,
        Metric("mae", "Median's error", decimals, decimals),
        Metric("coverage90", "In 90% interval (%)", 1, 1, best=None),
        Metric("accuracy", "Labels right (%)", 1, 1, best=max),
    ]
    table = Table(
        sweep.experiment,
        "A table's targets: test scores ± standard error, in the targets' units",
        [metric for metric in metrics if metric.name in baseline],
        [Block(sweep.dataset.description, sweep.dataset.kind, lines)],
        notes=notes,
        over_seeds=score,
        headline=True,
        featured=[best, BASELINE] if best else [],
    )
    return [table]


def draw(results: Results) -> Drawn:
    best = _best_row(results)
    examples = results.shown(best) if best else None
    if not examples:
        return
    ends, truth = (examples.columns[name][:_MOST_ROWS] for name in ("quantiles", "truth"))
    drawn = np.flatnonzero(~_are_labels(examples.columns))[:_MOST_TARGETS]
    if not len(drawn):
        return
    names = results.sweep.settings["data"]["targets"] or ["y1", "y2"]
    figure = Figure(figsize=(8, 1 + 2.2 * len(drawn)), layout="constrained")
    panels = figure.subplots(len(drawn), sharex=True, squeeze=False)[:, 0]
    for at, axes in zip(drawn, panels, strict=True):
        order, places = ends[:, 1, at].argsort(), np.arange(1, len(truth) + 1)
        low, middle, high = ends[order, :, at].T
        axes.vlines(places, low, high, "tab:red", alpha=0.4, linewidth=3, label="90% interval")
        axes.plot(places, middle, "_", color="tab:red", label="median")
        axes.plot(places, truth[order, at], ".", color="tab:blue", label="truth")
        axes.set_ylabel(names[at], parse_math=False)
    axes.set_xlabel(f"The first {len(truth)} test rows, ordered by their median")
    figure.suptitle(f"{best} (data: {examples.data})")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    yield "intervals", figure


def recompute(columns: Columns) -> Columns:
    if "quantiles" not in columns:
        return {}
    (low, middle, high), truth = columns["quantiles"].swapaxes(0, 1), columns["truth"]
    labels = _are_labels(columns)
    values = {
        "mae": abs(middle - truth)[:, ~labels],
        "coverage90": 100 * ((low <= truth) & (truth <= high))[:, ~labels],
        "accuracy": 100 * (middle == truth)[:, labels],
    }
    return {name: cells.mean(1) for name, cells in values.items() if cells.size}


def _are_labels(columns: Columns) -> NDArray:
    return columns.get("is_label", np.zeros_like(columns["truth"]))[0].astype(bool)


def _subscript(results: Results, row: SweepRow) -> str:
    if "gamma" in row.varied:
        gamma = "γ searched"
    else:
        settings = row.settings or results.trial(row.trials[0]).identity.settings
        gamma = f"γ={number(settings['gamma'])}"
    return f"{gamma}, refitted" if row.kind == REFIT else gamma


def _best_row(results: Results) -> str | None:
    losses = {
        row.name: row.validation[row.selected]["prob_loss"] or 0
        for row in results.sweep.rows
        if row.selected in row.validation and row.selected
    }
    return min(losses, key=losses.__getitem__, default=None)


REPORTING = Reporting(tabulate, draw, recompute)
