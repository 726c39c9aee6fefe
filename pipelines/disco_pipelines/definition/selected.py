"""Loads the models that a search has selected."""

import torch
from torch import nn

from disco.errors import InputError
from disco_pipelines.definition.scoring import load_model
from disco_pipelines.definition.tasks import Task, load_task
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.records.results import Results
from disco_pipelines.records.trials import REFIT


def load_selected(experiment: str, row: str, *, profile: str | None = None) -> nn.Module:
    """Returns the model behind a row of the table: what its trial's `build` makes, once trained.

    Call it in the project's folder. The model is on the CPU, and in evaluation mode.
    """
    task = load_task(experiment, profile)
    results = Results(task.results)
    selected = {each.name: each.selected for each in results.sweep.rows if each.selected}
    if row not in selected:
        raise InputError(f"{experiment} has models for {', '.join(selected)}, but none for {row}")
    settings = trial_settings(task, results, row, selected[row])
    return load_model(settings, results.weights_path(selected[row]), torch.device("cpu"))


def trial_settings(task: Task, results: Results, row: str, trial_id: str) -> TrialSettings:
    name = results.sweep.refit_of if row == REFIT else row
    for planned in (
        each for each in task.experiment.planned_rows(task.settings) if each.name == name
    ):
        return planned.candidates[0].changed(results.trial(trial_id).identity.settings)
    raise InputError(f"params.yaml no longer has the row {name}")
