"""The audit's checks of one experiment. Each yields what is wrong, and names the file or trial."""

import csv
import io
import json
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from disco.datasets.store import hash_split
from disco.errors import InputError
from disco.files import read_text
from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.engine.records import Trial
from disco_pipelines.engine.schema import flatten, hash_file
from disco_pipelines.evidence.examples import Examples
from disco_pipelines.evidence.layout import LAYOUTS, to_csv
from disco_pipelines.evidence.reporting import Reporting, load_reporting, tables_code
from disco_pipelines.evidence.results import Results, files_in
from disco_pipelines.evidence.selection import check_plan, check_selection
from disco_pipelines.evidence.splits import SPLITS, list_split, shared_ids
from disco_pipelines.evidence.table import Table

UNFIT = (InputError, KeyError, IndexError, ValueError, TypeError)
"""What files raise that do not fit each other."""

_ROUNDING = 1e-9
_SINGLE_PRECISION = 1e-4


@dataclass(frozen=True)
class Case:
    """One experiment's results, and what lies beside them.

    Attributes:
        settings: What the project's `params.yaml` now says, if there is a project.
        data: The prepared data, if they are at hand.
        packed: Whether the results come from an archive, which withholds restricted files.
    """

    results: Results
    experiment: Experiment
    settings: dict[str, Any] | None = None
    data: Path | None = None
    packed: bool = False

    @cached_property
    def reporting(self) -> Reporting:
        return load_reporting(self.experiment)

    @cached_property
    def tables(self) -> Sequence[Table]:
        return self.reporting.tabulate(self.results)

    @cached_property
    def has_same_code(self) -> bool:
        """Whether the installed code is that which made the tables."""
        return self.results.summary.code == tables_code(self.experiment)

    @cached_property
    def splits(self) -> dict[str, Examples]:
        return {name: self.results.examples(f"split_{name}") for name in SPLITS}

    @cached_property
    def sealed(self) -> dict[str, str]:
        """The recorded hash of each file, by its path in the profile's folder."""
        summary = self.results.summary
        return self.results.evaluation.files | summary.evidence | summary.files

    @cached_property
    def hashes(self) -> dict[str, str]:
        """The hash of each of those that is there, or was rightly withheld."""
        found = {}
        for name, recorded in self.sealed.items():
            if (path := self.results.root / name).is_file():
                found[name] = hash_file(path)
            elif self.packed and self.reporting.withholds(self.results, name):
                found[name] = recorded
        return found


def find_problems(case: Case) -> list[str]:
    problems = []
    for check in _CHECKS:
        try:
            for problem in check(case):
                problems.append(problem)
        except InputError as error:
            problems.append(str(error))
        except UNFIT as error:
            problems.append(f"the check of {check.__name__[1:]} cannot finish: {error!r}")
    return list(dict.fromkeys(problems))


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
        if trial_id in tested and (not weights.exists() or hash_file(weights) != trial.weights):
            yield f"the checkpoint {weights.name} is not the one that {label} ended with"
        if (start := trial.identity.start) and results.trial(start.trial).weights != start.weights:
            yield f"{label} started from other weights than those of {start.trial}"


def _plan(case: Case) -> Iterator[str]:
    settings = case.experiment.settings.model_validate_json(json.dumps(case.results.sweep.settings))
    yield from check_plan(case.results, case.experiment.rows(settings))


def _selection(case: Case) -> Iterator[str]:
    yield from check_selection(case.results)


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
        for metric, values in case.reporting.recompute(examples.columns).items():
            stored = examples.columns[metric]
            close = np.isclose(stored, values, _SINGLE_PRECISION, _SINGLE_PRECISION, equal_nan=True)
            for at in np.flatnonzero(~close)[:1]:
                yield (
                    f"{name}: {metric} of {examples.ids[at]} is {stored[at]:.6g}, "
                    f"but its stored prediction gives {values[at]:.6g}"
                )


def _tables(case: Case) -> Iterator[str]:
    """Another release may word a table otherwise, so then only its numbers are compared."""
    same_code = case.has_same_code
    for table in case.tables:
        name = f"tables/{table.name}.csv"
        stored, rebuilt = _cells(read_text(case.results.root / name)), _cells(to_csv(table))
        for row, metric in stored.keys() ^ rebuilt.keys():
            yield f"{name}: {row}, {metric} is not in both it and the per-example files"
        for key in (key for key in rebuilt if key in stored):
            columns = rebuilt[key] if same_code else ("mean", "sem", "n", "data", "trial")
            for column in columns:
                if not _agree(found := stored[key].get(column), wanted := rebuilt[key][column]):
                    yield (
                        f"{name}: the {column} of {', '.join(key)} is {found}, "
                        f"but the per-example files give {wanted}"
                    )
        for suffix in ("md", "tex") if same_code else ():
            name = f"tables/{table.name}.{suffix}"
            if read_text(case.results.root / name) != LAYOUTS[suffix](table):
                yield f"{name} is not the table that the per-example files give"


def _settings(case: Case) -> Iterator[str]:
    if case.settings is not None:
        now, then = flatten(case.settings), flatten(case.results.sweep.settings)
        if keys := sorted(key for key in now | then if now.get(key) != then.get(key)):
            changes = (f"{key} was {then.get(key)} and is {now.get(key)}" for key in keys[:3])
            yield f"the results are older than their settings in params.yaml: {'; '.join(changes)}"


def _cells(text: str) -> dict[tuple[str, str], dict[str, str]]:
    return {(each["row"], each["metric"]): each for each in csv.DictReader(io.StringIO(text))}


def _agree(found: str | None, wanted: str) -> bool:
    try:
        return found == wanted or math.isclose(
            float(found or ""), float(wanted), rel_tol=_ROUNDING, abs_tol=_ROUNDING
        )
    except ValueError:
        return False


_CHECKS: Sequence[Callable[[Case], Iterator[str]]] = (
    *(_files, _trials, _plan, _selection),
    *(_splits, _examples, _tables, _settings),
)
