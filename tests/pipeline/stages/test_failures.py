"""A trial that raises, or scores NaN, fails alone and is counted. Only lost workers are retried."""

import json
import shutil
from pathlib import Path

import pytest

from disco_pipelines.execution.events import Ended
from disco_pipelines.execution.executor import Dispatcher
from disco_pipelines.execution.placement import local_nodes
from disco_pipelines.execution.queue import Queue, Scheduler
from disco_pipelines.records.results import Results
from disco_pipelines.records.store import Store
from disco_pipelines.search.planner import Planner
from disco_pipelines.tracking.client import connect
from support.jobs import follow, run_here, started
from support.ring import ADAPTIVE, change, prepared, with_faults, write

pytestmark = pytest.mark.usefixtures("no_figures")

ONE = "self.gamma and self.seed == 1"
NAN = "return {'prob_loss': batch['y'][:, 0] * np.nan}"


def logged():
    """The status and error of each trial's run in MLflow, by its name."""
    client = connect()
    runs = client.search_runs([client.get_experiment_by_name("ring-smoke").experiment_id])
    trials = (run for run in runs if "trial" in run.data.tags)
    return {run.info.run_name: (run.info.status, run.data.tags.get("error")) for run in trials}


def is_intact(disco_command):
    return json.loads(disco_command("audit", "--json"))["experiments"]["ring"]["status"] == "intact"


def test_one_trial_of_twelve_raises_and_the_next_run_retries_it(lab, disco_command, monkeypatch):
    write(with_faults(forward=f"assert not ({ONE} and hasattr(np, 'jam')), 'paper jam'"))
    change({"ring.candidates.seed": list(range(6)), "ring.trial.training.epochs": 1})
    prepared()
    monkeypatch.setattr("numpy.jam", True, raising=False)  # A cause outside the trial.
    said = disco_command("stage", "run", status=2)
    line = Path("ring.py").read_text().partition("paper jam")[0].count("\n") + 1
    error = f"AssertionError in ring.py, line {line}: paper jam"
    assert said.startswith("Error: ring: 1 of 12 trials crashed.")
    assert f"gamma0.5 seed=1: {error}" in said
    assert "Traceback" not in said
    (log,) = lab.folder.glob(".disco/logs/*/*.log")
    assert log.read_text().count("Traceback") == lab.last_log().count("5 seed=1 starts") == 1
    assert lab.table("ring")["gamma0.5", "prob_loss"]["note"] == f"1 of 6 trials failed ({error})"
    assert (lab.status().count("done"), lab.status().count("failed")) == (11, 1)
    assert disco_command("status").count(f"gamma0.5 seed=1: {error}") == 1
    assert logged()["gamma0.5 seed=1"] == ("FAILED", error)
    assert is_intact(disco_command)

    monkeypatch.delattr("numpy.jam")
    shutil.rmtree(".disco")  # The results bring back the other trials, but not the failure.
    disco_command("stage", "run")
    assert (lab.status().count("done"), lab.status().count("reused")) == (12, 11)
    assert lab.table("ring")["gamma0.5", "prob_loss"]["note"] == ""
    assert set(logged().values()) == {("FINISHED", None)}


def test_seeds_that_score_nan_are_counted_and_not_trained_again(lab, disco_command):
    change({"ring.candidates.seed": [0, 1, 2, 3], "ring.rows.gamma": [0.5]})
    write(with_faults(score=f"if model.seed != 2: {NAN}"))
    prepared()
    said, error = disco_command("stage", "run"), "prob_loss is not finite on validation"
    assert f"ring: 3 of 4 trials failed.\n  gamma0.5 seed=0: {error}" in said
    assert lab.table("ring")["gamma0.5", "prob_loss"]["note"] == f"3 of 4 trials failed ({error})"
    assert (lab.status().count("done"), lab.status().count("failed")) == (1, 3)
    assert disco_command("status").count(error) == 3
    assert sorted(logged().values()) == [("FAILED", error)] * 3 + [("FINISHED", None)]
    assert "3 of 4 trials failed" in disco_command("audit")

    trials = lab.trials()
    write(with_faults())
    run_here(*prepared())
    assert lab.trials() == trials
    assert lab.table("ring")["gamma0.5", "prob_loss"]["note"] == ""


@pytest.mark.parametrize(
    ("where", "fault", "error"),
    [
        ("build", "raise SystemExit(3)", "SystemExit in ring.py"),
        ("forward", "open('absent.json')", "FileNotFoundError in ring.py"),
        ("forward", "disco.energy_score(batch['x'][:, None], batch['y'], beta=7)", "beta"),
        ("score", "raise KeyError('https://me:secret@host')", "KeyError in ring.py"),
    ],
)
def test_whatever_a_trial_raises_it_starts_once_and_fails_alone(lab, where, fault, error):
    condition = ONE.replace("self", "model") if where == "score" else ONE
    write(with_faults(**{where: f"if {condition}: {fault}"}))
    events, failures = follow(*prepared())
    assert len(started(events, "trial")) == 4
    assert "1 of 4 trials crashed" in failures["ring"]
    assert error in failures["ring"]
    assert "secret" not in failures["ring"]
    assert all(cell["mean"] for cell in lab.table("ring").values())


def test_if_every_trial_raises_the_earlier_results_stay(lab):
    run_here(*prepared())
    tables = lab.tables()
    write(with_faults(forward="1 / 0"))
    assert "4 of 4 trials crashed" in follow(*prepared())[1]["ring"]
    assert lab.tables() == tables


def test_a_scoring_that_raises_is_not_tried_again(lab):
    write(with_faults(score="assert scoring.split != 'test'"))
    events, failures = follow(*prepared())
    assert len(started(events, "scoring")) == len(set(started(events, "scoring")))
    assert "test of gamma0, seed 0: AssertionError in ring.py" in failures["ring"]


@pytest.mark.parametrize(
    "fault", [{"forward": "assert self.gamma"}, {"score": f"if not model.gamma: {NAN}"}]
)
def test_an_adaptive_search_goes_on_past_its_failures(lab, disco_command, fault):
    write(with_faults(**fault))
    space = {"gamma": [0, 0.5], "C": {"low": 0.001, "high": 0.1}}
    search = {"space": space, "configurations": 6, "batch": 2, "seed": [0], "stop_from_epoch": 1}
    change({"ring.adaptive": ADAPTIVE["ring"]["adaptive"] | search, "ring.rows.gamma": [0.5]})
    events, _ = follow(*prepared())
    results = Results(lab.results / "ring")
    row = results.sweep.row("adaptive")
    bad = {config.trials[0] for config in row.configurations if not config.values["gamma"]}
    assert 1 < len(bad) < len(row.configurations) == 6
    assert {e.job.work.id for e in events if isinstance(e, Ended) and e.error} == bad
    assert row.selected not in bad
    note = lab.table("ring")["adaptive", "prob_loss"]["note"]
    assert note.startswith(f"{len(bad)} of 6 trials failed")
    assert is_intact(disco_command)


def test_only_losses_of_a_worker_without_a_new_checkpoint_add_up(lab):
    change({"resources.retries": 1})
    (task,) = prepared()
    store, queue = Store(lab.folder / ".disco"), Queue(lambda _: None)
    queue.add(task, Planner.of(task, store).streams())
    dispatcher, scheduler = Dispatcher(queue, store, "test"), Scheduler([task], local_nodes())

    def lose_worker():
        job = scheduler.choose(dispatcher.ready(), [], local_nodes())
        assert dispatcher.start(job)
        dispatcher.end(job, ConnectionError("gone"))
        return job.work.id

    first = lose_worker()
    store.checkpoints(first).mkdir(parents=True)
    (store.checkpoints(first) / "step-1.pt").touch()
    assert [lose_worker() == first for _ in range(3)] == [True, True, False]
    assert store.trial(first).error.startswith("its worker was lost 2 time(s) without a new")
    assert queue.failures == {}
