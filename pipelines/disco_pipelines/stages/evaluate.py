"""Scores the selected trials on the test split, which no training opens.

Each scoring is a job. The store keeps its files under a hash of all that they depend on.
"""

import socket
import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from threading import Event
from typing import ClassVar

import torch

from disco.devices import set_up_torch
from disco.errors import InputError
from disco.training.batches import load_splits
from disco.training.noise import seeded
from disco.training.split_files import read_split
from disco_pipelines.definition.selected import planned_rows
from disco_pipelines.definition.tasks import Task, load_experiment
from disco_pipelines.definition.trial import Scorer, TrialSettings, load_model
from disco_pipelines.execution.jobs import Kind
from disco_pipelines.execution.node_data import fetch_once, node_cache
from disco_pipelines.execution.runner import describe_machine
from disco_pipelines.records.documents import Document, digest
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.resources import Resources, cluster_address
from disco_pipelines.records.results import Results, files_in
from disco_pipelines.records.settings import Settings
from disco_pipelines.records.storage import Place, copy
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import ID_LENGTH, Dataset, Machine, Reads, Sweep
from disco_pipelines.reuse import reads, watch
from disco_pipelines.reuse.identity import hash_computation
from disco_pipelines.reuse.imports import Root, reach


class Receipt(Document):
    """The record of a finished scoring. Its `files` lie beside it, each named by its index."""

    files: list[str]
    host: str
    machine: Machine
    reads: Reads = Reads()


@dataclass(frozen=True)
class ScoringCode:
    """The hash and libraries of the code that scores an experiment, as at the start of the run."""

    roots: Sequence[Root]
    modules: str
    libraries: Mapping[str, str | None]
    run_id: str

    @classmethod
    def of(cls, task: Task, run_id: str) -> "ScoringCode":
        roots = [__name__, *(_by_name(root) for root in task.code_roots())]
        code = reach(*roots)
        return cls(roots, digest(code.modules), code.versions(), run_id)


def _by_name(root: Root) -> str:
    """Returns its import path, since pickle cannot find a class such as `Grid[…]`."""
    return root if isinstance(root, str) else f"{root.__module__}:{root.__qualname__}"


@dataclass(frozen=True, eq=False, repr=False)
class Scoring:
    """A job that turns weights and prepared data into files.

    Attributes:
        compute: `compute(data, out, device, resources)` writes the files into the results `out`.
        files: The hash of each file of the data that it needs.
        data: Their folder. With None, each node fetches them from the store.
    """

    kind: ClassVar[Kind] = "scoring"

    id: str
    name: str
    compute: Callable[[Path, Results, torch.device, Resources], Machine]
    code: ScoringCode
    files: Mapping[str, str]
    data: Path | None
    store: Store
    resources: Resources

    def is_done(self) -> bool:
        receipt = Receipt.find(self._folder / "receipt.json")
        return receipt is not None and reads.holds(receipt.reads, self.code.run_id)

    def run(self, device: torch.device, preempted: Event | None = None) -> None:
        if digest(reach(*self.code.roots).modules) != self.code.modules:
            raise InputError("Its code changed during the run. Start it again.")
        set_up_torch(self.resources.cpus_per_worker)
        with tempfile.TemporaryDirectory(prefix="disco-") as scratch:
            data, out = self.data or self._fetch(Path(scratch, "data")), Path(scratch, "out")
            hashed = (data / name for name in self.files)
            with watch.ignoring(scratch, *hashed, self.store.root, node_cache()), seeded(0, device):
                machine = self.compute(data, Results(out), device, self.resources)
            (self._folder / "receipt.json").unlink(missing_ok=True)
            names = [path.relative_to(out).as_posix() for path in files_in(out)]
            for number, name in enumerate(names):
                copy(out / name, self._folder / str(number))
        states = reads.files_read(hash_computation(*self.code.roots[1:]))
        read = Reads(states=states, run=self.code.run_id)
        receipt = Receipt(files=names, host=socket.gethostname(), machine=machine, reads=read)
        receipt.write(self._folder / "receipt.json")

    def collect(self, results: Results) -> Receipt:
        """Copies its files from the store into the results."""
        receipt = Receipt.read(self._folder / "receipt.json")
        for number, name in enumerate(receipt.files):
            copy(self._folder / str(number), results.folder / name)
        if not self.is_done():
            raise InputError(f"Another run has replaced the {self.name}. Run again.")
        return receipt

    @property
    def _folder(self) -> Place:
        return self.store.root / "scorings" / self.id

    def _fetch(self, folder: Path) -> Path:
        for name, sha256 in self.files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).symlink_to(fetch_once(self.store, name, sha256))
        return folder


@dataclass(frozen=True)
class _Model:
    settings: TrialSettings
    weights: Place
    sha256: str | None

    def load(self, device: torch.device) -> torch.nn.Module:
        return load_model(self.settings, self.weights, device)


def plan_scorings(
    task: Task, sweep: Sweep, files: Mapping[str, str], code: ScoringCode, store: Store
) -> list[Scoring]:
    """Returns one job for the extra results and saved models, and one for each seed of each row.

    Args:
        files: The hash of each file of the prepared data.
    """
    planned = planned_rows(task.experiment, task.settings, sweep)
    data, scorer = None if cluster_address() else task.data, task.experiment.scorer

    def model(row: str, trial_id: str) -> _Model:
        trial = store.trial(trial_id)
        assert trial
        settings = planned[row].candidates[0].changed(sweep.settings_of(trial))
        return _Model(settings, store.weights(trial_id, trial.weights), trial.weights)

    def job(name: str, compute: Callable, needed: Mapping[str, str], *inputs: object) -> Scoring:
        key = digest(task.definition, code.modules, code.libraries, needed, inputs)[:ID_LENGTH]
        return Scoring(key, name, compute, code, needed, data, store, task.resources)

    selected = {row.name: model(row.name, row.selected) for row in sweep.rows if row.selected}
    settings = task.settings.model_dump_json()
    weights = {row: (chosen.settings, chosen.sha256) for row, chosen in selected.items()}
    extras = partial(_extras, task.definition, settings, selected)
    jobs = [job("further samples and saved models", extras, files, settings, weights)]
    for row in sweep.rows:
        for trial_id in row.seeds:
            tested, scoring = model(row.name, trial_id), planned[row.name].test
            test = partial(_test, row.name, trial_id, tested, scorer, scoring, sweep.dataset)
            inputs = row.name, trial_id, tested.sha256, scoring, sweep.dataset
            name = f"test of {row.name}, seed {tested.settings.seed}"
            jobs.append(job(name, test, {"test.h5": files["test.h5"]}, *inputs))
    return jobs


def _test(
    row: str,
    trial_id: str,
    model: _Model,
    scorer: Scorer,
    scoring: Settings,
    dataset: Dataset,
    data: Path,
    out: Results,
    device: torch.device,
    resources: Resources,
) -> Machine:
    """Scores one of a row's trials on each test example."""
    ids = read_split(data / "test.h5", only=())[0]
    test = load_splits([data / "test.h5"], resources.data_memory_bytes())
    values = scorer.values(model.load(device), test, scoring, "test")
    columns = {name: tensor.numpy() for name, tensor in values.items()}
    Examples(ids, columns, dataset.kind, dataset.video).write(out.examples_path(row, trial_id))
    return describe_machine(device, _test, scorer.score)


def _extras(
    definition: str,
    settings_json: str,
    selected: Mapping[str, _Model],
    data: Path,
    out: Results,
    device: torch.device,
    _: Resources,
) -> Machine:
    """Writes the experiment's extra results, and saves its models.

    The experiment comes by its import path, since pickle cannot find a class such as `Grid[…]`.
    """
    experiment = load_experiment(definition, "experiments")
    settings = experiment.settings.model_validate_json(settings_json)
    models = {row: model.load(device) for row, model in selected.items()}
    for name, examples in experiment.extras(settings, data, models).items():
        examples.write(out.examples_path(name))
    for model in models.values():
        model.cpu()
    for name, exported in experiment.export(settings, data, models).items():
        exported.save(out.model_path(name))
    return describe_machine(device, _extras, experiment.score)
