"""What a change trains, and what it does not."""

import pytest

from support.project import stages_run

pytestmark = pytest.mark.slow

SMOKE = "profiles.smoke.hand"


def test_adding_a_gamma_through_dvc_exp_run_trains_it_alone_and_adds_its_row(finished):
    trials, table = finished.trials(), finished.table("hand")
    output = finished.run("dvc", "exp", "run", "-S", "hand.grid.gamma=[0,0.1,0.25,0.5]")
    assert "20 trials: 16 in the store, 4 to train" in output
    assert trials.items() < finished.trials().items()
    after = finished.table("hand")
    assert {key: after[key] for key in table} == table
    assert {row for row, _ in after.keys() - table.keys()} == {"disco_gamma0.1"}


def test_adding_a_c_and_a_seed_in_a_temporary_copy_uses_the_projects_store(finished):
    trials = finished.trials()
    more = [f"{SMOKE}.grid.C=[0.0001,0.001,0.01]", f"{SMOKE}.grid.seed=[0,1,2]"]
    output = finished.run("dvc", "exp", "run", "--temp", *(f"--set-param={each}" for each in more))
    assert "36 trials: 16 in the store, 20 to train" in output
    assert trials.items() < finished.trials().items()


def test_other_data_or_model_code_reuses_nothing_and_going_back_trains_nothing(finished):
    def trained_again():
        output = finished.run("dvc", "repro")
        assert "8 trials: 0 in the store, 8 to train" in output
        return finished.table("hand")["disco_gamma0.5", "prob_loss"]["mean"]

    tables, before = (
        finished.tables(),
        finished.table("hand")["disco_gamma0.5", "prob_loss"]["mean"],
    )
    params = (finished.folder / "params.yaml").read_text()
    finished.set({"hand.grid.gamma": [0.5], "hand.data.seed": 1})
    on_other_data = trained_again()
    finished.edit("disco/hands/network.py", "nn.ReLU()", "nn.Tanh()")
    assert len({before, on_other_data, trained_again()}) == 3

    trials = finished.trials()
    finished.edit("disco/hands/network.py", "nn.Tanh()", "nn.ReLU()")
    (finished.folder / "params.yaml").write_text(params)
    assert "search@hand" not in stages_run(finished.run("dvc", "repro"))
    assert (finished.tables(), finished.trials()) == (tables, trials)
