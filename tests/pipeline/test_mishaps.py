"""A project that is moved or has links, a damaged database of MLflow's, and a full disk."""

import shutil
import socket
import time
from http.client import HTTPConnection
from pathlib import Path

import psutil
import pytest
from dvc.repo import Repo

from disco_pipelines.cli.scaffold import create_project
from disco_pipelines.records.project import allow_linked_outputs
from disco_pipelines.tracking.client import MlflowClient, connect
from support.project import Lab, require, set_params


def test_mlflow_survives_a_kill_a_renaming_and_a_move_and_names_a_damaged_database(
    run, tmp_path, disco_command, monkeypatch
):
    run("toy", {})
    lab = Lab(tmp_path / "lab")
    shutil.copytree(tmp_path / "results", lab.folder / "results")
    with lab.start("disco", "track") as process:
        while not any(
            path.stat().st_size > 30_000 for path in lab.folder.glob(".mlflow.db.*.partial")
        ):
            assert process.poll() is None
            time.sleep(0.005)
        process.kill()
    lab.run("disco", "track")

    client = MlflowClient(f"sqlite:///{lab.folder / 'mlflow.db'}")
    experiment = client.get_experiment_by_name("toy-smoke").experiment_id
    client.rename_experiment(experiment, "First attempt")
    lab = Lab(lab.folder.rename(tmp_path / "what? 50%20#1"))
    monkeypatch.chdir(lab.folder)
    client = connect()
    (sweep,) = client.search_runs([experiment], "tags.sweep != ''")
    stored = Path(client.download_artifacts(sweep.info.run_id, "tables/toy.csv"))
    assert stored.read_bytes() == lab.tables()["toy.csv"]
    before = sorted(tmp_path.iterdir())
    disco_command("track")
    assert sorted(tmp_path.iterdir()) == before

    whole = Path("mlflow.db").read_bytes()
    for number, content in enumerate([whole[:50], whole[: len(whole) // 2], b"text" * 999]):
        shutil.copytree(lab.results, tmp_path / f"{number}/results/smoke")
        monkeypatch.chdir(tmp_path / str(number))
        Path("mlflow.db").write_bytes(content)
        (said,) = disco_command("track", status=2).splitlines()
        assert "mlflow.db is damaged. Move it aside" in said


@pytest.mark.parametrize("linked", [["data", "results", ".disco"], ["data/quick"]])
def test_dvc_takes_outputs_in_folders_that_are_links_to_another_disk(tmp_path, monkeypatch, linked):
    create_project(lab := tmp_path / "lab", own="ring")
    monkeypatch.chdir(lab)
    for name in linked:
        (tmp_path / "disk" / name).mkdir(parents=True)
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).symlink_to(tmp_path / "disk" / name)
    allow_linked_outputs()
    monkeypatch.chdir(lab.rename(tmp_path / "moved"))
    allow_linked_outputs()
    with Repo() as repo:
        for output in repo.index.outs:
            output.ignore()
    assert not any(name in Lab(Path.cwd()).run("git", "status", "--short") for name in linked)


@pytest.mark.slow
def test_a_disk_that_fills_during_prepare_gives_one_message_and_a_rerun_finishes(params, tmp_path):
    set_params(params, {"profiles.smoke.toy.data.points.train": 200_000})
    (tmp_path / "data").mkdir()
    script = "mount -t tmpfs -o size=1m none data && disco stage data toy; echo status $?; "
    script += "mount -o remount,size=64m data && disco stage data toy"
    lines = Lab(tmp_path).run(require("unshare"), "-rm", "sh", "-c", script).splitlines()
    assert lines[0].startswith("Error: the disk is full at ")
    assert (lines[1], lines[2].split()[0]) == ("status 2", "toy:")


@pytest.mark.slow
def test_the_ui_hides_the_databases_address_and_imports_nothing_from_its_folder(tmp_path):
    uri, lab = f"sqlite:///{tmp_path}/hunter2.db", Lab(tmp_path)
    MlflowClient(uri).create_experiment("mine", str(tmp_path))
    for name in ("mlflow", "uvicorn", "fastapi", "flask"):
        (tmp_path / f"{name}.py").write_text("raise SystemExit")
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    variables = lab.environment() | {"MLFLOW_TRACKING_URI": uri}
    with lab.start("disco", "ui", "--no-browser", f"--port={port}", env=variables) as ui:
        try:
            assert any(line.startswith("MLflow is up") for line in ui.stdout)
            commands = [
                child.cmdline() for child in psutil.Process(ui.pid).children(recursive=True)
            ]
            server = HTTPConnection("127.0.0.1", port, timeout=100)
            server.request("GET", "/api/2.0/mlflow/experiments/get-by-name?experiment_name=mine")
            assert server.getresponse().status == 200
        finally:
            ui.terminate()
    assert commands
    assert "hunter2" not in str(commands)
