"""Real results of two experiments, and a copy of them for each test to damage."""

import json
import shutil
from contextlib import chdir

import pytest

from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.results import Results
from disco_pipelines.records.trials import Dataset
from disco_pipelines.stages.data import run as prepare
from support.forgery import AWKWARD, ROOT
from support.jobs import run_here
from support.project import NO_LOCATOR, REPOSITORY, set_params


@pytest.fixture(scope="session")
def audited(tmp_path_factory):
    folder = tmp_path_factory.mktemp("audited")
    for name in ("params.yaml", "constraints.txt", "pyproject.toml", "dvc.yaml"):
        shutil.copy(REPOSITORY / name, folder)
    changes = {"hand.task": None, "hand.modern": None, "profiles.smoke.hand.grid.gamma": [0, 0.5]}
    set_params(folder / "params.yaml", {"profile": "smoke", **changes, **NO_LOCATOR})
    with chdir(folder):
        for task in map(load_task, ("hand", "tags")):
            prepare(task)
            if task.name == "tags":  # As if it had come from someone's images.
                about = Dataset.read(path := task.data / "dataset.json")
                chosen = {"sources": {"photos": "0"}, "conditions": {"camera": AWKWARD}}
                about.model_copy(update=chosen | {"description": AWKWARD}).write(path)
            run_here(task)
    return folder


@pytest.fixture
def hand(audited, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(audited, tmp_path / "project"))
    return Results(ROOT / "hand")


@pytest.fixture
def audit(disco_command):
    def run(*arguments, status=0):
        return json.loads(disco_command("audit", "--json", *arguments, status=status))

    return run


@pytest.fixture
def problems(audit):
    def run():
        found = audit(status=1)
        assert found["experiments"]["tags"]["status"] == "intact"
        assert {verdict["verdict"] for verdict in found["experiments"]["hand"]["verdicts"]} == {
            "not run"
        }
        return "\n".join(found["experiments"]["hand"]["problems"])

    return run
