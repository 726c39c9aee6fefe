"""Looking at what a stranger sent runs none of it, and an archive gives away no data."""

import io
import json
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

from disco.errors import InputError
from disco.training.checkpoints import load_state
from disco_pipelines.evidence.audit import open_evidence
from disco_pipelines.evidence.checks import is_ours
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.params import read_outline
from disco_pipelines.records.results import Results
from support.forgery import ROOT, ROW
from support.jobs import run_here
from support.project import REPOSITORY, require
from support.ring import CODE, change, prepared, write

LOOK = """
import os, sys
from disco_pipelines.cli import main
here = os.getcwd()
def check(event, arguments):  # Its libraries load others from the current folder.
    assert event != "import" or arguments[0] != "torch" or os.getcwd() != here
sys.addaudithook(check)
for arguments in ("show", "status", "compare . .", "audit --explain ring gamma0", "audit"):
    sys.argv = ["disco", *arguments.split()]
    try:
        main()
    except SystemExit as end:
        assert not end.code or arguments == "status", arguments
try:
    import absent_library  # As libraries try their optional ones.
except ImportError:
    pass
"""


def leaves(marker):
    return f"\nopen({str(marker)!r}, 'w').close()\n"


@pytest.fixture
def ring(no_figures, lab):
    run_here(*prepared())
    return Results(ROOT / "ring")


def test_looking_at_a_folder_runs_nothing_in_it(ring, tmp_path):
    (markers := tmp_path / "markers").mkdir()
    write(CODE + leaves(markers / "experiment"))
    for name in ("absent_library", "numpy", "sitecustomize"):
        Path(f"{name}.py").write_text(leaves(markers / name))
    subprocess.check_call([require("git"), "init", "-q"])
    subprocess.check_call(["git", "config", "core.fsmonitor", f"touch {markers / 'git'}; false"])
    Path("matplotlibrc").write_text("unknown_key: 1\n")  # Matplotlib warns if it reads this.
    script = [sys.executable, "-P", "-c", LOOK]
    done = subprocess.run(script, capture_output=True, text=True, check=True)
    assert "The evidence of smoke is intact" in done.stdout
    assert not list(markers.iterdir())
    assert "unknown_key" not in done.stderr


def test_only_trust_imports_an_archives_module(ring, disco_command, tmp_path):
    write(CODE + leaves(marker := tmp_path / "imported"))
    disco_command("pack", "--with-data")
    marker.unlink()
    Path("ring.py").unlink()
    del sys.modules["ring"]
    audit = ["audit", "evidence.zip", "--data", "data/smoke", "--rescore"]
    assert "only with --trust" in disco_command(*audit, status=2)
    assert not marker.exists()
    assert "Note: rescored" in disco_command(*audit, "--trust")
    assert marker.exists()


def test_records_cannot_name_an_installed_module(hand, audit, tmp_path, monkeypatch):
    (tmp_path / "installed.py").write_text(leaves(marker := tmp_path / "imported"))
    monkeypatch.syspath_prepend(tmp_path)
    hand.sweep.model_copy(update={"definition": "installed:EXPERIMENT"}).write(hand.sweep_path)
    params = Path("params.yaml")
    params.write_text(params.read_text().replace("disco_pipelines.experiments.toy:", "installed:"))
    audit(status=1)
    assert not marker.exists()
    assert all(map(is_ours, read_outline(REPOSITORY / "params.yaml").experiments.values()))


def test_changed_settings_are_seen_without_the_code(ring, disco_command):
    change({"ring.rows.gamma": [0.5, 0], "ring.trial.gamma": 0.5})
    assert "ring: intact" in disco_command("audit")
    change({"ring.data.points": 65})
    assert "data.points was 64 and is 65" in disco_command("audit", status=1)
    assert "STALE" in disco_command("show")


def test_numbas_settings_are_refused(hand, disco_command):
    Path(".numba_config.yaml").write_text("cache_dir: .\n")
    assert "could make Numba run code" in disco_command("audit", status=2)


@pytest.mark.parametrize("name", ["../../private.png", "/private.png", "C:private.png"])
def test_records_cannot_name_a_file_outside(hand, audit, name):
    summary = json.loads(hand.summary_path.read_text())
    summary["files"][name] = "0" * 64
    hand.summary_path.write_text(json.dumps(summary))
    assert "files.json is damaged" in audit(status=1)["experiments"]["hand"]["problems"][0]


def test_pipes_and_links_to_other_folders_are_refused(hand, disco_command, tmp_path):
    os.mkfifo(pipe := ROOT / "tables/more.md")
    for command in (["audit"], ["show"], ["compare", ".", "."]):
        assert "more.md is a pipe or a device" in disco_command(*command, status=2)
    pipe.unlink()
    (hand.folder / "elsewhere").symlink_to(tmp_path)
    assert "link to a folder outside" in disco_command("audit", status=2)


def test_an_export_stays_in_its_folder(hand, disco_command):
    row = hand.sweep.row(ROW)
    trial = hand.examples_path(ROW, row.selected)
    row.name = "../../escaped"
    (target := hand.examples_path(row.name, row.selected)).parent.mkdir(parents=True)
    shutil.copy(trial, target)
    hand.sweep.write(hand.sweep_path)
    assert "would lie outside" in disco_command("audit", "--export", "poses", status=2)
    assert not list(Path().glob("escaped*"))


def test_stored_text_cannot_steer_the_terminal(hand, disco_command):
    hand.summary.files["hidden\x1b[8m"] = "0" * 64
    hand.summary.write(hand.summary_path)
    printed = disco_command("audit", status=1)
    assert "hidden\\x1b[8m is missing" in printed
    assert "\x1b" not in printed


@pytest.mark.parametrize(
    ("method", "message"),
    [(zipfile.ZIP_DEFLATED, "50 times its size"), (zipfile.ZIP_BZIP2, "does not use")],
)
def test_an_archive_that_swells_is_refused(tmp_path, disco_command, method, message):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w", method) as archive:
        archive.writestr("results/smoke/tables/a.csv", bytes(10**6))
    assert message in disco_command("audit", path, status=2)


def test_an_archives_paths_and_links_stay_inside(tmp_path, disco_command):
    with zipfile.ZipFile(path := tmp_path / "a.zip", "w") as archive:
        link = zipfile.ZipInfo("link")
        link.external_attr = 0o120777 << 16
        archive.writestr(link, str(tmp_path))
        for name in (f"{tmp_path}/escaped", f"../../..{tmp_path}/escaped", "link/escaped"):
            archive.writestr(name, "")
    disco_command("audit", path, status=2)
    assert not (tmp_path / "escaped").exists()


class Payload:
    def __reduce__(self):
        return os.mkdir, ("unpickled",)


def test_weights_are_never_unpickled_or_inflated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    torch.save({"format": 1, "model": Payload()}, path := tmp_path / "weights.pt")
    with pytest.raises(InputError, match="only tensors are loaded"):
        load_state(path)
    assert not Path("unpickled").exists()

    torch.save({"format": 1, "model": torch.zeros(10**5)}, plain := io.BytesIO())
    with zipfile.ZipFile(plain) as source, zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as out:
        for name in source.namelist():
            out.writestr(name, source.read(name))
    with pytest.raises(InputError, match="damaged"):
        load_state(path)


def test_per_example_results_that_swell_are_refused(tmp_path, monkeypatch):
    path = tmp_path / "zeros.parquet"
    Examples(["a"], {"zeros": np.zeros((1, 10**7), np.int8)}, "synthetic").write(path)
    monkeypatch.setattr("disco_pipelines.records.examples._ALWAYS_READ", 10**6)
    with pytest.raises(InputError, match="damaged"):
        Examples.read(path)


def test_an_archive_of_an_own_experiment_holds_only_records(no_figures, lab, disco_command):
    """The guide's example calls its data synthetic, which a user may well leave as it is."""
    Path("patient-17.txt").write_text("1")
    write(re.sub(r"(def prepare.*\n)", r"\1    open('patient-17.txt').close()\n", CODE))
    run_here(*prepared())
    ring = Results(ROOT / "ring")
    assert "file patient-17.txt" in ring.reads
    assert ring.sweep.dataset.kind == "synthetic"
    for name in (".dvc/config", "README.md", "pyproject.toml", ring.runs_path):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_text("# a private note")
    assert open_evidence(ring).shows_own_data("ring/examples/summary/0.parquet")  # A row's name
    disco_command("pack")
    with zipfile.ZipFile("evidence.zip") as archive:
        contents = {name: archive.read(name) for name in archive.namelist()}
    results = {Path(name).suffix for name in contents if name.startswith("results/")}
    assert results == {".csv", ".md", ".tex", ".json", ".txt"}
    for private in (b"a private note", os.fsencode(lab.folder)):
        assert not [name for name, content in contents.items() if private in content]
    naming = [name for name, content in contents.items() if b"patient-17" in content]
    assert naming == ["ring.py"]
    assert "NOT recomputed" in disco_command("audit", "evidence.zip")
