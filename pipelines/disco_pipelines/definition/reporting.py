"""`Reporting`, by which an experiment supplies its tables, figures and claims, and the defaults."""

import math
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from numpy.typing import NDArray

from disco.error_bars import BLOCK, TIME, mean_and_sem, statistics, summarise
from disco.errors import InputError
from disco_pipelines.definition.claims import Claim, Published
from disco_pipelines.definition.lines import selected_line, steps_before
from disco_pipelines.definition.rows import is_baseline
from disco_pipelines.records.examples import Cell, Examples
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import describe
from disco_pipelines.records.tables import Block, Line, Metric, Table, file_name
from disco_pipelines.records.trials import Configuration, SweepRow

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Columns = Mapping[str, NDArray]
"""The arrays of a per-example file, by name."""

Drawn = Iterable[tuple[str, "Figure"]]
"""Figures, each with the stem of its files."""

_DIGITS = 4
_SYMBOLS = {"gamma": "γ", "beta": "β"}
_UNDECLARED = (
    "Neighbouring test examples score alike, but the ± takes them as independent. That is right if "
    "they are merely sorted. If they are frames or days, return `Dataset(video=True)`; if they "
    "come in groups, let `score` return each one's `block`."
)


def plain_tables(results: Results) -> list[Table]:
    """Returns a table of all rows and metrics, and one for each adaptive row."""
    sweep, metrics = results.sweep, _metrics(results)
    lines = [selected_line(results, row, row.name) for row in sweep.rows]
    block = Block(sweep.dataset.description, sweep.dataset.kind, lines, sweep.dataset.conditions)
    name, caption = sweep.experiment, f"{sweep.experiment}: test metrics ± standard error"
    first = next(iter(metrics), None)
    notes = [_UNDECLARED] if _seem_ordered(results) else []
    tables = [Table(name, caption, metrics, [block], notes, over_seeds=first, headline=True)]
    if metrics:
        for row in _adaptive_rows(results, by_search_key=False):
            tables.append(search_table(file_name(f"{name}_{row.name}"), results, row, metrics))
    return tables


def plain_figures(results: Results) -> Drawn:
    """Yields a figure for each adaptive row."""
    for row in _adaptive_rows(results, by_search_key=False):
        criterion = Metric(row.criterion, row.criterion)
        yield file_name(row.name), plot_search(results, row.screening or row, criterion)


@dataclass(frozen=True)
class Reporting:
    """How an experiment's results are shown and checked. Each part has a default.

    Attributes:
        tabulate: `tabulate(results)` returns the tables.
        draw: `draw(results)` yields Matplotlib figures, each with the stem of its files.
        recompute: `recompute(columns)` computes metrics again from the predictions and labels in
            a per-example file, for the audit to compare. It should share no code with `score`.
        export: `export(examples)` returns texts for `disco audit --export`, by their file's ending.
        published: Tables from a paper. The report shows them, and judges each of their numbers.
        claims: Statements that the results should bear out.
        departures: Sentences on where the experiment differs from its source.
        restricted: The stems of the per-example files and figures that show inputs. If the data
            come from a raw source, an archive leaves these out.
    """

    tabulate: Callable[[Results], Sequence[Table]] = plain_tables
    draw: Callable[[Results], Drawn] = lambda _: ()
    recompute: Callable[[Columns], Columns] = lambda _: {}
    export: Callable[[Examples], Mapping[str, str]] = lambda _: {}
    published: Sequence[Published] = ()
    claims: Sequence[Claim] = ()
    departures: Sequence[str] = ()
    restricted: Sequence[str] = ()

    @property
    def all_claims(self) -> list[Claim]:
        """Its claims, and one for each published number."""
        return [*self.claims, *(claim for table in self.published for claim in table.claims())]


PLAIN = Reporting(draw=plain_figures)


def load_reporting(import_path: str) -> Reporting:
    try:
        return pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the Reporting {import_path}: {error}") from error


def search_tables(results: Results) -> list[Table]:
    """Returns the tables that every experiment gets: one for each row that `search.space` tuned."""
    name, metrics = results.sweep.experiment, _metrics(results)
    return [
        search_table(file_name(f"{name}_search_{row.name}"), results, row, metrics[:1])
        for row in _adaptive_rows(results, by_search_key=True)
    ]


def search_figures(results: Results) -> Drawn:
    """Yields the figures that every experiment gets: learning curves, and any of `search.space`."""
    if curves := plot_curves(results):
        yield "learning_curves", curves
    for row in _adaptive_rows(results, by_search_key=True):
        criterion = Metric(row.criterion, row.criterion)
        yield file_name(f"search_{row.name}"), plot_search(results, row.screening or row, criterion)


def _adaptive_rows(results: Results, *, by_search_key: bool) -> list[SweepRow]:
    """Returns the rows that Optuna tuned: those of `search.space`, or else any others."""
    search = results.sweep.settings.get("search")
    has_ranges = isinstance(search, dict) and any((search.get("space") or {}).values())
    rows = [row for row in results.sweep.rows if (row.screening or row).configurations]
    return rows if has_ranges == by_search_key else []


def _metrics(results: Results) -> list[Metric]:
    """Returns a column for each metric. The criterion comes first, and alone has a best in bold."""
    rows = results.sweep.rows
    shown = filter(None, (results.shown(row.name) for row in rows))
    means = {name: x.value for own in shown for name, x in statistics(own.columns).items()}
    criteria, metrics = {row.criterion for row in rows}, []
    for name in sorted(means.keys() | criteria, key=lambda name: (name not in criteria, name)):
        mean = means.get(name, 1)
        size = abs(mean) if mean and math.isfinite(mean) else 1
        decimals = max(0, _DIGITS - 1 - math.floor(math.log10(size)))
        metrics.append(Metric(name, name, decimals, decimals, min if name in criteria else None))
    return metrics


def _seem_ordered(results: Results) -> bool:
    """Whether time order, had it been declared, would double the error of a row's criterion."""
    for row in results.sweep.rows:
        shown = results.shown(row.name)
        if shown and not shown.video and not shown.columns.keys() & {BLOCK, TIME}:
            bar = summarise(shown.columns, ordered=True).get(row.criterion)
            if bar and (bar.too_few or (bar.sem or 0) > 2 * (bar.independent_sem or 0)):
                return True
    return False


def search_table(
    name: str, results: Results, row: SweepRow | None, metrics: Sequence[Metric]
) -> Table:
    """Lists a search's configurations from best to worst. `metrics` starts with the criterion."""
    criterion, dataset, lines = metrics[0], results.sweep.dataset, []
    validation = replace(criterion, name=f"val_{criterion.name}", title="Validation")
    notes = [
        "Configurations are numbered in the order of their proposal. Only the best one meets "
        "the test split.",
        "A configuration that was stopped shows its first seed at that epoch.",
    ]
    if row and row.screening:
        lines.append(selected_line(results, row, "The best, trained in full"))
        notes.append("Configurations were screened, for part of the epochs and with one seed.")
        row = row.screening
    if row:
        numbered = list(enumerate(row.configurations, start=1))
        numbered.sort(key=lambda pair: (bool(pair[1].stopped_at), pair[1].loss or math.inf))
        lines += (_configuration_line(results, row, *pair, validation.name) for pair in numbered)
        if len(row.importance) > 1:
            notes.append(_describe_importance(row))
    return Table(
        name,
        f"Adaptive search: {criterion.title} on validation, ± SEM over seeds, and the winner's "
        "test metrics ± standard error",
        (replace(validation, decimals=max(2, criterion.decimals)), *metrics),
        [Block(dataset.description, dataset.kind, lines, dataset.conditions)],
        notes,
    )


def _describe_importance(row: SweepRow) -> str:
    shares = ", ".join(f"{_SYMBOLS.get(k, k)} {share:.0%}" for k, share in row.importance.items())
    count = sum(not tried.stopped_at and tried.loss is not None for tried in row.configurations)
    return f"Which settings mattered, by functional ANOVA of {count} configurations: {shares}."


def _configuration_line(
    results: Results, row: SweepRow, number: int, tried: Configuration, metric: str
) -> Line:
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
    if row.selected in tried.trials and results.sweep.row(row.name):  # A screening is not tested.
        best = selected_line(results, row, line.label, line.subscript)
        return replace(best, name=line.name, cells=cells | dict(best.cells), note="")
    return replace(line, cells=cells)


def _literal(name: object) -> str:
    """Escapes dollar signs, between which Matplotlib would read a formula."""
    return str(name).replace("$", r"\$")


def plot_search(results: Results, row: SweepRow, criterion: Metric) -> "Figure":
    """Plots the criterion on validation against each setting that an adaptive search varied."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(max(8, 3.5 * len(row.varied)), 4), layout="constrained")
    panels = figure.subplots(1, len(row.varied), sharey=True, squeeze=False)[0]
    scored = [tried for tried in row.configurations if tried.loss is not None]
    groups = {
        "mean over seeds": ("o", [tried for tried in scored if not tried.stopped_at]),
        "stopped early": ("x", [tried for tried in scored if tried.stopped_at]),
        "selected": ("*", [tried for tried in scored if row.selected in tried.trials]),
    }
    space = row.plan.space if row.plan else {}
    for axes, key in zip(panels, row.varied, strict=True):
        choices = isinstance(space[key], list)
        for label, (marker, group) in groups.items():
            x = [_literal(tried.values[key]) if choices else tried.values[key] for tried in group]
            y = [tried.loss or 0 for tried in group]
            axes.plot(x, y, marker, markersize=14 if marker == "*" else 6, label=label)
        share = f" (importance {row.importance[key]:.0%})" if len(row.importance) > 1 else ""
        axes.set_xlabel(_SYMBOLS.get(key, key) + share)
        if scored and not choices and space[key]["log"]:
            axes.set_xscale("log")
            axes.update_datalim([(space[key][end], scored[0].loss) for end in ("low", "high")])
            axes.tick_params(which="minor", labelbottom=False)
    panels[0].set_ylabel(f"validation {_literal(criterion.title)}")
    figure.legend(handles=panels[0].lines, loc="outside lower center", ncols=3, frameon=False)
    failed = len(row.configurations) - len(scored)
    data = results.sweep.dataset.kind
    figure.suptitle(f"Search of {_literal(row.name)}; {failed} failed (data: {data})")
    return figure


def plot_curves(results: Results) -> "Figure | None":
    """Plots each row's selected trial on validation, against its steps with any pre-training."""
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
                before, length = steps_before(results, trial), trial.steps / len(trial.epochs) or 1
                steps = [before + length * epoch["epoch"] for epoch in trial.epochs]
                values = [epoch.get("validation", {}).get(row.criterion) for epoch in trial.epochs]
                label = _literal(row.name) if part is row else None
                axes.plot(steps, values, style, color=palette(at % palette.N), label=label)
    criteria = " or ".join(dict.fromkeys(row.criterion for row in rows))
    axes.set(
        xlabel="steps, with any pre-training", ylabel=f"validation {_literal(criteria)}", xlim=0
    )
    # A poor first epoch must not squeeze the ends of the curves together.
    ends = [row.loss or 0 for row in rows]
    if min(ends) > 0 and axes.get_ylim()[1] > 1.5 * max(ends):
        axes.set_ylim(0.95 * min(axes.dataLim.y0, *ends), 1.5 * max(ends))
    dotted = "; dotted: trained for another length" if any(row.control for row in rows) else ""
    axes.set_title(f"Learning curves{dotted} (data: {results.sweep.dataset.kind})", fontsize=11)
    figure.legend(loc="outside right upper", frameon=False, fontsize=8)
    return figure
