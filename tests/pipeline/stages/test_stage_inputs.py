"""A stage must use no code, parameter or file that DVC would not run it again for."""

import importlib
import pkgutil
import shutil
import sys
from contextlib import chdir
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from ruamel.yaml import YAML

from disco_pipelines.cli.stages import STAGES
from disco_pipelines.definition.tasks import load_task, load_tasks
from disco_pipelines.records.results import Results
from disco_pipelines.stages.fingerprint import FOLDER, Fingerprint
from disco_pipelines.stages.fingerprint import run as write_fingerprints
from disco_pipelines.stages.report import run as conclude
from support.jobs import search_here
from support.project import REPOSITORY, set_params

pytestmark = pytest.mark.slow

DVC = YAML(typ="safe").load(REPOSITORY / "dvc.yaml")["stages"]
EXPERIMENTS = list(YAML(typ="safe").load(REPOSITORY / "params.yaml")["experiments"])


class Spy:
    """Settings that note which of their keys are read. A method reads them all."""

    def __init__(self, settings):
        self._settings, self._keys, self.read = settings, set(settings.model_dump()), set()

    def __getattr__(self, name):
        self.read |= {name} if name in self._keys else self._keys
        return getattr(self._settings, name)


def uncovered(function, task, fingerprint):
    """The project's modules whose code runs, and the keys that are read, beyond the fingerprint."""
    ran, spy = set(), Spy(task.settings)
    task = replace(task, settings=spy)
    sys.settrace(lambda frame, *_: ran.add(frame.f_globals.get("__name__")))
    try:
        function(task)
    finally:
        sys.settrace(None)
    own = {name for name in ran if str(name).partition(".")[0] in ("disco", "disco_pipelines")}
    return (own - set(fingerprint.code)) | (spy.read - set(fingerprint.settings))


def paths_of(stage, name, *kinds):
    spec = DVC[stage]["do"]
    entries = (entry for kind in kinds for entry in spec.get(kind, []))
    texts = (entry if isinstance(entry, str) else next(iter(entry)) for entry in entries)
    return [Path(text.replace("${profile}", "smoke").replace("${key}", name)) for text in texts]


def carry(path, source, target):
    (target / path).parent.mkdir(parents=True, exist_ok=True)
    (shutil.copytree if (source / path).is_dir() else shutil.copy)(source / path, target / path)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_each_stage_works_from_what_it_declares(params, tmp_path, name):
    """Each runs in a folder with its dependencies alone, and passes on its outputs alone."""
    set_params(
        params, {"profiles.smoke.hand.grid": {"gamma": [0.5], "C": 0.01, "seed": 0, "sigma": 1}}
    )
    task = load_task(name)
    write_fingerprints([task])
    for stage in STAGES:
        folder, deps = tmp_path / f"only-{stage}", paths_of(stage, name, "deps")
        if stage == "track":  # Its dependency files.json holds the tables, and the figures' hashes.
            deps.append(Results(task.results).figures_folder)
        for path in (Path(params.name), *deps):
            carry(path, tmp_path, folder)
        function = pkgutil.resolve_name(f"disco_pipelines.stages.{stage}:run")
        with chdir(folder):
            fingerprint = Fingerprint.read(deps[0])
            assert fingerprint.definition == task.definition
            assert (
                uncovered(search_here if stage == "search" else function, task, fingerprint)
                == set()
            ), stage
        for path in paths_of(stage, name, "outs", "metrics", "plots"):
            carry(path, folder, tmp_path)
    if name == "toy":
        write_fingerprints(load_tasks().values())
        assert (
            uncovered(lambda _: conclude(), task, Fingerprint.read(FOLDER / "report.json")) == set()
        )


def test_the_check_sees_a_hidden_import_and_a_stray_parameter(params):
    def careless(task):
        metrics = importlib.import_module("disco.hands.metrics")
        metrics.fraction_within(torch.ones(1), task.settings.seed)

    importlib.import_module("disco.hands.metrics")
    write_fingerprints([task := load_task("toy")])
    fingerprint = Fingerprint.read(Path(".disco/fingerprints/toy/prepare.json"))
    assert uncovered(careless, task, fingerprint) == {"disco.hands.metrics", "seed"}
