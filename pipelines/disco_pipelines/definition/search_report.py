"""What a search did: an adaptive one's table and figure, and all rows' learning curves."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from disco.scoring.uncertainty import mean_and_sem
from disco_pipelines.definition.baseline import is_baseline
from disco_pipelines.definition.budgets import steps_before
from disco_pipelines.definition.lines import selected_line
from disco_pipelines.records.examples import Cell
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import describe
from disco_pipelines.records.tables import Block, Line, Metric, Table
from disco_pipelines.records.trials import Configuration, SweepRow

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SYMBOLS = {"gamma": "γ", "beta": "β"}


def search_table(
    name: str, results: Results, row: SweepRow | None, metrics: Sequence[Metric]
) -> Table:
    """Lists a search's configurations from best to worst. `metrics` starts with the criterion."""
    in_full = row if row and row.screening else None
    row, decimals = row and (row.screening or row), max(2, metrics[0].decimals)
    validation = replace(
        metrics[0], name=f"val_{metrics[0].name}", title="Validation", decimals=decimals
    )
    numbered = list(enumerate(row.configurations if row else [], start=1))
    numbered.sort(key=lambda pair: (bool(pair[1].stopped_at), pair[1].loss or math.inf))
    shown = [_line(results, row, *pair, validation.name) for pair in numbered if row]
    if in_full:
        shown.insert(0, selected_line(results, in_full, "The best, trained in full"))
    dataset = results.sweep.dataset
    return Table(
        name,
        f"Adaptive search: {metrics[0].title} on validation, ± SEM over seeds, and the winner's "
        "test metrics ± standard error",
        (validation, *metrics),
        [Block(dataset.description, dataset.kind, shown, dataset.conditions)],
        notes=(
            "Configurations are numbered in the order of their proposal. Only the best one meets "
            "the test split.",
            "A configuration that was stopped shows its first seed at that epoch.",
            *["Configurations were screened, for part of the epochs and with one seed."]
            * bool(in_full),
            *_what_mattered(row),
        ),
    )


def _what_mattered(row: SweepRow | None) -> list[str]:
    if not row or len(row.importance) < 2:
        return []
    shares = ", ".join(f"{_SYMBOLS.get(k, k)} {share:.0%}" for k, share in row.importance.items())
    whole = sum(not each.stopped_at and each.loss is not None for each in row.configurations)
    return [f"Which settings mattered, by functional ANOVA of {whole} configurations: {shares}."]


def _line(results: Results, row: SweepRow, number: int, tried: Configuration, metric: str) -> Line:
    values = {_SYMBOLS.get(key, key): value for key, value in tried.values.items()}
    subscript = ", ".join(describe(values, values))
    line = Line(f"configuration{number}", f"No. {number}:", subscript, trials=tried.trials)
    if tried.loss is None:
        errors = filter(None, (results.trial(trial).error for trial in tried.trials))
        return replace(line, note=next(errors, "not finite on validation"))
    if tried.stopped_at:
        subscript = f"{line.subscript}; stopped at epoch {tried.stopped_at}"
        return replace(line, subscript=subscript, cells={metric: Cell(tried.loss, None, 1)})
    losses = [row.validation[trial][row.criterion] for trial in tried.trials]
    cells = {metric: Cell(*mean_and_sem(losses), len(losses))}  # type: ignore[arg-type]
    if row.selected in tried.trials and results.sweep.row(row.name):  # Screening meets no test.
        best = selected_line(results, row, line.label, line.subscript)
        return replace(best, name=line.name, cells=cells | dict(best.cells), note="")
    return replace(line, cells=cells)


def _plain(name: object) -> str:
    """Matplotlib would read what lies between dollar signs as a formula."""
    return str(name).replace("$", r"\$")


def plot_search(results: Results, row: SweepRow, criterion: Metric) -> "Figure":
    """Plots the criterion on validation against each setting that an adaptive search varied."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(8, 3.5 * len(row.varied)), 4), layout="constrained")
    panels = figure.subplots(1, len(row.varied), sharey=True, squeeze=False)[0]
    scored = [each for each in row.configurations if each.loss is not None]
    groups = {
        "mean over seeds": ("o", [each for each in scored if not each.stopped_at]),
        "stopped early": ("x", [each for each in scored if each.stopped_at]),
        "selected": ("*", [each for each in scored if row.selected in each.trials]),
    }
    space = row.plan.space if row.plan else {}
    for axes, key in zip(panels, row.varied, strict=True):
        choices = isinstance(space[key], list)
        for label, (marker, group) in groups.items():
            x = [_plain(each.values[key]) if choices else each.values[key] for each in group]
            y = [each.loss or 0 for each in group]
            axes.plot(x, y, marker, markersize=14 if marker == "*" else 6, label=label)
        share = f" (importance {row.importance[key]:.0%})" if len(row.importance) > 1 else ""
        axes.set_xlabel(_SYMBOLS.get(key, key) + share)
        if scored and not choices and space[key]["log"]:
            axes.set_xscale("log")
            axes.update_datalim([(space[key][end], scored[0].loss) for end in ("low", "high")])
            axes.tick_params(which="minor", labelbottom=False)
    panels[0].set_ylabel(f"validation {_plain(criterion.title)}")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=3, frameon=False)
    failed = len(row.configurations) - len(scored)
    data = results.sweep.dataset.kind
    figure.suptitle(f"Search of {_plain(row.name)}; {failed} failed (data: {data})")
    return figure


def plot_curves(results: Results) -> "Figure | None":
    """Each row's selected trial on validation, against its steps with any pre-training."""
    from matplotlib import colormaps
    from matplotlib.figure import Figure

    rows = [row for row in results.sweep.rows if row.loss is not None and not is_baseline(row)]
    if all(len(results.trial(str(row.selected)).epochs) < 2 for row in rows):
        return None
    figure = Figure(figsize=(9, max(4, 0.22 * len(rows))), layout="constrained")
    axes, palette = figure.subplots(), colormaps["tab10" if len(rows) <= 10 else "tab20"]
    for at, row in enumerate(rows):
        marker = ".x+"[at // palette.N % 3]  # Tells rows apart once the colours repeat.
        for part, style in ((row, f"{marker}-"), (row.control, ":")):
            if part and part.selected:
                trial = results.trial(part.selected)
                before, each = steps_before(results, trial), trial.steps / len(trial.epochs) or 1
                steps = [before + each * epoch["epoch"] for epoch in trial.epochs]
                values = [epoch.get("validation", {}).get(row.criterion) for epoch in trial.epochs]
                label = _plain(row.name) if part is row else None
                axes.plot(steps, values, style, color=palette(at % palette.N), label=label)
    criteria = " or ".join(dict.fromkeys(row.criterion for row in rows))
    axes.set(xlabel="steps, with any pre-training", ylabel=f"validation {_plain(criteria)}", xlim=0)
    # A poor first epoch must not squeeze the ends of the curves together.
    ends = [row.loss or 0 for row in rows]
    if min(ends) > 0 and axes.get_ylim()[1] > 1.5 * max(ends):
        axes.set_ylim(0.95 * min(axes.dataLim.y0, *ends), 1.5 * max(ends))
    controls = "; dotted: trained for another length" * any(row.control for row in rows)
    axes.set_title(f"Learning curves{controls} (data: {results.sweep.dataset.kind})", fontsize=11)
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure
