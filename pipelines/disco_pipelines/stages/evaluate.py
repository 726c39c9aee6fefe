"""The stage `evaluate`: scores the selected trials on the test split, which no other opens."""

import shutil

from torch import nn

from disco.errors import InputError
from disco.training.batches import load_splits
from disco.training.split_files import hash_split, read_split
from disco_pipelines.definition.selected import load_trial
from disco_pipelines.definition.tasks import Task
from disco_pipelines.evidence.splits import SPLITS, list_split
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.results import Evaluation, Results, files_in, mark_if_empty
from disco_pipelines.records.revision import current_revision
from disco_pipelines.records.trials import REFIT
from disco_pipelines.search.machine import describe_machine, device_here


def run(task: Task) -> None:
    results = Results(task.results)
    sweep = results.sweep
    if sweep.settings != task.settings.model_dump(mode="json"):
        raise InputError(f"{results.sweep_path} is older than params.yaml: run `dvc repro`")
    rows = {row.name: row for row in task.experiment.rows(task.settings)}
    if sweep.refit_of:
        rows[REFIT] = rows[sweep.refit_of]

    def model(row: str, trial_id: str) -> nn.Module:
        return load_trial(task, results, row, trial_id, device_here(task.resources))

    for folder in (results.examples_folder, results.models_folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    ids = read_split(task.data / "test.h5", only=())[0]
    test = load_splits([task.data / "test.h5"], task.resources.data_memory_bytes())
    selected = {}
    for row in sweep.rows:
        for trial_id in row.seeds:
            trained = model(row.name, trial_id)
            values = task.experiment.scorer.values(trained, test, rows[row.name].test, "test")
            columns = {name: each.numpy() for name, each in values.items()}
            Examples(ids, columns, sweep.dataset.kind, sweep.dataset.video).write(
                results.examples_path(row.name, trial_id)
            )
            if trial_id == row.selected:
                selected[row.name] = trained
        print(f"{row.name}: {len(row.seeds)} trial(s) on {len(ids):,} test examples", flush=True)
    for name, examples in task.experiment.extras(task.settings, task.data, selected).items():
        examples.write(results.examples_path(name))
    for name, exported in task.experiment.export(task.settings, task.data, selected).items():
        exported.save(results.model_path(name))
    mark_if_empty(results.models_folder)
    seal(task, results)


def seal(task: Task, results: Results) -> None:
    """Lists the splits' examples, and records the hash of everything so far, for the audit."""
    paths = {name: task.data / f"{name}.h5" for name in SPLITS}
    for name, path in paths.items():
        list_split(path, results.sweep.dataset.kind).write(results.examples_path(f"split_{name}"))
    folders = (results.sweep_path.parent, results.examples_folder, results.models_folder)
    Evaluation(
        data={name: hash_split(path) for name, path in paths.items()},
        revision=current_revision(),
        machine=describe_machine(device_here(task.resources), run, task.experiment.score),
        files=results.hash_files(path for folder in folders for path in files_in(folder)),
    ).write(results.evaluation_path)
