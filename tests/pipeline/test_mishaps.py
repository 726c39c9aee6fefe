"""A project that is moved, a kill while MLflow's database is made, and a full disk."""

import shutil
import time
from pathlib import Path

import pytest

from disco_pipelines.tracking.client import connect
from support.project import Lab, require, set_params


def test_mlflow_survives_a_kill_at_its_creation_and_a_move_to_an_awkward_name(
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

    lab = Lab(lab.folder.rename(tmp_path / "what? 50%20#1"))
    monkeypatch.chdir(lab.folder)
    client = connect()
    experiment = client.get_experiment_by_name("toy-smoke").experiment_id
    (sweep,) = client.search_runs([experiment], "tags.sweep != ''")
    stored = Path(client.download_artifacts(sweep.info.run_id, "tables/toy.csv"))
    assert stored.read_bytes() == lab.tables()["toy.csv"]
    before = sorted(tmp_path.iterdir())
    disco_command("track")
    assert sorted(tmp_path.iterdir()) == before


@pytest.mark.slow
def test_a_disk_that_fills_during_prepare_gives_one_message_and_a_rerun_finishes(params, tmp_path):
    set_params(params, {"profiles.smoke.toy.data.points.train": 200_000})
    (tmp_path / "data").mkdir()
    script = "mount -t tmpfs -o size=1m none data && disco stage data toy; echo status $?; "
    script += "mount -o remount,size=64m data && disco stage data toy"
    lines = Lab(tmp_path).run(require("unshare"), "-rm", "sh", "-c", script).splitlines()
    assert lines[0].startswith("Error: the disk is full at ")
    assert (lines[1], lines[2].split()[0]) == ("status 2", "toy:")
