"""The plan, its trials and the store. `test_smoke.py` runs the same trials through Ray."""

import pytest
import torch

from disco.errors import InputError
from disco.training.checkpoints import load_state
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.trials import Scores, Trial
from disco_pipelines.stages.data import run as prepare
from support.jobs import drain
from support.project import TABLE_2_ONLY, set_params

SMOKE = "profiles.smoke.hand"


@pytest.fixture(autouse=True)
def _table_2_only(params):
    set_params(params, TABLE_2_ONLY)


def first_runner(plan, *, run=False):
    runner = next(iter(plan.runners.values()))
    if run:
        runner.run(torch.device("cpu"))
    return runner


def stored_weights(store, trial_id):
    return store.weights(trial_id, store.trial(trial_id).weights)


def test_base_is_trained_once_for_all_its_rows(plan):
    made = plan()
    trials = {row.name: row.trials for row in made.sweep.rows}
    assert trials["base_sigma1"] == trials["base_sigma5"] == trials["base_sigma10"]
    assert len(made.runners) == (1 + 3) * 2 * 2


@pytest.mark.parametrize(
    ("changes", "kept", "new"),
    [
        ({"hand.grid.gamma": [0.1, 0, 0.25, 0.5]}, 16, 4),
        ({"hand.grid.gamma": [0, 0.25, 0.4]}, 12, 4),
        ({"hand.grid.beta": [1, 1.5]}, 16, 16),
        ({f"{SMOKE}.grid.C": [0.0001, 0.001, 0.01]}, 16, 8),
        ({f"{SMOKE}.grid.seed": [2, 1, 0]}, 16, 8),
        ({"hand.samples.train": 3}, 4, 12),
        ({"hand.training.learning_rate": 0.02}, 0, 16),
        ({f"{SMOKE}.network.hidden_size": 33}, 0, 16),
        ({"hand.grid.sigma": [2], f"{SMOKE}.samples.test": 7}, 16, 0),
        ({"resources.cpus_per_worker": 2, "resources.refit_workers": 1}, 16, 0),
        ({"resources.workers": 4, "resources.gpus_per_worker": 0.25}, 16, 0),
    ],
)
def test_a_change_makes_only_the_trials_that_it_affects(plan, changes, kept, new):
    before, after = set(plan().runners), set(plan(changes).runners)
    assert (len(after & before), len(after - before)) == (kept, new)


@pytest.mark.parametrize(
    ("changes", "kept"), [({"hand.data.seed": 1}, 0), ({f"{SMOKE}.data.frames.test": 5}, 16)]
)
def test_trials_depend_on_the_data_that_they_see(plan, changes, kept):
    before = set(plan().runners)
    plan(changes)
    prepare(load_task("hand"))
    assert len(set(plan().runners) & before) == kept


def test_training_needs_no_test_split_and_a_new_sigma_only_scores(plan):
    (load_task("hand").data / "test.h5").unlink()
    runner = first_runner(plan(), run=True)
    trial = runner.store.trial(runner.id)
    assert runner.is_done()
    again = first_runner(plan({"hand.grid.sigma": [2]}))
    assert not again.is_done()
    again.run(torch.device("cpu"))
    assert again.is_done()
    assert again.store.trial(runner.id) == trial


def test_damaged_weights_are_trained_again(plan):
    runner = first_runner(plan(), run=True)
    weights = stored_weights(runner.store, runner.id)
    whole = weights.read_bytes()
    weights.write_bytes(whole[:-1])
    assert not runner.is_done()
    runner.run(torch.device("cpu"))
    assert weights.read_bytes() == whole


def test_selection_takes_the_single_best_trial_not_the_best_mean(plan):
    made = plan({"hand.grid.gamma": [0.5], "hand.grid.sigma": [1]})
    losses = {(1e-4, 0): 5, (1e-4, 1): 6, (1e-2, 0): 50, (1e-2, 1): 4}
    for runner in made.runners.values():
        runner.run(torch.device("cpu"))
        # BASE is made the best of all, and must still not be refitted.
        loss = losses[runner.settings.C, runner.settings.seed] - (runner.settings.gamma == 0)
        (stored,) = stored_weights(runner.store, runner.id).parent.glob("validation-*.json")
        Scores(means={"prob_loss": loss}).write(stored)
    assert drain(made) == []
    row = made.sweep.rows[-1]
    assert made.sweep.names[row.selected] == "disco_gamma0.5 C=0.01 seed=1"
    assert [made.runners[key].settings.C for key in row.seeds] == [0.01, 0.01]
    refit = made.add_refit()
    assert refit.settings == made.runners[row.selected].settings
    assert refit.identity.trained_on == ["train", "validation"]
    assert refit.id not in made.runners


def test_a_diverged_trial_is_stored_as_failed_and_not_tried_again(plan):
    made = plan({"hand.training.learning_rate": 1000})
    runner = first_runner(made, run=True)
    trial = runner.store.trial(runner.id)
    assert (trial.status, trial.weights) == ("failed", None)
    assert "diverged" in trial.error
    assert runner.is_done()
    assert runner.id not in drain(made)
    assert made.add_refit() is None


CGAN = {
    "hand.cgan": {"learning_rate": 0.001, "penalty": 1, "C": 0.01, "seed": 0},
    f"{SMOKE}.cgan": {},
    f"{SMOKE}.grid.seed": 0,
    "hand.grid.gamma": [0, 0.5],
}


def test_the_fixed_cgan_keeps_the_best_disco_trials_convolutions_in_both_players(plan):
    made = plan(CGAN)
    drain(made)
    free, fixed = (
        made.runners[made.sweep.row(name).selected] for name in ("cgan", "cgan_init_fixed")
    )
    disco = {t: m["prob_loss"] for r in made.sweep.rows[3:5] for t, m in r.validation.items()}
    best = min(disco, key=disco.get)
    assert (free.identity.start, fixed.identity.start.trial) == (None, best)
    source, kept, learnt = (
        load_state(stored_weights(free.store, key))["model"] for key in (best, fixed.id, free.id)
    )
    for name in ("encoder.0.weight", "encoder.3.bias", "encoder.6.weight"):
        for player in (name, f"network.{name}"):
            assert kept[player].equal(source[f"network.{name}"])
            assert not learnt[player].equal(kept[player])
    assert not kept["network.head.0.weight"].equal(source["network.head.0.weight"])

    other = plan({"hand.grid.gamma": [0.25]})
    assert other.sweep.row("cgan").trials == [free.id]
    assert drain(other)[-1] == other.sweep.row("cgan_init_fixed").selected != fixed.id


def test_with_equal_steps_the_fixed_cgans_pretraining_counts_towards_its_budget(plan):
    made = plan(CGAN | {f"{SMOKE}.cgan": {"equal_steps": True}, f"{SMOKE}.training.epochs": 3})
    drain(made)
    disco, free, first, fixed = (
        made.runners[selected := made.sweep.row(name).selected].store.trial(selected)
        for name in ("disco_gamma0.5", "cgan", "cgan_pretraining", "cgan_init_fixed")
    )
    assert fixed.identity.start.trial == first.id
    assert first.steps + fixed.steps == free.steps == disco.steps


def test_a_row_with_nothing_to_start_from_has_no_trials(plan):
    made = plan(CGAN | {"hand.training.learning_rate": 1000})
    drain(made)
    assert made.sweep.row("cgan").selected
    assert made.sweep.row("cgan_init_fixed").trials == []


@pytest.mark.parametrize(
    ("text", "problem"), [('{"format": 3}', "format version 3"), ('{"format": 1', "damaged")]
)
def test_an_unreadable_record_is_named(tmp_path, text, problem):
    (tmp_path / "trial.json").write_text(text)
    with pytest.raises(InputError, match=rf"trial\.json .*{problem}"):
        Trial.read(tmp_path / "trial.json")
