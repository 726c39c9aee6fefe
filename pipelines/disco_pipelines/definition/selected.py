"""Loads the models that a search has selected."""

import torch
from torch import nn

from disco.errors import InputError
from disco_pipelines.definition.grid import bare_name
from disco_pipelines.definition.rows import Row
from disco_pipelines.definition.scoring import load_model
from disco_pipelines.definition.tasks import Task, load_task
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.records.results import Results
from disco_pipelines.records.trials import REFIT, Sweep


def load_selected(experiment: str, row: str, *, profile: str | None = None) -> nn.Module:
    """Returns a row's best model on validation: what its trial's `build` makes, once trained.

    Call it in the project's folder. The model is on the CPU, and in evaluation mode.
    """
    task = as_it_ran(load_task(experiment, profile))
    results = Results(task.results)
    selected = {each.name: each.selected for each in results.sweep.rows if each.selected}
    if row not in selected:
        raise InputError(f"{experiment} has models for {', '.join(selected)}, but none for {row}")
    settings = trial_settings(task, results, row, selected[row])
    return load_model(settings, results.weights_path(selected[row]), torch.device("cpu"))


def as_it_ran(task: Task) -> Task:
    """The task under any `--set` that its results were made with."""
    sweep = Sweep.find(Results(task.results).sweep_path)
    if not sweep or not sweep.overrides:
        return task
    return load_task(task.name, task.profile, overrides=sweep.overrides)


def rows_of(task: Task, results: Results) -> dict[str, Row]:
    """The planned row behind each of a sweep's. The refit has that of the winner."""
    rows = {row.name: row for row in task.experiment.planned_rows(task.settings)}
    bare = {bare_name(name): row for name, row in rows.items()}
    rows = {row.name: bare[row.name] for row in results.sweep.rows if row.name in bare} | rows
    winner = rows.get(str(results.sweep.refit_of))
    return rows | ({REFIT: winner} if winner else {})


def trial_settings(task: Task, results: Results, row: str, trial_id: str) -> TrialSettings:
    if not (planned := rows_of(task, results).get(row)):
        raise InputError(f"params.yaml no longer has the row {row}")
    return planned.candidates[0].changed(results.sweep.settings_of(results.trial(trial_id)))
