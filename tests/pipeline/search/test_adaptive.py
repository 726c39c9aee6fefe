import shutil
from statistics import fmean, median

import pytest

from support.jobs import drain

SEARCH = "profiles.smoke.hand.adaptive"
LITTLE_ELSE = {
    **{f"hand.{part}": None for part in ("task", "cgan", "modern")},
    "hand.grid.gamma": [0.5],
    "profiles.smoke.hand.grid": {"C": 0.001, "seed": 0},
    "profiles.smoke.hand.training.epochs": 3,
}


@pytest.fixture
def search(plan):
    """Runs the sweep. Returns its plan, its adaptive row, and the trials that it trained."""

    def run(changes=None, **order):
        made = plan(LITTLE_ELSE | (changes or {}))
        trained = drain(made, **order)
        return made, made.sweep.row("disco_adaptive"), trained

    return run


def test_the_same_seed_gives_the_same_trials_in_any_order_and_after_a_kill(search, tmp_path):
    _, expected, trained = search()
    assert len(expected.configurations) == 6
    assert search()[1:] == (expected, [])
    shutil.rmtree(tmp_path / ".disco")
    before_the_kill = search(most=5)[2]
    _, resumed, after_it = search(at_once=3)
    assert resumed == expected
    assert sorted(before_the_kill + after_it) == sorted(trained)
    other = search({"hand.adaptive.sampler_seed": 1})[1]
    assert not set(other.trials) & set(expected.trials)


def test_the_best_mean_prob_loss_over_the_seeds_is_selected(search):
    made, row, _ = search({f"{SEARCH}.stop_from_epoch": None})
    for tried in row.configurations:
        settings = [made.runners[trial].settings for trial in tried.trials]
        assert [trial.seed for trial in settings] == [0, 1]
        assert {(s.C, s.beta, s.gamma) for s in settings} == {tuple(tried.values.values())}
        assert 0 <= tried.values["gamma"] <= 0.5
        assert tried.loss == fmean(row.validation[trial]["prob_loss"] for trial in tried.trials)
    assert row.seeds == min(row.configurations, key=lambda tried: tried.loss).trials
    assert row.selected in row.seeds
    made.add_refit()
    assert made.sweep.refit_of == "disco_gamma0.5"


def test_a_configuration_worse_than_the_earlier_median_stops_and_skips_its_other_seeds(search):
    made, row, _ = search({f"{SEARCH}.configurations": 8, f"{SEARCH}.sampler_seed": 1})
    assert 0 < sum(bool(tried.stopped_at) for tried in row.configurations) < 6
    for number, tried in enumerate(row.configurations):
        earlier = [c for c in row.configurations[: number - number % 2] if not c.stopped_at]
        curves = [made.runners[config.trials[0]].curve() for config in earlier]
        runner = made.runners[tried.trials[0]]
        limits = [median(values) for values in zip(*curves, strict=True)][:2]
        worse = [value > limit for value, limit in zip(runner.curve(), limits, strict=False)]
        assert tried.stopped_at == (worse.index(True) + 1 if any(worse) else None)
        if tried.stopped_at:
            assert (runner.store.trial(runner.id).status, len(runner.curve())) == (
                "stopped",
                tried.stopped_at,
            )
            assert len(tried.trials) == 1
            assert runner.id not in row.seeds


@pytest.mark.parametrize(
    "change", [{"profiles.smoke.hand.samples.validation": 2}, {f"{SEARCH}.stop_from_epoch": 2}]
)
def test_what_the_store_holds_of_another_search_changes_nothing(search, tmp_path, change):
    search()
    with_the_store = search(change)[1]
    shutil.rmtree(tmp_path / ".disco")
    assert search(change)[1] == with_the_store


def test_any_setting_can_be_searched_and_a_failed_configuration_never_wins(search):
    space = {
        "training.learning_rate": [0.01, 1000],
        "network.noise_layer": ["conv2", "dense2"],
        "network.hidden_size": {"low": 8, "high": 24},
    }
    made, row, _ = search({"hand.adaptive.space": space, f"{SEARCH}.random_first": 6})
    failed = [tried.loss is None for tried in row.configurations]
    assert failed == [
        tried.values["training.learning_rate"] == 1000 for tried in row.configurations
    ]
    assert 0 < sum(failed) < 6
    winner = made.runners[row.selected].settings
    assert winner.training.learning_rate == 0.01
    assert winner.network.hidden_size in range(8, 25)


def test_only_a_gamma_above_a_half_is_warned_of(plan):
    assert not any(row.warning for row in plan().rows)
    rows = plan({"hand.adaptive.space.gamma.high": 0.8}).rows
    assert ["above ½" in row.warning for row in rows if row.warning] == [True]
