"""`--set`, `disco train` and `disco compare --check`, on the guide's experiment."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from disco.errors import InputError
from disco_pipelines import api
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.params import parse_overrides
from disco_pipelines.records.results import Results
from support.jobs import run_here
from support.ring import CODE, change, prepared, write

pytestmark = pytest.mark.usefixtures("no_figures")


def with_set(*texts):
    return load_task("ring", overrides=parse_overrides(texts))


def test_set_beats_the_profile_is_recorded_and_leaves_the_file_alone(lab, disco_command):
    change({"profiles.smoke": {"ring": {"trial": {"training": {"epochs": 3}}}}})
    before = Path("params.yaml").read_bytes()
    run_here(*prepared(overrides=parse_overrides(["ring.trial.training.epochs=1"])))
    results = Results(lab.results / "ring")
    assert {len(results.trial(key).epochs) for key in results.sweep.names} == {1}
    assert Path("params.yaml").read_bytes() == before
    shown = disco_command("show")
    assert ("Made with --set ring.trial.training.epochs=1." in shown, "STALE" in shown) == (1, 0)
    audited = disco_command("audit", "--rescore", "--trust")
    assert "overridden by --set ring.trial.training.epochs=1" in audited
    assert "NOT" not in disco_command("retrain", "gamma0")
    assert api.load_selected("ring", "gamma0.5").gamma == 0.5
    change({"ring.trial.C": 0.1})
    assert "trial.C was 0.0 and is 0.1" in disco_command("audit", status=1)


def test_set_reads_values_as_the_file_does_and_takes_a_trials_dotted_keys(lab):
    task = with_set(
        "ring.candidates.training.learning_rate = [1e-3, 0.1]",
        "ring.search.space.C={low: 0, high: 1}",
        "ring.search.space.C.high=2",
        "resources.retries=0",
    )
    row = task.experiment.planned_rows(task.settings)[0]
    assert row.adaptive.dimensions["training.learning_rate"] == [0.001, 0.1]
    assert (row.adaptive.dimensions["C"].high, task.resources.retries) == (2, 0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("ring.trial.C", "takes KEY=VALUE"),
        ("ring.trial.C=", "takes KEY=VALUE"),
        ("profile=paper", "takes KEY=VALUE"),
        ("profiles.smoke.ring.trial.C=1", "leave out the profile"),
        ("rign.trial.C=1", "--set: rign: unknown key; did you mean ring"),
        ("ring.trial.gama=1", "--set: ring.trial.gama: unknown key; did you mean gamma"),
        ("ring.trial.C=0,5", "decimal point"),
        ("ring.rows.gamma=[0,05]", "decimal point"),
        ("ring.trial.C=[1", "--set ring.trial.C, line 1 is not valid YAML"),
    ],
)
def test_a_mistake_in_set_is_named(lab, text, message):
    with pytest.raises(InputError, match=message):
        with_set(text)


def test_set_is_refused_for_an_experiment_that_does_not_run(params):
    with pytest.raises(InputError, match="no effect, since only toy runs"):
        load_task("toy", overrides={"hand.training.epochs": 1})


def test_train_gives_the_runs_trial_shows_prints_stops_at_a_breakpoint_and_stores_nothing(
    lab, disco_command, monkeypatch
):
    stops = []
    monkeypatch.setattr(sys, "breakpointhook", lambda: stops.append(1))
    write(CODE.replace("return Model(self.gamma)", "print('hi'); breakpoint(); return Model(0.5)"))
    files = set(Path().rglob("*"))
    printed = disco_command("train", "ring/gamma0.5")
    assert ("\nhi\nepoch 1" in printed, stops, set(Path().rglob("*"))) == (True, [1], files)
    assert "Preparing data for this once" in printed

    write(CODE)
    run_here(*prepared())
    row = Results(lab.results / "ring").sweep.row("gamma0.5")
    loss = row.validation[row.trials[0]]["prob_loss"]
    assert printed.endswith(f"Finished, with validation prob_loss {loss:.4g}\n")
    longer = disco_command("train", "ring", "--set", "ring.trial.training.epochs=3")
    assert ("epoch 3" in longer, "Preparing" in longer) == (True, False)
    assert "Preparing" in disco_command("train", "ring", "--set", "ring.data.points=8")
    assert "no row 'best', only gamma0, gamma0.5" in disco_command("train", "ring/best", status=2)


def test_the_check_fails_only_beyond_a_cells_interval_or_for_a_lost_row(lab, disco_command):
    def check(code, status):
        write(code)
        run_here(*prepared())
        return disco_command("compare", "before", lab.results, "--check", status=status)

    run_here(*prepared())
    shutil.copytree(lab.results, "before")
    metric = 'disco.energy_score(samples, batch["y"])}'
    assert check(CODE.replace(metric, f"1.001 * {metric}"), 0).endswith("The check passes.\n")
    far = check(CODE.replace(metric, f"2 * {metric}"), 1)
    assert "CHECK: ring: gamma0.5 prob_loss moved beyond" in far
    found = json.loads(disco_command("compare", "before", lab.results, "--json"))
    assert len(found["failed_checks"]) == 2
    change({"ring.rows.gamma": [0.5], "ring.criterion": "energy"})
    lost = check(CODE.replace('{"prob_loss"', '{"energy"'), 1)
    assert lost.endswith("ring: B lacks gamma0\nCHECK: ring: B lacks gamma0.5 prob_loss\n")


def test_train_starts_a_row_from_the_weights_that_the_run_gave_it(lab, disco_command):
    tuned = """
def rows(settings):
    first = api.grid_rows(settings)
    return [*first, api.Row("tuned", first[1].candidates[:1], starts_from=["gamma0", "gamma0.5"])]
EXPERIMENT = api.Experiment(api.Grid[Trial], prepare=prepare, score=score, rows=rows)
"""
    write(CODE + tuned)
    (task,) = prepared()
    assert "`disco reproduce --only ring` first" in disco_command("train", "ring/tuned", status=2)
    run_here(task)
    loss = Results(task.results).sweep.row("tuned").loss
    assert disco_command("train", "ring/tuned").endswith(f"prob_loss {loss:.4g}\n")
