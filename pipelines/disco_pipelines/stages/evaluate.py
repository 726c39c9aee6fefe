"""The stage `evaluate`: scores the selected trials on the test split, which no other opens.

Its parts run on a cluster's workers, or else in this process, on a GPU if there is one.
"""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import torch

from disco.errors import InputError
from disco.training.batches import load_splits
from disco.training.split_files import hash_split, read_split
from disco_pipelines.definition.scoring import Scorer, load_model
from disco_pipelines.definition.selected import rows_of, trial_settings
from disco_pipelines.definition.tasks import Task, load_experiment
from disco_pipelines.definition.trial import TrialSettings
from disco_pipelines.evidence.splits import SPLITS, list_split
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.resources import Resources, cluster_address
from disco_pipelines.records.results import Evaluation, Results, files_in, mark_if_empty
from disco_pipelines.records.revision import current_revision
from disco_pipelines.records.settings import Settings
from disco_pipelines.records.trials import Dataset, Machine
from disco_pipelines.search.machine import describe_machine
from disco_pipelines.search.placement import device_here
from disco_pipelines.search.remote import Compute

_Parts = dict[str, tuple[Compute, Mapping[str, Path]]]


def run(task: Task) -> None:
    results = Results(task.results)
    if results.sweep.settings != task.settings.model_dump(mode="json"):
        raise InputError(f"{results.sweep_path} is older than params.yaml: run `dvc repro`")
    for folder in (results.examples_folder, results.models_folder):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    parts, hosts = _test_parts(task, results) | _extra_parts(task, results), []
    if cluster_address():
        from disco_pipelines.cluster.spread import spread

        receipts = spread(task, parts, results.folder)
        machine, hosts = receipts[0].machine, sorted({each.host for each in receipts})
    else:
        for title, (compute, inputs) in parts.items():
            machine = compute(inputs, results.folder, device_here(task))
            print(title, flush=True)
    mark_if_empty(results.models_folder)
    seal(task, results, machine, hosts)


def seal(task: Task, results: Results, machine: Machine, hosts: Sequence[str] = ()) -> None:
    """Lists the splits' examples, and records the hash of everything so far, for the audit."""
    paths = {name: task.data / f"{name}.h5" for name in SPLITS}
    for name, path in paths.items():
        list_split(path, results.sweep.dataset.kind).write(results.examples_path(f"split_{name}"))
    folders = (results.sweep_path.parent, results.examples_folder, results.models_folder)
    Evaluation(
        data={name: hash_split(path) for name, path in paths.items()},
        revision=current_revision(),
        machine=machine,
        hosts=list(hosts),
        files=results.hash_files(path for folder in folders for path in files_in(folder)),
    ).write(results.evaluation_path)


@dataclass(frozen=True)
class _Test:
    """Scores one of a row's trials on each test example."""

    row: str
    trial_id: str
    settings: TrialSettings
    scorer: Scorer
    scoring: Settings
    dataset: Dataset
    resources: Resources

    def __call__(self, inputs: Mapping[str, Path], out: Path, device: torch.device) -> Machine:
        model = load_model(self.settings, inputs["weights"], device)
        ids = read_split(inputs["test"], only=())[0]
        test = load_splits([inputs["test"]], self.resources.data_memory_bytes())
        values = self.scorer.values(model, test, self.scoring, "test")
        columns = {name: each.numpy() for name, each in values.items()}
        Examples(ids, columns, self.dataset.kind, self.dataset.video).write(
            Results(out).examples_path(self.row, self.trial_id)
        )
        return describe_machine(device, run, self.scorer.score)


@dataclass(frozen=True)
class _Extras:
    """Draws the experiment's further samples, and saves its models.

    Attributes:
        definition: The experiment's import path. Pickle cannot find a class such as `Grid[…]`.
        settings: The experiment's, as JSON.
    """

    definition: str
    settings: str
    selected: Mapping[str, TrialSettings]

    def __call__(self, inputs: Mapping[str, Path], out: Path, device: torch.device) -> Machine:
        experiment = load_experiment(self.definition, "experiments")
        data = inputs["data/dataset.json"].parent
        settings = experiment.settings.model_validate_json(self.settings)
        models = {
            row: load_model(trial, inputs[f"weights/{row}"], device)
            for row, trial in self.selected.items()
        }
        for name, examples in experiment.extras(settings, data, models).items():
            examples.write(Results(out).examples_path(name))
        for model in models.values():
            model.cpu()
        for name, exported in experiment.export(settings, data, models).items():
            exported.save(Results(out).model_path(name))
        return describe_machine(device, run, experiment.score)


def _test_parts(task: Task, results: Results) -> _Parts:
    sweep, parts = results.sweep, _Parts()
    planned = rows_of(task, results)
    for row in sweep.rows:
        for trial_id in row.seeds:
            settings = trial_settings(task, results, row.name, trial_id)
            scorer, scoring = task.experiment.scorer, planned[row.name].test
            parts[f"Tested {row.name}, seed {settings.seed}"] = (
                _Test(row.name, trial_id, settings, scorer, scoring, sweep.dataset, task.resources),
                {"test": task.data / "test.h5", "weights": results.weights_path(trial_id)},
            )
    return parts


def _extra_parts(task: Task, results: Results) -> _Parts:
    selected = {row.name: row.selected for row in results.sweep.rows if row.selected}
    trials = {row: trial_settings(task, results, row, each) for row, each in selected.items()}
    inputs = {f"data/{path.relative_to(task.data)}": path for path in files_in(task.data)}
    inputs |= {f"weights/{row}": results.weights_path(each) for row, each in selected.items()}
    extras = _Extras(task.definition, task.settings.model_dump_json(), trials)
    return {"Further samples, and the saved models": (extras, inputs)}
