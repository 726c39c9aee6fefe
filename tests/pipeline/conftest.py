import shutil
import sys
from pathlib import Path

import pytest
import torch

from disco_pipelines.cli import main
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.project import store_root
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import Store
from disco_pipelines.reuse import watch
from disco_pipelines.search.planner import Planner
from disco_pipelines.stages.data import run as prepare
from support import ring
from support.figures import skip_figures
from support.jobs import run_here
from support.project import NO_LOCATOR, REPOSITORY, Project, set_params
from support.reading import restart

FEW_FRAMES = {"profiles.smoke.hand.data.frames": {"train": 48, "validation": 16, "test": 16}}


@pytest.fixture(autouse=True)
def _nothing_read_yet():
    """As in a new process, our experiments have read no other test's files."""
    watch._reads.clear()


@pytest.fixture(scope="session")
def smoke_params(tmp_path_factory):
    path = shutil.copy(REPOSITORY / "params.yaml", tmp_path_factory.mktemp("smoke") / "params.yaml")
    set_params(path, {"profile": "smoke"} | NO_LOCATOR | FEW_FRAMES, keep_layout=True)
    return path


@pytest.fixture
def params(smoke_params, tmp_path, monkeypatch):
    """The project's params.yaml, set to `smoke`, in an otherwise empty current folder."""
    monkeypatch.chdir(tmp_path)
    return shutil.copy(smoke_params, tmp_path / "params.yaml")


@pytest.fixture(scope="session")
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
        return Planner.of(load_task("hand"), Store(store_root()))

    yield make
    torch.set_num_threads(threads)


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """The guide's experiment, in an otherwise empty current folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    ring.create()
    yield Project(tmp_path)
    sys.modules.pop("ring", None)


@pytest.fixture
def reading_lab(lab, no_figures, monkeypatch):
    """One trial. The folder `site-packages` is on the path."""
    Path("site-packages").mkdir()
    monkeypatch.syspath_prepend(lab.folder / "site-packages")
    ring.change({"ring.rows": {"gamma": [0.5]}, "ring.candidates": {"seed": [0]}})
    watch.start()
    yield lab
    restart(lab.folder)


@pytest.fixture
def no_figures(monkeypatch):
    skip_figures(monkeypatch)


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

    def run(name, changes):
        set_params(
            params, {f"profiles.smoke.{name}.{key}": value for key, value in changes.items()}
        )
        prepare(task := load_task(name))
        return Results(task.results), run_here(task)

    yield run
    torch.set_num_threads(threads)
