"""A project that is moved, a kill while MLflow's database is made, and a full disk."""

import json
import shutil
import sys
import time

import pytest

from support.project import Lab, require, set_params

LIST_ARTIFACTS = """
import json
from disco_pipelines.tracking.client import connect
client = connect()
experiment = client.get_experiment_by_name("toy-smoke").experiment_id
(run,) = client.search_runs([experiment], "tags.sweep != ''")
print(json.dumps(open(client.download_artifacts(run.info.run_id, "tables/toy.csv")).read()))
"""


def test_mlflow_survives_a_kill_at_its_creation_and_a_move_to_an_awkward_name(run, tmp_path):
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
    stored = json.loads(lab.run(sys.executable, "-c", LIST_ARTIFACTS).splitlines()[-1])
    assert stored == lab.tables()["toy.csv"].decode()
    before = sorted(tmp_path.iterdir())
    lab.run("disco", "track")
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
