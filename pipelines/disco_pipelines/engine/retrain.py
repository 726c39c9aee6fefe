"""`disco retrain`: train a recorded trial again, apart from the store, and compare."""

import math
import tempfile
from dataclasses import dataclass
from pathlib import Path

from disco.errors import InputError
from disco_pipelines.engine.job import Job, training_code
from disco_pipelines.engine.nodes import hash_prepared, prepared
from disco_pipelines.engine.project import Task
from disco_pipelines.engine.records import REFIT, Trial
from disco_pipelines.engine.revision import current_revision
from disco_pipelines.engine.scoring import device_here
from disco_pipelines.engine.storage import copy
from disco_pipelines.engine.store import Store
from disco_pipelines.evidence.results import Results

TOLERANCES = {"cpu": (1e-3, 0.05), "cuda": (1e-2, 0.10)}
"""Relative, for the first epoch's loss and for all at the last epoch. Rounding grows in between."""


@dataclass(frozen=True)
class Comparison:
    what: str
    recorded: object
    found: object
    tolerance: float = 0.0

    @property
    def agrees(self) -> bool:
        if isinstance(self.recorded, float) and isinstance(self.found, float):
            return math.isclose(self.recorded, self.found, rel_tol=self.tolerance)
        return self.recorded == self.found


def find_trial(tasks: list[Task], name: str) -> tuple[Task, str]:
    """By the start of its id, or by the row that selected it."""
    found: dict[str, Task] = {}
    for task in (task for task in tasks if Results(task.results).sweep_path.exists()):
        sweep = Results(task.results).sweep
        found |= {each: task for each in sweep.names if each.startswith(name)}
        rows = (row for row in sweep.rows if name in (row.name, f"{task.name}/{row.name}"))
        found |= {row.selected: task for row in rows if row.selected}
    if len(found) != 1:
        raise InputError(
            f"{len(found)} trials of the profile {tasks[0].profile} answer to {name!r}. Give an id "
            "from a table's CSV or from `disco audit --explain`, or a row, as hand/disco_gamma0.5."
        )
    ((trial_id, task),) = found.items()
    return task, trial_id


def retrain(task: Task, trial_id: str) -> list[Comparison]:
    results = Results(task.results)
    sweep, trial = results.sweep, results.trial(trial_id)
    if sweep.settings != task.settings.model_dump(mode="json"):
        raise InputError(f"{results.sweep_path} is older than params.yaml: restore its settings")
    for name, sha256 in trial.identity.data.items():
        path = prepared(task.data, name)
        if not path.exists() or hash_prepared(path, name) != sha256:
            raise InputError(
                f"{path} is missing, or not what the trial saw: run `dvc repro prepare@{task.name}`"
            )
    entry = next(row for row in sweep.rows if trial_id in row.trials)
    is_refit, rows = entry.name == REFIT, task.experiment.rows(task.settings)
    last = sweep.refit_of if is_refit else [r.name for r in sweep.rows if trial_id in r.trials][-1]
    row = next(row for row in rows if row.name == last)  # Its scoring drew the curve.
    settings = row.candidates[0].changed(trial.identity.settings)
    with tempfile.TemporaryDirectory(prefix="disco-") as scratch:
        job = Job(
            experiment=task.experiment,
            settings=settings,
            identity=trial.identity.model_copy(update={"code": training_code(type(settings))}),
            scorings=[] if is_refit else [row.validation],
            scoring_code="",
            criterion=row.criterion,
            data=task.data,
            store=Store(Path(scratch)),
            resources=task.resources.changed({"cpus_per_worker": trial.threads}),
            revision=current_revision(),
            limits={len(trial.epochs): -math.inf} if trial.status == "stopped" else {},
        )
        if start := trial.identity.start:
            copy(results.weights_path(start.trial), job.store.weights(start.trial, start.weights))
        device = device_here(task.resources)
        job.run(device)
        again = job.store.trial(job.id)
    assert again is not None
    return _compare(trial, again, row.criterion, device.type)


def _compare(trial: Trial, again: Trial, criterion: str, device: str) -> list[Comparison]:
    on_cpu = device == trial.machine.device == "cpu"
    first, last = TOLERANCES["cpu" if on_cpu else "cuda"]
    found = [Comparison("status", trial.status, again.status)]
    if on_cpu and trial.weights and _conditions(trial) == _conditions(again):
        found.append(Comparison("the weights' SHA-256", trial.weights, again.weights))
    if trial.epochs and again.epochs and trial.status != "failed":
        both = (trial.epochs, again.epochs)
        found.append(
            Comparison("first training loss", both[0][0]["loss"], both[1][0]["loss"], first)
        )
        recorded, new = (epochs[-1] for epochs in both)
        found.append(Comparison("last training loss", recorded["loss"], new["loss"], last))
        if "validation" in recorded:
            values = (each["validation"][criterion] for each in (recorded, new))
            found.append(Comparison(f"validation {criterion}", next(values), next(values), last))
    return found


def _conditions(trial: Trial) -> tuple[object, ...]:
    """What must be equal for equal bytes."""
    identity = trial.identity
    return trial.machine.processor, trial.workers, trial.threads, identity.code, identity.torch
