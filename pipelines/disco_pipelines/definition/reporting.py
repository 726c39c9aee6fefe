"""What an experiment supplies to its tables, its audit and the report."""

import math
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from numpy.typing import NDArray

from disco.errors import InputError
from disco.scoring.uncertainty import BLOCK, TIME, statistics, summarise
from disco_pipelines.definition.claims import Claim, Published
from disco_pipelines.definition.lines import selected_line
from disco_pipelines.definition.search_report import plot_curves, plot_search, search_table
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.names import file_name
from disco_pipelines.records.results import Results
from disco_pipelines.records.tables import Block, Metric, Table
from disco_pipelines.records.trials import SweepRow

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Columns = Mapping[str, NDArray]
"""The arrays of a per-example file, by name."""

Drawn = Iterable[tuple[str, "Figure"]]
"""Figures, each with the stem of its files."""

_DIGITS = 4
_UNDECLARED = (
    "Neighbouring test examples score alike, but the ± takes them as independent. That is right if "
    "they are merely sorted. If they are frames or days, return `Dataset(video=True)`; if they "
    "come in groups, let `score` return each one's `block`."
)


def plain_tables(results: Results) -> list[Table]:
    """A table of all rows and metrics under the experiment's name, and one for adaptive search."""
    sweep, metrics = results.sweep, _metrics(results)
    lines = [selected_line(results, row, row.name) for row in sweep.rows]
    block = Block(sweep.dataset.description, sweep.dataset.kind, lines, sweep.dataset.conditions)
    name, caption = sweep.experiment, f"{sweep.experiment}: test metrics ± standard error"
    first = next(iter(metrics), None)
    notes = [_UNDECLARED] if _seem_ordered(results) else []
    tables = [Table(name, caption, metrics, [block], notes, over_seeds=first, headline=True)]
    for row in _added_searches(results) if metrics else ():
        tables.append(search_table(file_name(f"{name}_{row.name}"), results, row, metrics))
    return tables


def _seem_ordered(results: Results) -> bool:
    """Whether time order, had it been declared, would double the error of a row's criterion."""
    for row in results.sweep.rows:
        shown = results.shown(row.name)
        if shown and not shown.video and not shown.columns.keys() & {BLOCK, TIME}:
            bar = summarise(shown.columns, ordered=True).get(row.criterion)
            if bar and (bar.too_few or (bar.sem or 0) > 2 * (bar.independent_sem or 0)):
                return True
    return False


def plain_figures(results: Results) -> Drawn:
    """A figure for each adaptive search."""
    for row in _added_searches(results):
        yield (
            file_name(row.name),
            plot_search(results, row.screening or row, Metric(row.criterion, row.criterion)),
        )


def search_tables(results: Results) -> list[Table]:
    """A table for each row whose settings `search.space` left to Optuna."""
    name, metrics = results.sweep.experiment, _metrics(results)
    return [
        search_table(file_name(f"{name}_search_{row.name}"), results, row, metrics[:1])
        for row, _ in _searched(results)
    ]


def search_figures(results: Results) -> Drawn:
    """The figures that every experiment gets: its learning curves, and those of `search_tables`."""
    if curves := plot_curves(results):
        yield "learning_curves", curves
    for row, part in _searched(results):
        figure = plot_search(results, part, Metric(row.criterion, row.criterion))
        yield file_name(f"search_{row.name}"), figure


def _added_searches(results: Results) -> list[SweepRow]:
    """The adaptive rows that `search_tables` does not cover."""
    covered = {row.name for row, _ in _searched(results)}
    rows = (row for row in results.sweep.rows if row.name not in covered)
    return [row for row in rows if (row.screening or row).configurations]


def _searched(results: Results) -> list[tuple[SweepRow, SweepRow]]:
    search = results.sweep.settings.get("search")
    ranged = isinstance(search, dict) and any((search.get("space") or {}).values())
    parts = ((row, row.screening or row) for row in results.sweep.rows)
    return [(row, part) for row, part in parts if part.configurations and ranged]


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
        return [*self.claims, *(claim for each in self.published for claim in each.claims())]


PLAIN = Reporting(draw=plain_figures)


def load_reporting(import_path: str) -> Reporting:
    try:
        return pkgutil.resolve_name(import_path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"cannot import the Reporting {import_path}: {error}") from error


def _metrics(results: Results) -> list[Metric]:
    """The criterion comes first. Only it gets a bold value, as only it is known to be a loss."""
    rows = results.sweep.rows
    shown = filter(None, (results.shown(row.name) for row in rows))
    means = {name: x.value for each in shown for name, x in statistics(each.columns).items()}
    criteria, metrics = {row.criterion for row in rows}, []
    for name in sorted(means.keys() | criteria, key=lambda name: (name not in criteria, name)):
        size = abs(mean) if math.isfinite(mean := means.get(name, 1)) and mean else 1
        decimals = max(0, _DIGITS - 1 - math.floor(math.log10(size)))
        metrics.append(Metric(name, name, decimals, decimals, min if name in criteria else None))
    return metrics
