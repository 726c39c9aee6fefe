import shutil
import sys

import pytest
import torch

from disco_pipelines.cli import main
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.folders import store_root
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import Store
from disco_pipelines.search.planner import Planner
from disco_pipelines.stages.evaluate import run as evaluate
from disco_pipelines.stages.prepare import run as prepare
from disco_pipelines.stages.search import copy_out
from disco_pipelines.stages.tables import run as publish
from support.jobs import drain, on_the_cpu
from support.project import NO_LOCATOR, REPOSITORY, set_params


@pytest.fixture
def params(tmp_path, monkeypatch):
    """The project's params.yaml, set to `smoke`, in an otherwise empty current folder."""
    monkeypatch.chdir(tmp_path)
    path = shutil.copy(REPOSITORY / "params.yaml", tmp_path / "params.yaml")
    set_params(path, {"profile": "smoke"} | NO_LOCATOR)
    return path


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    return tmp_path_factory.mktemp("prepared") / "data"


@pytest.fixture
def plan(params, prepared, tmp_path):
    """Makes the plan, after any changes to the settings."""
    if prepared.exists():
        shutil.copytree(prepared, tmp_path / "data")
    else:
        prepare(load_task("hand"))
        shutil.copytree(tmp_path / "data", prepared)
    threads = torch.get_num_threads()

    def make(changes=None):
        set_params(params, changes or {})
        return Planner(load_task("hand"), Store(store_root()))

    yield make
    torch.set_num_threads(threads)


@pytest.fixture
def disco_command(monkeypatch, capsys):
    """Runs `disco` in this process. Returns what it prints, or its message if it is to fail."""

    def run(*arguments, status=0):
        monkeypatch.setattr(sys, "argv", ["disco", *map(str, arguments)])
        capsys.readouterr()
        with pytest.raises(SystemExit) as end:
            main()
        printed = capsys.readouterr()
        assert end.value.code == status, printed.err
        return printed.err if status == 2 else printed.out

    return run


@pytest.fixture
def run(params, tmp_path, monkeypatch):
    """All stages of an experiment in this process, with the sources in `raw`."""
    (tmp_path / "raw").mkdir()
    monkeypatch.setenv("DISCO_DATA", str(tmp_path / "raw"))
    threads = torch.get_num_threads()

    def run(name, changes, refit=False):
        set_params(params, {f"profiles.smoke.{name}.{key}": each for key, each in changes.items()})
        task, store = load_task(name), Store(store_root())
        prepare(task)
        plan = Planner(task, store)
        trained = drain(plan)
        if refit and not (last := plan.add_refit()).is_done():
            on_the_cpu(last)
        plan.finish()
        copy_out(plan.sweep, store, Results(task.results))
        evaluate(task)
        publish(task)
        return Results(task.results), trained

    yield run
    torch.set_num_threads(threads)
