"""The models that a run has selected: how to load them, and which are fit to be saved."""

from collections.abc import Mapping

import torch
from torch import nn

from disco.errors import InputError
from disco_pipelines.definition.experiment import Experiment
from disco_pipelines.definition.rows import Row
from disco_pipelines.definition.tasks import Task, load_task
from disco_pipelines.definition.trial import load_model
from disco_pipelines.records.migrations import old_row_name
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import Settings
from disco_pipelines.records.trials import REFIT, Sweep

_NARROWEST = 0.9
"""The least spread of a saved model, as a share of the true one. A 90% interval then covers 86%."""


def load_selected(experiment: str, row: str, *, profile: str | None = None) -> nn.Module:
    """Returns a row's best model on validation: what its trial's `build` makes, once trained.

    Call it in the project's folder. The model is on the CPU, and in evaluation mode.
    """
    task = as_it_ran(load_task(experiment, profile))
    results = Results(task.results)
    selected = {row.name: row.selected for row in results.sweep.rows if row.selected}
    if row not in selected:
        raise InputError(f"{experiment} has models for {', '.join(selected)}, but none for {row}")
    rows = planned_rows(task.experiment, task.settings, results.sweep)
    return load_trial(results, rows, row, selected[row], torch.device("cpu"))


def as_it_ran(task: Task) -> Task:
    """Returns the task under any `--set` that its results were made with."""
    sweep = Sweep.find(Results(task.results).sweep_path)
    if not sweep or not sweep.overrides:
        return task
    return load_task(task.name, task.profile, overrides=sweep.overrides)


def planned_rows(experiment: Experiment, settings: Settings, sweep: Sweep) -> dict[str, Row]:
    """Returns the `Row` behind each of a sweep's rows, by name. The refit has the winner's."""
    rows = {row.name: row for row in experiment.planned_rows(settings)}
    rows = {old_row_name(name): row for name, row in rows.items()} | rows
    if sweep.refit_of in rows:
        rows[REFIT] = rows[sweep.refit_of]
    return rows


def load_trial(
    results: Results, rows: Mapping[str, Row], row: str, trial_id: str, device: torch.device
) -> nn.Module:
    """Loads a trial of a row from the results. `rows` are their `planned_rows`."""
    if row not in rows:
        raise InputError(f"params.yaml no longer has the row {row}")
    settings = rows[row].candidates[0].changed(results.sweep.settings_of(results.trial(trial_id)))
    return load_model(settings, results.weights_path(trial_id), device)


def keeps_spread(gamma: float, beta: float) -> bool:
    """Whether the energy score with these settings is least at about the data's own spread.

    For Gaussian data and samples s times as wide, it is proportional to
    (1 + s²)^(β/2) − γ (2 s²)^(β/2). That is least where s² / (1 + s²) = (γ 2^(β/2))^(2 / (2 − β)).
    So γ = ½ gives s = 1, and γ = ¼ gives s = 0.38 at β = 1. At β = 2 only the mean is learnt.
    """
    if beta >= 2 or gamma > 0.5:
        return False
    share = (gamma * 2 ** (beta / 2)) ** (2 / (2 - beta))
    return share / (1 - share) >= _NARROWEST**2
