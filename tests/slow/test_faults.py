import json

import pytest

from disco_pipelines.records.results import Results
from disco_pipelines.tracking.client import MlflowClient
from support.project import TABLE_2_ONLY

pytestmark = pytest.mark.slow

SMOKE = "profiles.smoke.hand"


def runs(project):
    client = MlflowClient(f"sqlite:///{project.folder / 'mlflow.db'}")
    found = client.search_runs([client.get_experiment_by_name("hand-smoke").experiment_id])
    return [run for run in found if "trial" in run.data.tags]


def statuses(project):
    return sorted((run.data.tags["trial"], run.info.status) for run in runs(project))


def finished_trials(project):
    trials = project.trials().items()
    return {name: text for name, text in trials if json.loads(text)["status"] == "finished"}


def test_a_killed_sweep_redoes_no_finished_trial_and_gives_the_same_tables(new, clone):
    new.set({"resources.checkpoint_seconds": 0})
    new.kill_when(lambda: len(finished_trials(new)) >= 5)
    before = finished_trials(new)
    assert len(before) < 25
    new.reproduce("hand")
    assert before.items() < new.trials().items()
    assert new.tables() == {name: text for name, text in clone.tables().items() if "hand" in name}
    assert statuses(new) == statuses(clone)


@pytest.mark.parametrize(
    ("name", "key", "ends", "smaller"),
    [
        (
            "words",
            "training.learning_rate",
            {"low": 0.0001, "high": 0.01, "log": True},
            {"hidden_sizes": [[8]], "orders": 1, "regimes": "joint", "refit": False},
        ),
        ("tabular", "gamma", {"low": 0.1, "high": 0.5}, {"hidden_size": 4}),
    ],
)
def test_a_range_in_params_is_searched_and_survives_a_kill(new, name, key, ends, smaller):
    search = {"space": {key: ends}, "configurations": 6, "random_first": 2}
    changes = smaller | {"search": search}
    changes |= {"variants": None, "whole": None} if name == "words" else {}
    new.set({f"profiles.smoke.{name}.{each}": value for each, value in changes.items()})
    new.kill_when(lambda: len(finished_trials(new)) >= 3, name)
    before = finished_trials(new)
    new.reproduce(name)
    assert before.items() < new.trials().items()
    sweep = Results(new.results / name).sweep
    assert sweep.names.keys() == new.trials().keys()  # None was proposed and then forgotten.
    for row in sweep.rows:
        tried = {each.values[key] for each in row.configurations}
        assert len(tried) == 6
        assert ends["low"] <= min(tried) < max(tried) <= ends["high"]


def test_curves_reach_mlflow_while_a_trial_trains(finished):
    def has_a_live_curve():
        return any(
            run.info.status == "RUNNING"
            and {"train/loss", "val/prob_loss"} <= set(run.data.metrics)
            for run in runs(finished)
        )

    before = finished_trials(finished)
    finished.set({f"{SMOKE}.training.epochs": 2000})
    finished.kill_when(has_a_live_curve)
    assert finished_trials(finished) == before


def test_diverged_trials_fail_the_sweep_goes_on_and_their_row_says_so(new):
    new.set(
        {
            **TABLE_2_ONLY,
            "hand.grid.gamma": [0.5, 1],
            f"{SMOKE}.grid": {"C": [0.0001, 1e6], "seed": 0},
            f"{SMOKE}.training.epochs": 30,
        }
    )
    output = new.reproduce("hand")
    assert "disco_gamma1 C=0.0001 seed=0: FAILED, diverged: the loss went from" in output
    table = new.table("hand")
    assert table["disco_gamma1", "prob_loss"]["mean"] == ""
    assert "all 2 trials failed" in new.tables()["hand.md"].decode()
    assert "γ above ½" in table["disco_gamma1", "prob_loss"]["note"]
    assert "1 of 2 trials failed" in table["disco_gamma0.5", "prob_loss"]["note"]
    assert float(table["disco_gamma0.5", "prob_loss"]["mean"]) > 0
    failed = [run for run in runs(new) if run.info.status == "FAILED"]
    assert len(failed) == 4
    assert all("diverged" in run.data.tags["error"] for run in failed)


def test_more_workers_than_the_cluster_has_is_refused_before_any_trial(finished):
    trials = finished.trials()
    finished.set({"resources.refit_workers": 4096, "hand.grid.gamma": [0.1]})
    output = finished.reproduce("hand", status=2)
    assert "4096 worker(s) need 1 CPU each, but this machine has" in output
    assert "resources.refit_workers" in output
    assert "Traceback" not in output
    assert finished.trials() == trials


def test_a_misspelt_parameter_stops_the_first_stage_and_loses_nothing(finished):
    tables = finished.tables()
    finished.edit("params.yaml", "learning_rate: 0.01", "learning_rat: 0.01")
    output = finished.run("dvc", "repro", status=255)
    assert "hand.training.learning_rat: unknown key; did you mean learning_rate?" in output
    assert finished.tables() == tables
