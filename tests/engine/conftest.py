import shutil
import sys

import pytest

from disco_pipelines.cli import main
from support.project import REPOSITORY, set_params


@pytest.fixture
def params(tmp_path, monkeypatch):
    """The project's params.yaml, set to `smoke`, in an otherwise empty current folder."""
    monkeypatch.chdir(tmp_path)
    path = shutil.copy(REPOSITORY / "params.yaml", tmp_path / "params.yaml")
    set_params(path, {"profile": "smoke"})
    return path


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
        return printed.err if status else printed.out

    return run
