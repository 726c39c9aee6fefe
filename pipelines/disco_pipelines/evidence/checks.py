"""Checks an experiment's results against their own records. It needs none of its code."""

from collections.abc import Iterator, Mapping
from functools import cache

import numpy as np

from disco.files import no_formula, read_text
from disco.scoring.uncertainty import BLOCK
from disco.training.split_files import hash_split
from disco_pipelines.evidence.case import Case
from disco_pipelines.evidence.cells import compare_cell, compare_tables, read_cells
from disco_pipelines.evidence.render import AVERAGED, renderer_code
from disco_pipelines.evidence.selection import check_plan, check_selection
from disco_pipelines.evidence.splits import SPLITS, list_split, shared_ids
from disco_pipelines.records.examples import Cell, Examples, mean_cells
from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.results import files_in
from disco_pipelines.records.tables import PAPERS_SEM
from disco_pipelines.records.trials import Trial


def _files(case: Case) -> Iterator[str]:
    for name, recorded in case.sealed.items():
        if name not in case.hashes:
            yield f"{name} is missing"
        elif case.hashes[name] != recorded:
            yield f"{name} has changed since it was made"
    for name in case.results.own_files():
        if name not in case.sealed:
            yield f"{name} was not made by this run"


def _trials(case: Case) -> Iterator[str]:
    results, sweep = case.results, case.results.sweep
    tested = {trial_id for row in sweep.rows for trial_id in row.seeds}
    for trial_id, name in sweep.names.items():
        label = f"the trial {trial_id} ({name})"
        if not (trial := Trial.find(results.trial_path(trial_id))):
            yield f"{label} is missing"
            continue
        if trial.identity.id != trial_id or trial.identity.data != sweep.data:
            yield f"{label} has the record of other settings, data or code"
        if trial.status == "running":
            yield f"{label} never ended"
        weights = results.weights_path(trial_id)
        found = hash_file(weights) if weights.exists() else None
        if trial_id in tested and found != trial.weights and (found or not case.lacks_examples):
            yield f"the checkpoint {weights.name} is not the one that {label} ended with"
        if (start := trial.identity.start) and results.trial(start.trial).weights != start.weights:
            yield f"{label} started from other weights than those of {start.trial}"


def _splits(case: Case) -> Iterator[str]:
    sweep, evaluated = case.results.sweep, case.results.evaluation.data
    yield from shared_ids(case.splits)
    for name in SPLITS:
        if sweep.data.get(name, evaluated[name]) != evaluated[name]:
            yield f"the {name} split changed between the search and the evaluation"
    if case.data:
        paths = {name: case.data / f"{name}.h5" for name in SPLITS}
        if changed := [path for name, path in paths.items() if hash_split(path) != evaluated[name]]:
            yield from (f"{path} is not the split that these results come from" for path in changed)
            kind = sweep.dataset.kind
            yield from shared_ids({name: list_split(path, kind) for name, path in paths.items()})


def _examples(case: Case) -> Iterator[str]:
    results, labels = case.results, None
    scored = {results.examples_path(row.name, t) for row in results.sweep.rows for t in row.seeds}
    for path in (each for each in files_in(results.examples_folder) if each.suffix == ".parquet"):
        examples, name = Examples.read(path), results.name_of(path)
        if path in scored:
            labels = examples.columns.get("truth") if labels is None else labels
            if examples.ids != case.splits["test"].ids:
                yield f"{name} does not hold each test example once"
            elif labels is not None and not np.array_equal(labels, examples.columns["truth"]):
                yield f"{name} has other labels than the files before it"
        elif path.parent != results.examples_folder:
            yield f"{name} is a test result of a trial that was not selected"


def _plan(case: Case) -> Iterator[str]:
    yield from check_plan(case.results, case.results.sweep.rows)


def _selection(case: Case) -> Iterator[str]:
    yield from check_selection(case.results)


def _cells(case: Case) -> Iterator[str]:
    """Each number in a CSV that is a plain mean must be that of its per-example files."""
    root = case.results.root
    read = cache(lambda paths: [Examples.read(root / path) for path in paths])
    means = cache(lambda paths: mean_cells(read(paths)))
    for table in case.findings.tables:
        if (name := f"tables/{table.name}.csv") not in case.sealed:
            continue
        stored = read_cells(read_text(root / name))
        for line in (line for block in table.blocks for line in block.lines):
            for metric, cell in line.cells.items():
                found = stored.get((str(no_formula(line.name)), str(no_formula(metric))))
                sealed = all(path.as_posix() in case.sealed for path in cell.sources)
                if found and cell.sources and sealed:
                    plain, first = means(cell.sources)[metric], read(cell.sources)[0]
                    yield from compare_cell(name, found, _numbers(found, plain, first))


def _numbers(stored: Mapping[str, str], cell: Cell, examples: Examples) -> dict[str, str]:
    """What a CSV's line should hold."""
    numbers = {"mean": cell.mean, "sem": cell.sem}
    if AVERAGED not in stored:  # Earlier releases had the paper's formula, or other blocks' errors.
        numbers["sem"] = cell.independent_sem
        if BLOCK in examples.columns or stored["metric"] == "mean_iou":
            del numbers["sem"]
    if PAPERS_SEM in stored:
        numbers[PAPERS_SEM] = cell.independent_sem
    return {column: "" if value is None else str(value) for column, value in numbers.items()}


def _tables(case: Case) -> Iterator[str]:
    """The files must show the recorded tables. Another release may lay them out differently."""
    if findings := case.results.summary.findings:
        same_layout = case.results.summary.renderer == renderer_code()
        yield from compare_tables(case, findings.tables, every_word=same_layout)


OF_RECORDS = (_files, _trials, _plan, _selection, _tables)
OF_EXAMPLES = (_splits, _examples, _cells)
