"""Makes an experiment's tables and verdicts, in the form in which they are recorded."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from pathlib import Path

from disco_pipelines.definition.experiment import Experiment
from disco_pipelines.definition.imports import hash_modules
from disco_pipelines.definition.reporting import Reporting, plain_tables, search_tables
from disco_pipelines.definition.rows import record_row
from disco_pipelines.records.examples import Cell, Examples, mean_cells
from disco_pipelines.records.names import file_name
from disco_pipelines.records.params import describe_overrides
from disco_pipelines.records.results import Findings, Results
from disco_pipelines.records.settings import Settings
from disco_pipelines.records.tables import Block, Line, Table
from disco_pipelines.records.trials import REFIT, Dataset


def find(results: Results, reporting: Reporting) -> Findings:
    tables = list(reporting.tabulate(results))
    if all(table.name != results.folder.name for table in tables):
        tables.append(replace(plain_tables(results)[0], headline=False))
    tables += search_tables(results)
    tables = [_with_copies_marked(table, results.sweep.dataset) for table in tables]
    if overrides := results.sweep.overrides:
        note = f"Made with {describe_overrides(overrides)}."
        tables = [replace(table, notes=[*table.notes, note]) for table in tables]
    return Findings(
        tables=list(_with_plain_sources(results, tables)),
        published=dict(_published(reporting, tables)),
        verdicts=[claim.judge(results, tables) for claim in reporting.all_claims],
        departures=list(reporting.departures),
        restricted=list(map(file_name, reporting.restricted))
        if results.sweep.dataset.sources
        else [],
    )


def findings_code(experiment: Experiment) -> str:
    """The hash of the code that plans an experiment's rows, makes its tables, and checks them."""
    # A `Grid` has its trial's class as a field, and `rows` does not name it.
    kinds = (field.annotation for field in experiment.settings.model_fields.values())
    settings = (kind for kind in kinds if isinstance(kind, type) and issubclass(kind, Settings))
    checks = f"{__package__}.code_checks"
    return hash_modules(find, checks, experiment.rows, experiment.reporting, *settings)


def recorded_settings(results: Results, experiment: Experiment) -> Settings:
    """The sweep's settings as the installed code reads them, with the defaults of newer keys."""
    return experiment.settings.model_validate_json(json.dumps(results.sweep.settings))


def with_plans(results: Results, experiment: Experiment) -> Results:
    """The same results, with each row's kind and plan, which the first release did not record."""
    results = Results(results.folder)
    if lacking := [row for row in results.sweep.rows if not row.plan and not row.kind]:
        rows = experiment.planned_rows(recorded_settings(results, experiment))
        planned = {row.name: record_row(row) for row in rows}
        for row in lacking:
            known = planned.get(row.name)
            row.kind, row.plan = (known.kind, known.plan) if known else (REFIT, None)
    return results


def _with_copies_marked(table: Table, dataset: Dataset) -> Table:
    """An experiment may call a block original, but not if it was computed from an altered copy."""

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


def _published(reporting: Reporting, tables: Sequence[Table]) -> Iterator[tuple[str, list[Table]]]:
    """A published table stands beside the first of ours that shares its columns and a row."""
    left = list(reporting.published)
    for table in tables:
        rows = {line.name for block in table.blocks for line in block.lines}
        columns = {metric.name for metric in table.metrics}
        beside = [p for p in left if rows & p.rows.keys() and columns >= p.tolerances.keys()]
        left = [each for each in left if each not in beside]
        yield table.name, [each.table(table.metrics) for each in beside]


def _with_plain_sources(results: Results, tables: Sequence[Table]) -> Iterator[Table]:
    """Keeps a cell's files only if it is their plain mean, and names them within the results."""
    means = cache(lambda paths: mean_cells(list(map(Examples.read, paths))))

    def cell(metric: str, each: Cell) -> Cell:
        plain = means(each.sources).get(metric) if each.sources else None
        same = plain and (plain.mean, plain.sem) == (each.mean, each.sem)
        return each.with_sources([Path(results.name_of(path)) for path in each.sources if same])

    def line(each: Line) -> Line:
        return replace(each, cells={name: cell(name, c) for name, c in each.cells.items()})

    for table in tables:
        blocks = [replace(block, lines=list(map(line, block.lines))) for block in table.blocks]
        yield replace(table, blocks=blocks)
