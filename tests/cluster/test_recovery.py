"""Each fault must end with an unbroken run's table, and one whole MLflow run for each trial."""

import csv
import math
import uuid

import pytest

from support.cluster import listening, wait_for
from support.counted import STEP_SECONDS
from support.jobs import run_here
from support.lab import SEEDS, STEPS, Lab

pytestmark = [pytest.mark.cluster, pytest.mark.long]

STEPS_AN_INTERVAL = math.ceil(1 / STEP_SECONDS)


@pytest.fixture(scope="module")
def unbroken(cluster):
    """The table of one process, with no Ray."""
    lab = Lab(cluster, store="")
    lab.here(run_here)
    return lab.table()


@pytest.fixture
def lab(cluster):
    cluster.step_log.write_text("")
    lab = Lab(cluster, f"s3://disco/{uuid.uuid4().hex}")
    yield lab
    lab.driver.kill()
    lab.driver.wait()


def midway(lab, **where):
    """The last step, once there have been enough for a checkpoint."""
    return lab.wait_for(lambda: lab.steps(**where)[STEPS // 2 :])[-1]


def assert_close(table, expected):
    """Two workers add up in another order than one."""
    (found,), (wanted,) = (csv.DictReader(text.splitlines()) for text in (table, expected))
    for column in ("mean", "sem", "low", "high", "seed_mean", "seed_sem"):
        assert float(found.pop(column)) == pytest.approx(float(wanted.pop(column)), abs=1e-5)
    assert found == wanted


def test_a_killed_worker_loses_at_most_one_interval(cluster, lab, unbroken):
    seed, _, host, pid = midway(lab.start(), host=cluster.node)
    cluster.on(host, "sh", "-c", f"kill -KILL {pid}")
    assert f"seed={seed} starts again" in lab.wait()
    assert STEPS < len(lab.steps(seed=seed)) <= STEPS + STEPS_AN_INTERVAL + 1
    assert len(lab.steps()) - len(lab.steps(seed=seed)) == STEPS
    assert lab.finish() == unbroken


def test_a_trial_that_gets_sigterm_repeats_no_step(cluster, lab, unbroken):
    lab.set(checkpoint_seconds=3600)
    _, _, host, pid = midway(lab.start(), host=cluster.node)
    cluster.on(host, "sh", "-c", f"kill -TERM {pid}")
    assert "pre-empted, with a checkpoint at step" in lab.wait()
    assert len(lab.steps()) == SEEDS * STEPS
    assert lab.finish() == unbroken


def test_a_group_outlives_a_preempted_node_and_a_killed_one(cluster, lab, unbroken):
    lab.set(workers=2, checkpoint_seconds=3600)
    lab.start().wait_for(lab.steps)
    told = cluster.on(cluster.node, "disco", "preempt", capture_output=True, text=True).stdout
    assert told == "1 of this node's 1 training worker(s) have ended.\n"
    saved = len(lab.steps())
    assert saved < STEPS

    lab.wait_for(lambda: lab.steps()[saved + 10 :])
    cluster.kill(cluster.node)
    lost = len(lab.steps()) - saved
    cluster.add_node()
    output = lab.wait()
    assert f"pre-empted, with a checkpoint at step {saved}" in output
    assert len(lab.steps()) - SEEDS * STEPS == pytest.approx(lost, abs=1)
    for trial in map(lab.stored.trial, lab.trial_ids()):
        assert sorted(trial.hosts) == ["head", cluster.node]
    assert_close(lab.finish(), unbroken)


def test_a_killed_driver_restarts_elsewhere_past_a_truncated_checkpoint(cluster, lab, unbroken):
    def checkpoints():
        folders = map(lab.stored.checkpoints, lab.trial_ids())
        return max((sorted(folder.glob("*"), key=str) for folder in folders), key=len)

    lab.start().wait_for(lambda: len(lab.steps(seed="0")) > 0.8 * STEPS)
    lab.driver.kill()
    cluster.wait_until_idle()
    *_, older, newer = checkpoints()  # The kill may come before a third is removed.
    newer.write_bytes(newer.read_bytes()[:-100])
    cluster.step_log.write_text("")

    again = Lab(cluster, lab.store, lab.profile)  # Shares nothing with the first but the store.
    again.start(RAY_ADDRESS="").wait()
    left = STEPS - int(older.name.removeprefix("step-").removesuffix(".pt"))
    assert left in [len(lab.steps(seed=seed)) for seed in "01"]
    assert again.finish() == unbroken
    assert checkpoints() == []


def test_training_goes_on_without_mlflow_and_the_runs_arrive_later(cluster, lab, unbroken):
    lab.start().wait_for(lab.runs)
    cluster.kill("mlflow")
    before = len(lab.steps())
    output = lab.wait(status=2)
    assert "training goes on without MLflow" in output
    assert "Error: MLflow does not answer" in output
    assert before < len(lab.steps()) == SEEDS * STEPS
    assert lab.table() == unbroken
    cluster.start_mlflow()
    wait_for(lambda: listening(5000))
    lab.start().wait()
    assert lab.finish() == unbroken


def test_a_full_disk_is_named_and_loses_nothing(cluster, lab, unbroken):
    lab.store, filler = str(cluster.small / "store"), cluster.small / "filler"
    lab.set(retries=0)
    midway(lab.start())
    with pytest.raises(OSError, match="No space left"):
        filler.write_bytes(bytes(2**21))
    assert f"the disk is full at {lab.store}" in lab.wait(status=2)
    filler.unlink()
    lab.start().wait()
    assert len(lab.steps()) < SEEDS * (STEPS + STEPS_AN_INTERVAL + 1)
    assert lab.finish() == unbroken


def test_two_sweeps_at_once_share_a_store_and_train_no_trial_twice(cluster, lab, unbroken):
    labs = [lab, Lab(cluster, lab.store, lab.profile)]
    for sharer in labs:
        sharer.set(cpus_per_worker=0.5, checkpoint_seconds=0)
        sharer.start()
    outputs = [sharer.wait() for sharer in labs]
    assert len(lab.steps()) == SEEDS * STEPS
    assert any("Another run has" in output for output in outputs)
    assert [sharer.finish() for sharer in labs] == [unbroken] * 2
    for trial_id in lab.trial_ids():
        assert lab.stored.ended(trial_id)
        assert list(lab.stored.checkpoints(trial_id).glob("*")) == []


def test_a_cluster_that_is_too_small_gets_a_message_after_the_wait(lab):
    lab.set(workers=3, gpus_per_worker=0.5, wait_seconds=2)
    lines = lab.start().wait(status=2).splitlines()
    first, last = (line for line in lines if "worker(s) need" in line)
    shortage = "need 1 CPU and 0.5 GPU each, but the cluster has 2 CPUs and 8 GPUs on 2 node(s)"
    assert shortage in first
    assert first.endswith("Waiting up to 2 s for nodes.")
    assert shortage in last
    assert "resources.wait_seconds" in last
    assert shortage in lab.start("disco", "stage", "fingerprint").wait(status=2)
    assert shortage in lab.start("disco", "plan").wait(status=2)


def test_a_wrong_token_is_refused(lab):
    assert "refuses this machine's token" in lab.start(RAY_AUTH_TOKEN="0" * 32).wait(status=2)
    assert lab.steps() == []


def test_a_store_that_a_node_cannot_see_is_named(cluster, lab):
    assert f"The node {cluster.node} cannot see" in lab.start(DISCO_STORE="").wait(status=2)
