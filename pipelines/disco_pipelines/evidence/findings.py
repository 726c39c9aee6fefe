"""Makes an experiment's tables and verdicts, in the form in which they are recorded."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from disco_pipelines.definition.experiment import Experiment
from disco_pipelines.definition.reporting import Reporting, plain_tables, search_tables
from disco_pipelines.records.examples import Cell, Examples, mean_cells
from disco_pipelines.records.params import describe_overrides
from disco_pipelines.records.results import Findings, Results
from disco_pipelines.records.settings import Settings
from disco_pipelines.records.tables import Block, Line, Table, file_name
from disco_pipelines.records.trials import Dataset
from disco_pipelines.reuse.imports import hash_modules


def make_findings(results: Results, reporting: Reporting) -> Findings:
    """Computes the tables from the per-example files, and judges the claims."""
    dataset, tables = results.sweep.dataset, list(reporting.tabulate(results))
    if all(table.name != results.folder.name for table in tables):
        tables.append(replace(plain_tables(results)[0], headline=False))
    tables = [_with_copies_marked(table, dataset) for table in (*tables, *search_tables(results))]
    if overrides := results.sweep.overrides:
        note = f"Made with {describe_overrides(overrides)}."
        tables = [replace(table, notes=[*table.notes, note]) for table in tables]
    return Findings(
        tables=_with_checked_sources(results, tables),
        published=_place_published(reporting, tables),
        verdicts=[claim.judge(results, tables) for claim in reporting.all_claims],
        departures=list(reporting.departures),
        restricted=list(map(file_name, reporting.restricted)) if dataset.sources else [],
    )


def findings_code(experiment: Experiment) -> str:
    """Returns the hash of the code that plans an experiment's rows, tabulates and checks them."""
    # A `Grid` has its trial's class as a field, and `rows` does not name it.
    kinds = (field.annotation for field in experiment.settings.model_fields.values())
    settings = (kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings))
    return hash_modules(f"{__package__}.checks", experiment.rows, experiment.reporting, *settings)


def _with_copies_marked(table: Table, dataset: Dataset) -> Table:
    """Notes data whose checksum is wrong or unchecked. Altered data do not count as original."""

    def computed_on_original(block: Block) -> bool:
        return block.data == "original" and not all(line.quoted for line in block.lines)

    if dataset.altered:
        blocks = [
            replace(block, data="substitute") if computed_on_original(block) else block
            for block in table.blocks
        ]
        note = f"These copies differ from the published files: {', '.join(dataset.altered)}."
        return replace(table, blocks=blocks, notes=[*table.notes, note])
    if dataset.unpacked and any(map(computed_on_original, table.blocks)):
        note = f"Read unpacked, and so not checked by a checksum: {', '.join(dataset.unpacked)}."
        return replace(table, notes=[*table.notes, note])
    return table


def _place_published(reporting: Reporting, tables: Sequence[Table]) -> dict[str, list[Table]]:
    """Puts each published table beside the first of ours that has its columns and a row of it."""
    beside: dict[str, list[Table]] = {table.name: [] for table in tables}
    for published in reporting.published:
        for table in tables:
            rows = {line.name for _, line in table.lines()}
            columns = {metric.name for metric in table.metrics}
            if rows & published.rows.keys() and columns >= published.tolerances.keys():
                beside[table.name].append(published.table(table.metrics))
                break
    return beside


def _with_checked_sources(results: Results, tables: Sequence[Table]) -> list[Table]:
    """Keeps a cell's files only if it is their plain mean, and makes their paths relative."""
    means = cache(lambda paths: mean_cells(list(map(Examples.read, paths))))

    def check_cell(metric: str, cell: Cell) -> Cell:
        plain = means(cell.sources).get(metric) if cell.sources else None
        if not plain or (plain.mean, plain.sem) != (cell.mean, cell.sem):
            return cell.with_sources([])
        return cell.with_sources([Path(results.name_of(path)) for path in cell.sources])

    def check_line(line: Line) -> Line:
        return replace(line, cells={k: check_cell(k, cell) for k, cell in line.cells.items()})

    def check_block(block: Block) -> Block:
        return replace(block, lines=list(map(check_line, block.lines)))

    return [replace(table, blocks=list(map(check_block, table.blocks))) for table in tables]
