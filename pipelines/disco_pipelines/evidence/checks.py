"""One experiment's evidence, and the audit's checks of it. Each check yields its problems."""

import csv
import io
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path, PurePath
from statistics import fmean
from typing import Any

import numpy as np

from disco.errors import InputError
from disco.files import no_formula, read_text
from disco.training.split_files import hash_split
from disco_pipelines.definition.experiment import Experiment
from disco_pipelines.definition.reporting import Reporting, load_reporting
from disco_pipelines.definition.rows import Row, record_row
from disco_pipelines.evidence.findings import findings_code, make_findings
from disco_pipelines.evidence.render import renderer_code, to_csv, to_latex, to_markdown
from disco_pipelines.evidence.splits import SPLITS, list_split, shared_ids
from disco_pipelines.records.documents import hash_file
from disco_pipelines.records.examples import Cell, Examples, mean_cells
from disco_pipelines.records.results import SHARED_FOLDERS, Findings, Results, files_in
from disco_pipelines.records.settings import Settings, describe, flatten
from disco_pipelines.records.tables import PAPERS_SEM, Table
from disco_pipelines.records.trials import REFIT, SweepRow, Trial

MISMATCH = (InputError, LookupError, ValueError, TypeError)
"""What is raised by files that do not fit each other, or the installed code."""

_OURS = re.compile(
    r"disco_pipelines\.experiments\.(toy|hand|words|tags|segmentation|tabular|labels|pose):\w+"
)
_ROUNDING, _SINGLE_PRECISION = 1e-9, 1e-4
_NUMBERS = ("mean", "sem", "n", "data", "trial")
_NO_NUMBER = {"", "nan", "inf", "-inf"}

_Csv = dict[tuple[str, str], dict[str, str]]
"""The lines of a table's CSV, by row and metric."""


def is_ours(definition: str) -> bool:
    """Whether an import path names an experiment that comes with this package."""
    return bool(_OURS.fullmatch(definition))


@dataclass(frozen=True)
class Evidence:
    """One experiment's results, with its code and data if they are at hand.

    `migrations.py` overrides some of this for the results of earlier releases.

    Attributes:
        experiment: The installed code. Without it, the audit goes by the records alone.
        data: The folder of the prepared data.
        packed: Whether the results come from an archive, which withholds some files.
    """

    results: Results
    experiment: Experiment | None
    data: Path | None = None
    packed: bool = False

    report_has_stamp = True

    @cached_property
    def reporting(self) -> Reporting:
        return load_reporting(self.experiment.reporting) if self.experiment else Reporting()

    @cached_property
    def settings(self) -> Settings:
        """The run's settings as the installed code reads them, with newer keys' defaults."""
        assert self.experiment
        return self.experiment.settings.model_validate_json(json.dumps(self.results.sweep.settings))

    @cached_property
    def plan(self) -> Sequence[Row]:
        """The rows that the installed code, if there is any, plans for those settings."""
        return self.experiment.planned_rows(self.settings) if self.experiment else []

    @cached_property
    def findings(self) -> Findings:
        """The tables and verdicts that the run recorded."""
        return self.results.summary.findings

    @cached_property
    def rebuilt(self) -> Findings:
        """The tables and verdicts that the installed code makes of the per-example files."""
        return make_findings(self.results, self.reporting)

    @cached_property
    def has_same_code(self) -> bool:
        """Whether the installed code is that which planned the rows and made the tables."""
        return bool(self.experiment and self.results.summary.code == findings_code(self.experiment))

    @cached_property
    def splits(self) -> dict[str, Examples]:
        return {name: self.results.examples(f"split_{name}") for name in SPLITS}

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The hash of each recorded file now. One that an archive may withhold keeps its own."""
        hashes = {}
        for name, recorded in self.results.recorded_hashes.items():
            if (path := self.results.root / name).is_file():
                hashes[name] = hash_file(path)
            elif self.packed and (
                self.is_restricted(name) or (self.lacks_examples and self.shows_own_data(name))
            ):
                hashes[name] = recorded
        return hashes

    @cached_property
    def has_own_data(self) -> bool:
        """Whether the data may be a user's, as they may for any experiment that is not ours."""
        sweep = self.results.sweep
        return not is_ours(sweep.definition) or bool(sweep.settings.get("data", {}).get("path"))

    @cached_property
    def lacks_examples(self) -> bool:
        """Whether these results were packed without their owner's data."""
        return self.packed and self.has_own_data and not _example_files(self.results)

    def is_restricted(self, name: str) -> bool:
        """Whether a file shows images that may not be passed on."""
        return PurePath(name).stem in self.findings.restricted

    def shows_own_data(self, name: str) -> bool:
        """Whether a file may show a user's examples, as all but the tables and records may."""
        results, path = self.results, self.results.root / name
        is_table = PurePath(name).parts[0] in SHARED_FOLDERS
        is_summary = path.parent == results.summary_path.parent and path != results.reads_path
        is_search = path.suffix == ".json" and path.is_relative_to(results.sweep_path.parent)
        is_record = is_summary or is_search or path == results.evaluation_path
        return self.has_own_data and not (is_table or is_record)

    def csv_numbers(self, metric: str, cell: Cell, examples: Examples) -> dict[str, float | None]:
        """Returns what a CSV should hold for a cell that is the plain mean of these examples."""
        return {"mean": cell.mean, "sem": cell.sem}

    def ignored_settings(self, params: Path) -> set[str]:
        """Returns the keys of which the run ignored the profile's value."""
        return set()

    def check(self, checks: Iterable[Callable[["Evidence"], Iterator[str]]]) -> list[str]:
        """Returns all problems that the checks find. One that raises does not stop the others."""
        problems: list[str] = []
        for check in checks:
            try:
                problems.extend(check(self))
            except InputError as error:
                problems.append(str(error))
            except MISMATCH as error:
                name = check.__name__[1:].replace("_", " ")
                problems.append(f"the check of {name} cannot finish: {error!r}")
        return list(dict.fromkeys(problems))


def _example_files(results: Results) -> list[Path]:
    return [path for path in files_in(results.examples_folder) if path.suffix == ".parquet"]


# Files and trials


def _files(evidence: Evidence) -> Iterator[str]:
    recorded = evidence.results.recorded_hashes
    for name in recorded:
        if name not in evidence.hashes:
            yield f"{name} is missing"
        elif evidence.hashes[name] != recorded[name]:
            yield f"{name} has changed since it was made"
    for name in evidence.results.own_files():
        if name not in recorded:
            yield f"{name} was not made by this run"


def _trials(evidence: Evidence) -> Iterator[str]:
    results, sweep = evidence.results, evidence.results.sweep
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
        sha256 = hash_file(weights) if weights.exists() else None
        is_withheld = not sha256 and evidence.lacks_examples
        if trial_id in tested and sha256 != trial.weights and not is_withheld:
            yield f"the checkpoint {weights.name} is not the one that {label} ended with"
        if (start := trial.identity.start) and results.trial(start.trial).weights != start.weights:
            yield f"{label} started from other weights than those of {start.trial}"


# The plan and the selection. These repeat the search's rules on purpose, and share no code with it.


def _plan(evidence: Evidence) -> Iterator[str]:
    return check_plan(evidence.results, evidence.results.sweep.rows)


def _installed_plan(evidence: Evidence) -> Iterator[str]:
    return check_plan(evidence.results, [record_row(row) for row in evidence.plan])


def _selection(evidence: Evidence) -> Iterator[str]:
    return check_selection(evidence.results)


def check_plan(results: Results, planned: Sequence[SweepRow]) -> Iterator[str]:
    """Checks that the sweep has every trial that the plans of these rows call for."""
    sweep = results.sweep
    parts = (part for row in planned for part in (row.screening, row) if part)
    plans = {part.name: part.plan for part in parts if part.plan}
    rows = {part.name: part for part in sweep.parts()}
    if not sweep.finished:
        yield "the search did not finish"
    for name, plan in plans.items():
        if not (row := rows.get(name)):
            yield f"the row {name} is missing"
            continue
        sources = [source for source in sweep.rows if source.name in plan.starts_from]
        if sources and not any(source.selected for source in sources):
            continue
        candidates = plan.candidates
        if screening := row.screening:
            if not screening.selected:
                continue
            chosen = _settings(results, screening.selected)
            candidates = [
                values | {k: chosen[k] for k in screening.varied} for values in candidates
            ]
        if plan.configurations:
            if len(row.configurations) != plan.configurations:
                yield f"{name} has {len(row.configurations)} of its configurations"
            candidates = [
                {**tried.values, "seed": seed}
                for tried in row.configurations
                for seed in (plan.seeds[:1] if tried.stopped_at else plan.seeds)
            ]
        stored = (trial_id for trial_id in row.trials if results.trial_path(trial_id).exists())
        trained = {_key(_settings(results, trial_id)) for trial_id in stored}
        for values in candidates:
            if _key(flatten(plan.settings) | values) not in trained:
                yield f"{name} lacks its planned trial with {', '.join(describe(values, values))}"
    refittable = {name for name, plan in plans.items() if plan.refit}
    losses = {
        row.selected: _losses(row)[row.selected]
        for row in sweep.rows
        if row.selected and row.name in refittable
    }
    if losses:
        best, refit = min(losses, key=losses.__getitem__), sweep.row(REFIT)
        if not refit or _settings(results, refit.trials[0]) != _settings(results, best):
            yield f"the refit is not that of {best}, which is the best on validation"


def check_selection(results: Results) -> Iterator[str]:
    """Checks that each row selected its best trial on validation, with that setting's seeds."""
    for row in results.sweep.parts():
        if row.name == REFIT:
            continue
        stopped = {tried.trials[0] for tried in row.configurations if tried.stopped_at}
        for trial in map(results.trial, row.trials):
            if trial.status == "finished" and trial.id not in stopped | row.validation.keys():
                yield f"{row.name}: the trial {trial.id} was left out of the selection"
        losses = _eligible(results, row)
        best = min(losses, key=losses.__getitem__, default=None)
        is_tie = row.selected in losses and losses[row.selected] == min(losses.values())
        if row.selected != best and not is_tie:
            yield f"{row.name}: {row.selected} is selected, but {best} is the best on validation"
        elif row.selected:
            for trial_id in losses:
                is_seed = _setting(results, trial_id) == _setting(results, row.selected)
                if is_seed != (trial_id in row.seeds):
                    among = "not among" if is_seed else "among"
                    yield f"{row.name}: {trial_id} is wrongly {among} its seeds"


def _eligible(results: Results, row: SweepRow) -> dict[str, float]:
    """Returns the validation loss of each trial from which the row had to select."""
    losses = _losses(row)

    def mean(trials: list[str]) -> float:
        return fmean(losses[trial_id] for trial_id in trials)

    if row.configurations:
        unstopped = (tried.trials for tried in row.configurations if not tried.stopped_at)
        complete = [trials for trials in unstopped if losses.keys() >= set(trials)]
        best = min(complete, key=mean, default=[])
    elif row.averaged and losses:
        by_setting: dict[object, list[str]] = {}
        for trial_id in losses:
            by_setting.setdefault(_setting(results, trial_id), []).append(trial_id)
        best = min(by_setting.values(), key=lambda trials: (-len(trials), mean(trials)))
    else:
        return losses
    return {trial_id: losses[trial_id] for trial_id in best}


def _losses(row: SweepRow) -> dict[str, float]:
    losses = {trial_id: means[row.criterion] for trial_id, means in row.validation.items()}
    return {trial_id: loss for trial_id, loss in losses.items() if loss is not None}


def _settings(results: Results, trial_id: str) -> dict[str, Any]:
    return flatten(results.sweep.settings_of(results.trial(trial_id)))


def _setting(results: Results, trial_id: str) -> object:
    """Returns a key that is equal for trials that differ in the seed at most."""
    return _key(_settings(results, trial_id) | {"seed": None})


def _key(settings: dict[str, Any]) -> frozenset[tuple[str, Any]]:
    """Returns a key that is equal for equal settings, also if one has 1 and the other 1.0."""
    return frozenset((k, repr(v) if isinstance(v, list) else v) for k, v in settings.items())


# Splits and per-example files


def _splits(evidence: Evidence) -> Iterator[str]:
    sweep, evaluated = evidence.results.sweep, evidence.results.evaluation.data
    yield from shared_ids(evidence.splits)
    for name in SPLITS:
        if sweep.data.get(name, evaluated[name]) != evaluated[name]:
            yield f"the {name} split changed between the search and the evaluation"
    if evidence.data:
        paths = {name: evidence.data / f"{name}.h5" for name in SPLITS}
        if changed := [path for name, path in paths.items() if hash_split(path) != evaluated[name]]:
            yield from (f"{path} is not the split that these results come from" for path in changed)
            kind = sweep.dataset.kind
            yield from shared_ids({name: list_split(path, kind) for name, path in paths.items()})


def _examples(evidence: Evidence) -> Iterator[str]:
    results, labels = evidence.results, None
    tested = {results.examples_path(row.name, t) for row in results.sweep.rows for t in row.seeds}
    for path in _example_files(results):
        examples, name = Examples.read(path), results.name_of(path)
        if path in tested:
            labels = examples.columns.get("truth") if labels is None else labels
            if examples.ids != evidence.splits["test"].ids:
                yield f"{name} does not hold each test example once"
            elif labels is not None and not np.array_equal(labels, examples.columns["truth"]):
                yield f"{name} has other labels than the files before it"
        elif path.parent != results.examples_folder:
            yield f"{name} is a test result of a trial that was not selected"


def _metrics(evidence: Evidence) -> Iterator[str]:
    """Checks the stored metrics against those that follow from the stored predictions."""
    for path in _example_files(evidence.results):
        examples = Examples.read(path)
        for metric, values in evidence.reporting.recompute(examples.columns).items():
            stored = examples.columns[metric]
            close = np.isclose(stored, values, _SINGLE_PRECISION, _SINGLE_PRECISION, equal_nan=True)
            if not close.all():
                at = np.argmin(close)
                yield (
                    f"{evidence.results.name_of(path)}: {metric} of {examples.ids[at]} is "
                    f"{stored[at]:.6g}, but its stored prediction gives {values[at]:.6g}"
                )


# Tables and verdicts


def _cells(evidence: Evidence) -> Iterator[str]:
    """Checks each number in a CSV that is a plain mean against its per-example files."""
    root, recorded = evidence.results.root, evidence.results.recorded_hashes
    read = cache(lambda paths: [Examples.read(root / path) for path in paths])
    means = cache(lambda paths: mean_cells(read(paths)))
    for table in evidence.findings.tables:
        stored = _stored_csv(evidence, table) or {}
        for _, line in table.lines():
            for metric, cell in line.cells.items():
                entry = stored.get((str(no_formula(line.name)), str(no_formula(metric))))
                has_files = all(path.as_posix() in recorded for path in cell.sources)
                if entry and cell.sources and has_files:
                    mean = means(cell.sources)[metric]
                    numbers = evidence.csv_numbers(metric, mean, read(cell.sources)[0])
                    if PAPERS_SEM in entry:
                        numbers[PAPERS_SEM] = mean.independent_sem
                    yield from _compare_entry(table, entry, numbers)


def _tables(evidence: Evidence) -> Iterator[str]:
    summary = evidence.results.summary
    same_layout = summary.renderer == renderer_code()
    return _compare_tables(evidence, summary.findings.tables, every_word=same_layout)


def _rebuilt_tables(evidence: Evidence) -> Iterator[str]:
    return _compare_tables(evidence, evidence.rebuilt.tables, every_word=evidence.has_same_code)


def check_means(evidence: Evidence) -> Iterator[str]:
    """Checks the CSV files' means against the rebuilt tables, whichever code made the files."""
    for table in evidence.rebuilt.tables:
        stored = _stored_csv(evidence, table) or {}
        for key, entry in _parse_csv(to_csv(table)).items():
            if key in stored:
                yield from _compare_entry(table, stored[key], {"mean": entry["mean"]})


def _verdicts(evidence: Evidence) -> Iterator[str]:
    recorded = {verdict.claim: verdict.verdict for verdict in evidence.findings.verdicts}
    for new in evidence.rebuilt.verdicts:
        if recorded.get(new.claim) != new.verdict:
            yield f"the claim {new.claim} has the verdict {new.verdict!r}, which is not on record"


def _compare_tables(
    evidence: Evidence, tables: Sequence[Table], *, every_word: bool
) -> Iterator[str]:
    """Compares tables with their files: the numbers alone, or with `every_word` all the text."""
    for table in tables:
        name, stored = f"tables/{table.name}", _stored_csv(evidence, table)
        if stored is None:
            yield f"{name}.csv is not among these results"
            continue
        wanted = _parse_csv(to_csv(table))
        for row in sorted({row for row, _ in stored.keys() ^ wanted.keys()}):
            yield f"{name}.csv: the row {row} has other cells than the per-example files give"
        for key, entry in wanted.items():
            if key in stored:
                columns = entry if every_word else {column: entry[column] for column in _NUMBERS}
                yield from _compare_entry(table, stored[key], columns)
        if every_word:
            for file, layout in {f"{name}.md": to_markdown, f"{name}.tex": to_latex}.items():
                if read_text(evidence.results.root / file) != layout(table):
                    yield f"{file} is not the table that the per-example files give"


def _stored_csv(evidence: Evidence, table: Table) -> _Csv | None:
    results, name = evidence.results, f"tables/{table.name}.csv"
    return _parse_csv(read_text(results.root / name)) if name in results.recorded_hashes else None


def _parse_csv(text: str) -> _Csv:
    return {(entry["row"], entry["metric"]): entry for entry in csv.DictReader(io.StringIO(text))}


def _compare_entry(
    table: Table, stored: Mapping[str, str], wanted: Mapping[str, object]
) -> Iterator[str]:
    for column, value in wanted.items():
        if not _agree(stored.get(column), "" if value is None else str(value)):
            yield (
                f"tables/{table.name}.csv: the {column} of {stored['row']}, {stored['metric']} is "
                f"{stored.get(column)}, but the per-example files give {value}"
            )


def _agree(stored: str | None, wanted: str) -> bool:
    if stored == wanted or {stored, wanted} <= _NO_NUMBER:
        return True
    try:
        return math.isclose(
            float(stored or ""), float(wanted), rel_tol=_ROUNDING, abs_tol=_ROUNDING
        )
    except ValueError:
        return False


OF_RECORDS = (_files, _trials, _plan, _selection, _tables)
"""The checks that need only the records and the tables."""
OF_EXAMPLES = (_splits, _examples, _cells)
"""Those that need the per-example files, which an archive may withhold."""
OF_CODE = (_installed_plan, _metrics, _rebuilt_tables, _verdicts)
"""Those that need the installed experiment too.

What they find is damage only if that very code made the results, and otherwise a remark. So add a
new check here, where it cannot fail the results of an earlier release.
"""
