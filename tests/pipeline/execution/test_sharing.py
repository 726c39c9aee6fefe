"""What several sweeps, nodes and machines share. `tests/cluster` does so on a real cluster."""

import errno
import json
from dataclasses import replace

import pytest
import torch

from disco.errors import InputError
from disco.training.checkpoints import load_state
from disco_pipelines.cluster.submitted import deliver
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.execution import node_data
from disco_pipelines.execution.placement import count_slots
from disco_pipelines.records.messages import explain
from disco_pipelines.records.project import parse_revision
from disco_pipelines.records.storage import S3Path, locate
from disco_pipelines.records.trials import Revision
from support.project import TABLE_2_ONLY

CPU, COMMIT = torch.device("cpu"), "c0ffee00" * 5


@pytest.fixture
def job(plan):
    return next(iter(plan(TABLE_2_ONLY).runners.values()))


def test_a_late_twin_undoes_nothing(job):
    job.run(CPU)
    first = job.store.ended(job.id)
    twin = first.model_copy(update={"status": "running", "weights": None, "epochs": []})
    job.store.save_progress(twin)
    assert job.store.trial(job.id) == first
    twin.status = "finished"
    assert job.store.save_end(twin, b"other weights") == first == job.store.ended(job.id)
    assert "other" not in load_state(job.store.weights(job.id, first.weights))["model"]


def test_a_twin_does_not_shorten_a_stopped_trials_curve(job):
    stopped = replace(job, limits={2: 0})
    stopped.run(CPU)
    behind = job.store.trial(job.id)
    behind.epochs.pop()
    job.store.save_progress(behind)
    assert stopped.stop() == 2
    job.store.save_end(behind, None)
    assert stopped.stop() == 2


def test_a_node_fetches_data_once_and_checks_it(job, tmp_path, monkeypatch):
    monkeypatch.setenv("DISCO_CACHE", str(tmp_path / "node"))
    node_data.share(load_task("hand").data, job.identity.data, job.store)
    stored = job.store.root / "data" / job.identity.data["train"]
    whole, remote = stored.read_bytes(), replace(job, data=None)
    stored.write_bytes(whole[: len(whole) // 2] + b"?" * (len(whole) - len(whole) // 2))
    with pytest.raises(InputError, match=f"{stored.name} is damaged"):
        remote.run(CPU)
    stored.write_bytes(whole)
    kept = node_data.fetch_once(job.store, "train", stored.name)
    assert kept.read_bytes() == whole
    stored.write_bytes(b"never read again")
    remote.run(CPU)
    assert job.is_done()


@pytest.mark.parametrize(
    ("needs", "machines", "slots"),
    [
        ({"CPU": 2}, [{"CPU": 3}, {"CPU": 3}], 2),
        ({"CPU": 1, "GPU": 0.4}, [{"CPU": 64, "GPU": 3}], 6),
        ({"CPU": 1, "GPU": 0.5}, [{"CPU": 64}, {"CPU": 1, "GPU": 8}], 1),
        ({"CPU": 1}, [], 0),
    ],
)
def test_a_worker_is_never_split_over_nodes_or_gpus(needs, machines, slots):
    assert count_slots(needs, machines) == slots


@pytest.mark.parametrize(
    "address", ["s3://key:hush@bucket", "s3://bucket?secret_key=hush", "gs://hush", "s3://"]
)
def test_a_bad_store_is_refused_and_not_repeated(tmp_path, address):
    with pytest.raises(InputError, match="DISCO_STORE must be") as caught:
        locate(address, tmp_path)
    assert "hush" not in str(caught.value)


def test_a_store_is_a_folder_or_a_prefix(tmp_path):
    assert locate("s3://bucket/a/", tmp_path) == S3Path("bucket/a")
    assert locate("near", tmp_path) == tmp_path / "near"


def test_messages_hide_passwords_and_name_a_full_disk():
    assert explain(ValueError("at http://me:p@ss@host:5/a@b")) == "at http://***@host:5/a@b"
    assert explain(OSError(errno.ENOSPC, "No space", "/a")) == "the disk is full at /a"


@pytest.mark.parametrize("text", [COMMIT, f"{COMMIT}-dirty", "unknown"])
def test_a_revision_survives_its_submission(text):
    assert str(parse_revision(text)) == text


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--revision", ""], "what `disco revision` prints"),
        (["--revision", COMMIT], "Set DISCO_STORE or --store"),
        (["--revision", COMMIT, "--store", "near"], "Set DISCO_STORE or --store"),
        (["--revision", COMMIT, "--only", "hands"], "no experiment 'hands'"),
        (["--revision", COMMIT, "--profile", "fast"], "'fast' is not one of"),
    ],
)
def test_a_job_refuses_a_mistake_before_any_work(params, disco_command, arguments, message):
    assert message in disco_command("job", *arguments, status=2)


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def read(folder):
    files = (path for path in folder.rglob("*") if path.is_file())
    return {path.relative_to(folder).as_posix(): path.read_text() for path in files}


THEIRS = {"toy/summary/files.json": "new", "tables/toy.md": "new", "figures/toy/a.png": "new"}
MINE = {"toy/search/old.json": "old", "tables/toy.md": "old"}
OTHERS = {"tables/hand.md": "mine", "hand/search/sweep.json": "mine"}


@pytest.fixture
def delivery(params, tmp_path):
    write(tmp_path / "job/results/smoke", THEIRS | {"hand/search/sweep.json": "unfinished"})
    write(tmp_path / "results/smoke", MINE | OTHERS)
    return deliver(tmp_path / "job", "smoke", Revision(), tmp_path / "store")


def test_pulling_sets_aside_what_it_replaces(delivery, disco_command, tmp_path):
    for _ in range(2):
        disco_command("pull", "--store", "store")
        assert read(tmp_path / "results/smoke") == THEIRS | OTHERS
        (aside,) = (tmp_path / ".disco/replaced").iterdir()
        assert read(aside) == MINE


def test_a_pull_that_fails_changes_nothing(delivery, disco_command, tmp_path):
    def refusal(*arguments):
        message = disco_command("pull", *arguments, status=2)
        assert read(tmp_path / "results") == {f"smoke/{k}": v for k, v in (MINE | OTHERS).items()}
        return message

    assert "holds no job's results" in refusal()
    assert f"The last are {delivery.id}" in refusal("typo", "--store", "store")
    next((tmp_path / "store/files").iterdir()).write_text("torn")
    assert "is damaged" in refusal("--store", "store")
    outside = delivery.model_dump() | {"files": {"../../params.yaml": "0"}}
    (tmp_path / f"store/jobs/{delivery.id}.json").write_text(json.dumps(outside))
    assert f"{delivery.id}.json is damaged" in refusal("--store", "store")
