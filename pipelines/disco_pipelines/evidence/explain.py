"""`disco audit --explain`: traces a row of a table to its files, trials and provenance."""

import time
from collections.abc import Iterator

from disco.errors import InputError
from disco_pipelines.evidence.audit import Audit
from disco_pipelines.evidence.case import Case
from disco_pipelines.records.examples import Cell
from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.results import Results, Runs
from disco_pipelines.records.settings import flatten
from disco_pipelines.records.tables import Line
from disco_pipelines.records.trials import Trial


def explain_row(audit: Audit, table_name: str, row: str) -> Iterator[str]:
    tables = {table.name: (case, table) for case in audit.cases() for table in case.findings.tables}
    if table_name not in tables:
        raise InputError(
            f"{audit.root} has the evidence for no table {table_name!r}, only {', '.join(tables)}"
        )
    case, table = tables[table_name]
    lines = {line.name: (block, line) for block in table.blocks for line in block.lines}
    if row not in lines:
        raise InputError(f"The table {table_name} has no row {row!r}, only {', '.join(lines)}")
    block, line = lines[row]
    yield f"{line.title}, in tables/{table_name}.csv\n{block.title} (data: {block.data})\n"
    for metric in (metric.name for metric in table.metrics if metric.name in line.cells):
        yield f"  {metric}: {_cell(line.cells[metric], line.over_seeds.get(metric))}"
    if line.quoted:
        yield "\nIt is quoted from a publication, and no file here stands behind it."
    else:
        yield from _evidence(case, line)


def _cell(cell: Cell, over_seeds: Cell | None) -> str:
    if cell.failed:
        return cell.note
    text = f"{_mean(cell)}; {cell.note}" if cell.note else _mean(cell)
    if cell.interval:
        text += "; 95% interval {:.5g} to {:.5g}".format(*cell.interval)
    if cell.seeds > 1:
        return f"{text}; the mean of {cell.seeds} seeds"
    return (
        f"{text}; over seeds {_mean(over_seeds)}" if over_seeds and not over_seeds.failed else text
    )


def _mean(cell: Cell) -> str:
    sem = "" if cell.sem is None else f" ± {cell.sem:.3g}"
    return f"{cell.mean:.5g}{sem}" + (f" (n={cell.n:,})" if cell.n else "")


def _evidence(case: Case, line: Line) -> Iterator[str]:
    results, sweep = case.results, case.results.sweep
    shown = list(dict.fromkeys(filter(None, [line.trial, *line.trials])))
    rows = [row for row in sweep.rows if row.name == line.name]
    rows = rows or [row for row in sweep.rows if set(shown) & set(row.trials)][:1]
    paths = [results.root / path for cell in line.cells.values() for path in cell.sources]
    paths += [results.examples_path(r.name, t) for r in rows for t in shown if t in r.seeds]
    yield "\nPer-example results"
    for name in map(results.name_of, dict.fromkeys(paths)):
        yield f"  {name}  sha256 {case.sealed.get(name)}"
    yield "\nData"
    for name, sha256 in (sweep.dataset.sources | sweep.data | results.evaluation.data).items():
        yield f"  {name}: sha256 {sha256}"
    runs = Runs.find(results.runs_path)
    runs = runs if runs and runs.summary == hash_file(results.summary_path) else None
    for row in (part for each in rows for part in each.parts):
        yield f"\nThe trials of {row.name}, by validation {row.criterion}"
        for trial in map(results.trial, row.trials):
            loss = row.validation.get(trial.id, {}).get(row.criterion)
            outcome = trial.error or (trial.status if loss is None else f"{loss:.5g}")
            chosen = ", selected" * (trial.id == row.selected)
            yield f"  {trial.id}  {sweep.names[trial.id]}: {outcome}{chosen}"
        shown = shown or row.trials
    for trial in map(results.trial, shown):
        yield f"\nTrial {trial.id}: {sweep.names[trial.id]}"
        yield from (
            f"  {key}: {value}" for key, value in _provenance(results, trial, runs) if value
        )


def _provenance(results: Results, trial: Trial, runs: Runs | None) -> Iterator[tuple[str, object]]:
    identity, machine, run = trial.identity, trial.machine, runs and runs.trials.get(trial.id)
    yield "record", results.name_of(results.trial_path(trial.id))
    yield "MLflow run", f"{run} at {runs.tracking_uri}" if runs and run else "none is recorded"
    yield "status", f"{trial.status} after {len(trial.epochs)} epoch(s)"
    yield "error", trial.error
    yield "settings", ", ".join(f"{k}={v}" for k, v in flatten(identity.settings).items())
    yield "trained on", " and ".join(identity.trained_on)
    yield "starts from", identity.start and identity.start.trial
    yield "checkpoint", trial.weights and f"sha256 {trial.weights}"
    yield "commit", str(trial.revision)
    yield "code", f"sha256 {identity.code}"
    yield "libraries", ", ".join(f"{name} {each}" for name, each in machine.libraries.items())
    yield "hardware", f"{machine.hardware}, {machine.system}"
    yield "workers", f"{trial.workers} × {trial.threads} thread(s) on {', '.join(trial.hosts)}"
    began = time.strftime("%Y-%m-%d %H:%M:%S UTC", time.gmtime(trial.started))
    yield "time", f"{trial.seconds:.1f} s from {began}"
    yield (
        "peak memory",
        ", ".join(f"{n / 1e6:,.0f} MB ({at})" for at, n in trial.peak_bytes.items()),
    )
