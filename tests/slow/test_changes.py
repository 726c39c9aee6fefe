"""What a change trains, and what it does not."""

import json

import pytest

from disco_pipelines.records.results import Results
from support.guides import blocks
from support.project import TABLE_2_ONLY, stages_run

pytestmark = pytest.mark.slow

SMOKE = "profiles.smoke.hand"


def new_trials(project, before):
    """The settings of the trials since `before`, but for those that follow from a winner."""
    assert before.items() < project.trials().items()
    added = [
        json.loads(text)["identity"]
        for name, text in project.trials().items()
        if name not in before
    ]
    return [
        each["settings"] for each in added if each["trained_on"] == ["train"] and not each["start"]
    ]


def test_adding_a_gamma_through_dvc_exp_run_trains_it_alone_and_adds_its_row(finished):
    trials, table = finished.trials(), finished.table("hand")
    finished.run("git", "add", ".")
    finished.run("git", "commit", "-m", "Before")
    finished.run("dvc", "exp", "run", "-S", "hand.grid.gamma=[0,0.1,0.25,0.5]", "tables@hand")
    assert [each["gamma"] for each in new_trials(finished, trials)] == [0.1] * 4
    after = finished.table("hand")
    assert {key: after[key] for key in table} == table
    assert {row for row, _ in after.keys() - table.keys()} == {"disco_gamma0.1"}
    for command in blocks("comparing", "sh")[1].replace("quick", "smoke").splitlines():
        lines = finished.run("sh", "-c", command).splitlines()
        assert "disco_gamma0.1.prob_loss" in "".join(lines)
        assert len(lines) <= 24
        assert max(map(len, lines)) <= 120


def test_adding_a_c_and_a_seed_in_a_temporary_copy_uses_the_projects_store(finished):
    trials = finished.trials()
    more = [f"{SMOKE}.grid.C=[0.0001,0.001,0.01]", f"{SMOKE}.grid.seed=[0,1,2]"]
    finished.run("dvc", "exp", "run", "--temp", *(f"-S{each}" for each in more), "search@hand")
    added = new_trials(finished, trials)
    assert all(each["C"] == 0.001 or each["seed"] == 2 for each in added)
    assert len(added) == 4 * (9 - 4) + 3  # Table 2, and a seed for task, modern and its control.


def test_other_data_or_model_code_reuses_nothing_and_going_back_trains_nothing(finished):
    def trained_again(cause):
        output = finished.run("dvc", "repro", "search@hand")
        assert "8 trials: 0 in the store, 8 to train" in output
        assert f"8 finished trial(s) will be trained again: {cause}" in output
        return best_loss()

    def best_loss():
        row = Results(finished.results / "hand").sweep.row("disco_gamma0.5")
        return row.validation[row.selected]["prob_loss"]

    tables, before = finished.tables(), best_loss()
    params = (finished.folder / "params.yaml").read_text()
    finished.set(TABLE_2_ONLY | {"hand.grid.gamma": [0.5], "hand.data.seed": 1})
    on_other_data = trained_again("their data have changed.")
    finished.edit("disco/scoring/losses.py", "a - b", "a - 0.9 * b")
    cause = "the code that trains them has changed in disco.scoring.losses.euclidean. To keep"
    assert len({before, on_other_data, trained_again(cause)}) == 3

    trials = finished.trials()
    finished.run("git", "checkout", "disco")
    (finished.folder / "params.yaml").write_text(params)
    assert "search@hand" not in stages_run(finished.run("dvc", "repro", "tables@hand"))
    assert (finished.tables(), finished.trials()) == (tables, trials)


def test_moving_a_training_module_and_rewording_its_errors_trains_nothing(finished):
    trials, tables = finished.trials(), finished.tables()
    finished.edit("disco/training/loop.py", "the loss went from", "the training loss went from")
    finished.edit("disco/training/loop.py", "left weights that are not finite", "diverged")
    finished.run("git", "mv", "disco/training/loop.py", "disco/descent.py")
    for name in finished.run("git", "grep", "-l", "disco.training.loop").split():
        finished.edit(name, "disco.training.loop", "disco.descent")
    output = finished.run("dvc", "repro", "tables@hand")
    assert "search@hand" in stages_run(output)
    assert "in the store, 0 to train" in output
    assert (finished.trials(), finished.tables()) == (trials, tables)


def test_editing_a_tables_layout_redoes_the_tables_alone(finished):
    trials = finished.trials()
    finished.edit("pipelines/disco_pipelines/experiments/hand/lines.py", "MeJEE (mm)", "Mean error")
    output = finished.run("dvc", "repro", "track@hand")
    assert stages_run(output) == ["fingerprint", "tables@hand", "track@hand"]
    assert b"Mean error" in finished.tables()["hand.md"]
    assert finished.trials() == trials
