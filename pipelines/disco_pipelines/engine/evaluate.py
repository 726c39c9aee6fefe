"""The stage `evaluate`, which alone opens the test split."""

import shutil

import torch
from torch import nn

from disco.datasets.store import hash_split, read_split
from disco.errors import InputError
from disco_pipelines.engine.project import Task
from disco_pipelines.engine.provenance import describe_machine
from disco_pipelines.engine.records import REFIT
from disco_pipelines.engine.revision import current_revision
from disco_pipelines.engine.scoring import device_here, load_model, score_split
from disco_pipelines.evidence.examples import Examples
from disco_pipelines.evidence.results import Evaluation, Results, files_in, mark_if_empty
from disco_pipelines.evidence.splits import SPLITS, list_split


def evaluate(task: Task) -> None:
    results = Results(task.results)
    sweep = results.sweep
    if sweep.settings != task.settings.model_dump(mode="json"):
        raise InputError(f"{results.sweep_path} is older than params.yaml: run `dvc repro`")
    rows = {row.name: row for row in task.experiment.rows(task.settings)}
    if sweep.refit_of:
        rows[REFIT] = rows[sweep.refit_of]

    def model(row: str, trial_id: str) -> nn.Module:
        settings = rows[row].candidates[0].changed(results.trial(trial_id).identity.settings)
        return load_model(settings, results.weights_path(trial_id), device_here(task.resources))

    for folder in (results.examples_folder, results.models_folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    ids, arrays = read_split(task.data / "test.h5")
    test = {name: torch.from_numpy(values) for name, values in arrays.items()}
    selected = {}
    for row in sweep.rows:
        for trial_id in row.seeds:
            trained = model(row.name, trial_id)
            values = score_split(task.experiment, trained, test, rows[row.name].test, "test")
            columns = {name: each.numpy() for name, each in values.items()}
            Examples(ids, columns, sweep.dataset.kind, sweep.dataset.video).write(
                results.examples_path(row.name, trial_id)
            )
            if trial_id == row.selected:
                selected[row.name] = trained
        print(f"{row.name}: {len(row.seeds)} trial(s) on {len(ids):,} test examples", flush=True)
    for name, examples in task.experiment.examine(task.settings, task.data, selected).items():
        examples.write(results.examples_path(name))
    for name, exported in task.experiment.export(task.settings, task.data, selected).items():
        exported.save(results.model_path(name))
    mark_if_empty(results.models_folder)
    _seal(task, results)


def _seal(task: Task, results: Results) -> None:
    paths = {name: task.data / f"{name}.h5" for name in SPLITS}
    for name, path in paths.items():
        list_split(path, results.sweep.dataset.kind).write(results.examples_path(f"split_{name}"))
    folders = (results.sweep_path.parent, results.examples_folder, results.models_folder)
    Evaluation(
        data={name: hash_split(path) for name, path in paths.items()},
        revision=current_revision(),
        machine=describe_machine(device_here(task.resources), evaluate, task.experiment.score),
        files=results.hash_files(path for folder in folders for path in files_in(folder)),
    ).write(results.evaluation_path)
