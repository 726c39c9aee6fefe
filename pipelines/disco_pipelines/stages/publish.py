"""Writes an experiment's results: its trials and test scores, then its tables and figures."""

import itertools
import shutil
import tempfile
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from threading import Event
from typing import ClassVar

import torch

from disco.errors import InputError
from disco.files import write_whole
from disco.training.split_files import hash_split
from disco_pipelines.definition.reporting import load_reporting, search_figures
from disco_pipelines.definition.tasks import Task
from disco_pipelines.evidence.findings import findings_code, make_findings
from disco_pipelines.evidence.render import renderer_code, table_files
from disco_pipelines.evidence.report import report_code
from disco_pipelines.evidence.splits import SPLITS, list_split
from disco_pipelines.execution.jobs import Kind
from disco_pipelines.records.documents import digest
from disco_pipelines.records.results import (
    REPORT,
    SHARED_FOLDERS,
    AllReads,
    Evaluation,
    Results,
    Summary,
    files_in,
)
from disco_pipelines.records.storage import copy
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Machine, States, Sweep
from disco_pipelines.reuse import reads, watch
from disco_pipelines.reuse.identity import hash_computation
from disco_pipelines.reuse.imports import reach
from disco_pipelines.stages.evaluate import Scoring

_DPI = 130


@dataclass(frozen=True, eq=False)
class Publication:
    """An experiment's last job, which writes its folder of results. `code` is its `tables_code`."""

    kind: ClassVar[Kind] = "tables"
    name: ClassVar[str] = "tables and figures"

    task: Task
    sweep: Sweep
    scorings: Sequence[Scoring]
    code: States
    store: Store
    _has_run: Event = field(default_factory=Event)

    @cached_property
    def id(self) -> str:
        """A hash of all that the results are made from. Another commit alone changes nothing."""
        sweep = self.sweep.model_dump(mode="json", exclude={"revision"})
        scorings = [scoring.id for scoring in self.scorings]
        crashed = filter(None, map(self.store.crashed.get, self.sweep.names))
        return digest(sweep, scorings, self.code, report_code(), [trial.error for trial in crashed])

    def is_done(self) -> bool:
        """Whether the results at hand were made from the same, and are untouched."""
        if self._has_run.is_set():
            return True
        results = Results(self.task.results)
        with suppress(InputError):
            recorded = results.recorded_hashes
            if results.summary.inputs == self.id and not reads.changes(results.reads):
                names = {*recorded, *results.own_files()}
                return results.hash_files(results.root / name for name in names) == recorded
        return False

    def run(self, device: torch.device, preempted: Event | None = None) -> None:
        """Builds the results aside, so that an error leaves the earlier ones as they are."""
        results = Results(self.task.results)
        results.root.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".new-", dir=results.root.parent) as scratch:
            new = Results(Path(scratch, self.task.profile, self.task.name))
            _copy_trials(self.sweep, self.store, new)
            receipts = [scoring.collect(new) for scoring in self.scorings]
            hosts = sorted({receipt.host for receipt in receipts})
            write_evaluation(self.task, new, receipts[-1].machine, hosts)
            scored = {k: state for receipt in receipts for k, state in receipt.reads.states.items()}
            with watch.ignoring(scratch):
                write_tables(self.task, new, self.id, self.sweep.all_reads | scored | self.code)
            _remove(results)
            for path in files_in(new.root):
                target = results.root / new.name_of(path)
                target.parent.mkdir(parents=True, exist_ok=True)
                shutil.move(path, target)
        self._has_run.set()


def tables_code(task: Task) -> States:
    """Returns the hash of each module, and the version of each library, behind the tables."""
    code = reach(__name__, task.experiment.reporting, *task.code_roots())
    modules = {f"module {name}": sha256 for name, sha256 in code.modules.items()}
    return modules | {f"library {name}": version for name, version in code.versions().items()}


def write_evaluation(task: Task, results: Results, machine: Machine, hosts: list[str]) -> None:
    """Lists the splits' examples, and records the hash of everything so far, for the audit."""
    paths = {name: task.data / f"{name}.h5" for name in SPLITS}
    for name, path in paths.items():
        list_split(path, results.sweep.dataset.kind).write(results.examples_path(f"split_{name}"))
    folders = (results.sweep_path.parent, results.examples_folder, results.models_folder)
    Evaluation(
        data={name: hash_split(path) for name, path in paths.items()},
        revision=results.sweep.revision,
        machine=machine,
        hosts=hosts,
        files=results.hash_files(path for folder in folders for path in files_in(folder)),
    ).write(results.evaluation_path)


def write_tables(task: Task, results: Results, inputs: str, read: States) -> None:
    """Makes the tables, figures and verdicts from the per-example results.

    Args:
        inputs: The hash of all that they are made from, for `Summary.inputs`.
        read: The modules, libraries and files behind the per-example results.
    """
    reporting = load_reporting(task.experiment.reporting)
    findings = make_findings(results, reporting)
    figures = results.figures_folder
    figures.mkdir(parents=True)
    for name, figure in itertools.chain(search_figures(results), reporting.draw(results)):
        figure.savefig(figures / f"{name}.png", dpi=_DPI)
        figure.set_layout_engine("none")  # It is laid out, which is half of the work.
        figure.savefig(figures / f"{name}.pdf", dpi=_DPI, metadata={"CreationDate": None})
    texts = table_files(results, findings.tables)
    for path, text in texts.items():
        write_whole(path, text.encode())
    tables = {path for path in texts if path.parent.name == "tables"}
    code = hash_computation(task.experiment.reporting, *task.code_roots())
    AllReads(reads=reads.files_read(code) | read).write(results.reads_path)
    evidence = [results.evaluation_path, results.reads_path, *(texts.keys() - tables)]
    Summary(
        inputs=inputs,
        code=findings_code(task.experiment),
        files=results.hash_files([*tables, *figures.iterdir()]),
        evidence=results.hash_files(evidence),
        findings=findings,
        renderer=renderer_code(),
        reporter=report_code(),
    ).write(results.summary_path)


def _copy_trials(sweep: Sweep, store: Store, results: Results) -> None:
    """Copies the sweep, its trials' records, and the weights that are tested or started from."""
    trials = list(filter(None, map(store.trial, sweep.names)))
    with_weights = {trial_id for row in sweep.rows for trial_id in row.seeds}
    with_weights |= {trial.identity.start.trial for trial in trials if trial.identity.start}
    for trial in trials:
        trial.write(results.trial_path(trial.id))
        if trial.id in with_weights:
            copy(store.weights(trial.id, trial.weights), results.weights_path(trial.id))
    sweep.write(results.sweep_path)


def _remove(results: Results) -> None:
    """Deletes the experiment's results, and the report that shows them."""
    (results.root / REPORT).unlink(missing_ok=True)
    with suppress(InputError):
        summary = Summary.read(results.summary_path)
        for path in (path for name in SHARED_FOLDERS for path in files_in(results.root / name)):
            if results.name_of(path) in summary.files | summary.evidence:
                path.unlink()
    for folder in (results.figures_folder, results.folder):
        shutil.rmtree(folder, ignore_errors=True)
