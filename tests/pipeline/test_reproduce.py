"""One experiment through the real DVC, Ray and MLflow. `slow/` runs the whole profile."""

import json
import re
import socket
import sys

import pytest

from disco_pipelines.tracking.client import MlflowClient
from support.project import Project, require, stages_run


def reproduce(project, *variables):
    """With this interpreter's environment, so that nothing is installed."""
    options = "--old-file=.venv/.installed", "--no-print-directory"
    return project.run(require("make"), *options, "reproduce", *variables)


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    project = Project(tmp_path_factory.mktemp("my project")).create()
    (project.folder / ".venv").symlink_to(sys.prefix)
    project.output = reproduce(project, "PROFILE=smoke", "ONLY=toy")
    return project


def test_only_that_experiment_runs_and_gets_its_table_and_report(project):
    stages = ("fetch", "prepare", "search", "evaluate", "tables", "track")
    assert stages_run(project.last_log()) == ["fingerprint", *(f"{stage}@toy" for stage in stages)]
    assert sorted(project.tables()) == ["toy.csv", "toy.md", "toy.tex"]
    cell = project.table("toy")["trained_delta_a", "delta_b"]
    assert f"{float(cell['mean']):.3f} ± {float(cell['sem']):.3f}" in project.output
    assert re.search(r"^After .*: search@toy; about .* left$", project.output, re.MULTILINE)
    assert len(project.output.splitlines()) < 25
    assert project.output.splitlines()[-1] == f"The report is {project.results / 'report.html'}"


def test_mlflow_has_a_finished_run_for_each_trial(project):
    client = MlflowClient(f"sqlite:///{project.folder / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("toy-smoke").experiment_id])
    assert {run.data.tags.get("trial") for run in runs} == {None, *project.trials()}
    assert {run.info.status for run in runs} == {"FINISHED"}


def test_mlflow_has_the_tables_rows_in_a_view_and_the_table_in_a_description(project):
    client = MlflowClient(f"sqlite:///{project.folder / 'mlflow.db'}")
    rows = client.get_experiment_by_name("toy-smoke-table")
    view = json.loads(json.loads(rows.tags["mlflow.sharedViewState.rows"])["state"])
    runs = client.search_runs(
        [rows.experiment_id], view["searchFilter"], order_by=[view["orderByKey"]]
    )
    cells = [cell for (_, metric), cell in project.table("toy").items() if metric == "delta_a"]
    assert [
        (run.data.metrics["test/delta_a"], run.data.metrics["test/delta_a_sem"]) for run in runs
    ] == sorted((float(cell["mean"]), float(cell["sem"])) for cell in cells)
    assert f"{float(cells[0]['mean']):.3f}\u00a0±" in rows.tags["mlflow.note.content"]


def test_a_stage_that_fails_is_named_with_its_cause_alone(tmp_path):
    project = Project(tmp_path).create({"toy.seeed": 1})
    output = project.run("disco", "reproduce", status=255)
    assert (
        "FAILED: fingerprint, which exited with 2\n  Error: params.yaml: toy.seeed: unk" in output
    )
    assert len(output.splitlines()) == 5


def test_an_mlflow_server_that_is_down_is_named(project):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        down = {"MLFLOW_TRACKING_URI": f"http://127.0.0.1:{silent.getsockname()[1]}"}
        down |= {"MLFLOW_HTTP_REQUEST_MAX_RETRIES": "0", "no_proxy": "127.0.0.1"}
        output = project.run("disco", "track", env=project.environment() | down, status=2)
    assert output.startswith("Error: MLflow does not answer; check MLFLOW_TRACKING_URI")
