"""The documented `ray job submit`, from a fresh clone, and `disco pull` back into it."""

import csv
import re
import shutil
from contextlib import chdir

import pytest

from disco_pipelines.definition.tasks import load_tasks
from disco_pipelines.records.results import Results
from disco_pipelines.records.storage import S3Path
from disco_pipelines.stages.evaluate import run as evaluate
from disco_pipelines.stages.prepare import run as prepare
from disco_pipelines.stages.tables import run as publish
from disco_pipelines.tracking.client import MlflowClient
from support.cluster import DASHBOARD
from support.jobs import search_here
from support.project import REPOSITORY, Project

pytestmark = pytest.mark.cluster

STORE = "s3://store/job"
EXPERIMENTS = ["hand", "ocr", "pose", "segmentation", "tabular", "tags", "toy", "words"]
TOLERANCE = 1e-6
# There two workers refit, and here one. Their weights round differently, so MEU's picks may differ.
REFIT_TOLERANCE = 2e-3


def submit_command():
    page = (REPOSITORY / "docs/cluster.md").read_text()
    (command,) = re.findall(r"^ray job submit.*?[^\\]$", page, re.MULTILINE | re.DOTALL)
    return command.replace("--profile paper", "--profile smoke")


@pytest.fixture(scope="module")
def laptop(cluster):
    origin = Project(cluster.disk / "origin").create()
    origin.run("git", "clone", ".", cluster.disk / "laptop")
    laptop = Project(cluster.disk / "laptop")
    laptop.variables = cluster.variables | {
        "RAY_API_SERVER_ADDRESS": DASHBOARD,
        "DISCO_STORE": STORE,
    }
    laptop.output = laptop.run("sh", "-c", submit_command(), env=laptop.variables)
    laptop.pulled = laptop.run("disco", "pull", env=laptop.variables)
    return laptop


@pytest.fixture(scope="module")
def trials(laptop):
    """The records of each experiment's trials."""
    everything = (Results(laptop.results / name) for name in EXPERIMENTS)
    return {each.folder.name: list(map(each.trial, each.sweep.names)) for each in everything}


def test_the_tables_match_those_of_one_process(laptop, tmp_path):
    local = Project(tmp_path)
    shutil.copy(REPOSITORY / "params.yaml", tmp_path)
    with chdir(tmp_path):
        for task in load_tasks("smoke").values():
            for stage in (prepare, search_here, evaluate, publish):
                stage(task)
    assert sorted(laptop.tables()) == sorted(local.tables())
    compared = 0
    for name in (name for name in local.tables() if name.endswith(".csv")):
        there, here = (each.tables()[name].decode().splitlines() for each in (laptop, local))
        for found, wanted in zip(csv.DictReader(there), csv.DictReader(here), strict=True):
            for column in ("row", "metric", "n", "trial"):
                assert found[column] == wanted[column]
            for column in ("mean", "sem") if wanted["mean"] else ():
                values = [float(each[column] or 0) for each in (found, wanted)]
                tolerance = REFIT_TOLERANCE if wanted["row"] == "refit" else TOLERANCE
                assert values[0] == pytest.approx(values[1], rel=tolerance, nan_ok=True), wanted
                compared += 1
    assert compared > 400


def test_both_nodes_trained_alone_and_together(cluster, trials):
    hosts = {tuple(sorted(trial.hosts)) for each in trials.values() for trial in each}
    assert hosts == {("head",), (cluster.node,), ("head", cluster.node)}


def test_the_submitted_commit_is_recorded(laptop, trials):
    commit = laptop.run("git", "rev-parse", "HEAD").strip()
    recorded = {(t.revision.commit, t.revision.dirty) for each in trials.values() for t in each}
    assert recorded == {(commit, False)}
    assert f"of commit {commit}." in laptop.pulled


def test_a_node_holds_prepared_data_and_nothing_raw(cluster, laptop):
    sweeps = [Results(laptop.results / name).sweep for name in EXPERIMENTS]
    prepared = {each for sweep in sweeps if sweep.names for each in sweep.data.values()}
    assert {path.name for path in S3Path("store/job/data").glob("*")} == prepared
    cache = cluster.root / cluster.node / ".cache/disco-nets"
    assert [path.name for path in cache.iterdir()] == ["data"]
    assert prepared & {path.name for path in (cache / "data").iterdir()}


def test_mlflow_has_one_ended_run_for_each_trial(cluster, laptop, trials):
    client = MlflowClient()
    for name in EXPERIMENTS:
        runs = client.search_runs([client.get_experiment_by_name(f"{name}-smoke").experiment_id])
        (parent,) = [run for run in runs if "sweep" in run.data.tags]
        found = [(run.data.tags["trial"], run.info.status) for run in runs if run is not parent]
        status = {"finished": "FINISHED", "stopped": "KILLED"}
        assert sorted(found) == sorted((trial.id, status[trial.status]) for trial in trials[name])
        assert not any(secret in repr(runs) for secret in cluster.secrets.values())
        table = f"{parent.info.run_id}/artifacts/tables/{name}.csv"
        stored = S3Path(f"mlflow/{parent.info.experiment_id}/{table}").read_bytes()
        assert stored == laptop.tables()[f"{name}.csv"]


def test_pulled_results_serve_as_local_ones(laptop):
    pulled = laptop.tables()
    laptop.run("disco", "profile", "smoke")
    assert pulled["words.md"].decode() in laptop.run("disco", "show")
    digest = re.search(r"Digest: (\w+)", laptop.output)[1]
    assert "words: intact" in laptop.run("disco", "audit", "--expect", digest)


def test_no_secret_is_in_a_log_or_a_result(cluster, laptop):
    folders = [laptop.results, cluster.disk / "ray", cluster.root / cluster.node / "ray"]
    files = [path for folder in folders for path in folder.rglob("*") if path.is_file()]
    assert any(path.name.startswith("job-driver") for path in files)
    for name, secret in cluster.secrets.items():
        assert secret not in laptop.output
        assert [path for path in files if secret.encode() in path.read_bytes()] == [], name


def test_a_submission_with_a_wrong_token_is_refused(laptop):
    wrong = laptop.variables | {"RAY_AUTH_TOKEN": "0" * 32}
    assert "Invalid authentication token" in laptop.run(
        "sh", "-c", submit_command(), env=wrong, status=1
    )
