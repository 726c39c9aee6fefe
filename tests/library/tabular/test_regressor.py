import json
import zipfile
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats
from sklearn.utils.estimator_checks import parametrize_with_checks

import disco
from disco import DiscoRegressor
from disco.errors import InputError
from disco.tabular.model import training
from disco.tabular.model.losses import EnergyLoss
from disco.tabular.model.network import TableNet
from disco.tabular.model.training import with_folds


def draw(count, seed):
    """`plain` is normal, with a spread that grows with x. `split` has a mode at x and one at −x."""
    rng = np.random.default_rng(seed)
    x, shop = rng.uniform(1, 2, count), rng.choice(["north", "south"], count)
    plain = 1e9 + 100 * (x + (shop == "south") + 0.2 * x * rng.normal(size=count))
    split = x * rng.choice([-1, 1], count) + 0.1 * rng.normal(size=count)
    inputs = pd.DataFrame({"x": x, "shop": shop, "same": 7.0, "noise": rng.normal(size=count)})
    return inputs, pd.DataFrame({"plain": plain, "split": split, "fixed": 0.1})


def brief(**parameters):
    return DiscoRegressor(**{"max_steps": 25, "hidden_size": 8, "random_state": 0} | parameters)


X, Y = draw(1000, seed=0)
NEW_X, NEW_Y = draw(500, seed=1)
ENERGY = EnergyLoss(beta=1, gamma=0.5, weights=None, kinds=[])
ROW = pd.DataFrame({"x": [1.5], "shop": "south", "same": 7.0, "noise": 0.0})


@pytest.fixture(scope="module")
def model():
    return DiscoRegressor(random_state=0).fit(X, Y)


@pytest.mark.usefixtures("tiny_fits")
@parametrize_with_checks([DiscoRegressor(max_steps=2, hidden_size=8)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_both_modes_are_found_and_little_between_them():
    samples = DiscoRegressor(random_state=0).fit(X, Y.split).sample(ROW, 4000, random_state=0)
    for mode in (-1.5, 1.5):
        assert 0.4 < np.mean(abs(samples - mode) < 0.4) < 0.6
    assert np.mean(abs(samples) < 0.75) < 0.03


def test_the_modes_of_one_target_show_through_the_noise_of_another(model):
    samples = model.sample(ROW, 4000, random_state=0)[0, :, 1]
    low, between, high = (np.mean(abs(samples - place) < 0.5) for place in (-1.5, 0, 1.5))
    assert min(low, high) > 2 * between  # Seeds and CPUs give 3 to 100 times; one mode, under 1.


def test_quantiles_are_those_of_the_true_distribution(model):
    levels = [0.05, 0.5, 0.95]
    found = model.predict_quantiles(ROW, levels, n_samples=2048)[0, :, 0]
    np.testing.assert_allclose(found, stats.norm(1e9 + 250, 30).ppf(levels), rtol=0, atol=12)
    low, high = model.predict_interval(NEW_X)
    assert 0.85 < np.mean((low <= NEW_Y) & (high >= NEW_Y), axis=0)["plain"] < 0.95


def test_a_constant_target_is_exact_and_a_constant_input_has_no_effect(model):
    assert (model.sample(NEW_X, 3)[..., 2] == 0.1).all()
    assert np.array_equal(model.predict(ROW.assign(same=-1e6)), model.predict(ROW))


def test_meu_follows_the_users_loss(model):
    def pinball(prediction, truth):
        miss = (truth - prediction)[..., 0]
        return torch.maximum(0.9 * miss, -0.1 * miss)

    chosen = model.predict(NEW_X[:20], point="meu", loss=pinball)[:, 0]
    np.testing.assert_allclose(chosen, model.predict_quantiles(NEW_X[:20], [0.9])[:, 0, 0], 0, 2)
    median = model.predict(ROW, point="median")
    assert np.array_equal(median, model.predict_quantiles(ROW, [0.5])[:, 0])
    assert abs(model.predict(ROW)[0, 1]) < 0.4  # The mean lies between the modes.


def test_rows_draw_independently_and_a_seed_repeats_them(model):
    twice = pd.concat([ROW, ROW])
    first, second = samples = model.sample(twice, 2000, random_state=1)[..., 1]
    assert abs(np.corrcoef(first, second)[0, 1]) < 0.1
    assert np.array_equal(samples, model.sample(twice, 2000, random_state=1)[..., 1])
    assert not np.array_equal(model.sample(ROW, 5), model.sample(ROW, 5))


def test_columns_are_found_by_name_and_odd_cells_give_finite_predictions(model):
    moved = NEW_X[NEW_X.columns[::-1]].rename(columns=str.upper).assign(other="text")
    assert np.array_equal(model.predict(moved), model.predict(NEW_X))
    odd = pd.DataFrame({"x": [np.nan, 1e300], "shop": ["east", None], "same": 7, "noise": None})
    assert np.isfinite(model.predict(odd)).all()
    with pytest.raises(InputError, match="no column 'shop'"):
        model.predict(NEW_X.drop(columns="shop"))


def test_rounding_an_input_barely_moves_a_prediction():
    x = np.resize([0.1, 0.2, 0.3], (90, 1))
    model = brief().fit(x, x[:, 0])
    np.testing.assert_allclose(model.predict(x.astype("float32")), model.predict(x), atol=1e-5)


def test_that_an_input_is_missing_is_learnt_from():
    x = np.random.default_rng(0).normal(size=(200, 1))
    x[::2] = np.nan
    model = brief(max_steps=50).fit(x, 10 * np.isnan(x[:, 0]))
    np.testing.assert_allclose(model.predict([[np.nan], [0]]), [10, 0], atol=1)


def test_neither_copied_rows_nor_a_wild_target_spoil_the_intervals():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(1200, 8))
    y = x[:, 0] + rng.normal(size=1200)
    known = np.append(np.repeat(y[:200], 4)[:-1], 1e9)
    model = DiscoRegressor(max_steps=150, random_state=0).fit(x[:200].repeat(4, 0), known)
    low, high = model.predict_interval(x[200:])
    assert 0.75 < np.mean((low < y[200:]) & (y[200:] < high)) < 0.96


def test_extreme_quantiles_differ(model):
    assert (np.diff(model.predict_quantiles(ROW, [0.0005, 0.001, 0.003])[0, :, 0]) > 0).all()


def test_gamma_zero_collapses_the_samples_and_weights_reach_the_training():
    def fitted(**parameters):
        return brief(**parameters).fit(X, Y[["plain", "split"]])

    usual, collapsed = (
        fitted(max_steps=75, gamma=gamma).sample(ROW, 500)[0, :, 0].std() for gamma in (0.5, 0)
    )
    assert collapsed < usual / 2
    one, other = (
        fitted(weights=weights).sample(ROW, 5, random_state=0) for weights in ([1, 0.1], [0.1, 1])
    )
    assert not np.allclose(one, other)


def test_weights_scale_their_targets_squared_differences():
    energy, net = replace(ENERGY, weights=[4, 1]), SimpleNamespace(standardise=lambda y: y)
    first, second = energy(net, torch.zeros(1, 2, 3, 2), {"target": torch.eye(2)})[0]
    assert first == pytest.approx(2 * second)


def noise_to_learn(rows):
    generator = torch.Generator().manual_seed(0)
    numbers, target = torch.randn(rows, 11, generator=generator).double().split(10, dim=1)
    data = {"numbers": numbers, "categories": torch.zeros(rows, 0).short(), "target": target}
    data["base"] = 0 * target
    return with_folds(data, 0), TableNet.for_data(data, 96, generator)


def test_training_on_pure_noise_stops_early_and_keeps_the_best_epoch():
    (data, net), settings, states = noise_to_learn(60), training.Hyperparameters(), []

    def remember(_):
        states.append(net.ensemble.last.weight.clone())

    history = training.cross_fit(net, data, ENERGY, settings, seed=0, after_epoch=remember)
    losses = [epoch["held_out"] for epoch in history.epochs]
    assert len(losses) < settings.schedule(60)[0].epochs
    assert losses[-1] > min(losses)
    assert torch.equal(states[-1], states[np.argmin(losses)])


def test_a_member_learns_nothing_from_its_own_fold():
    data, net = noise_to_learn(10)
    learner = training._Learner(net, ENERGY)
    batch = data | {"fold": torch.full((10,), 3)}
    learner(batch, training.Noise(torch.arange(10))).sum().backward()
    assert learner.live.last.weight.grad.any(dim=(1, 2)).tolist() == [1, 1, 1, 0, 1]


def test_fitting_leaves_torchs_generator_and_the_callers_data_alone():
    before, x, y = torch.get_rng_state(), X.copy(), Y.copy()
    with torch.no_grad():
        brief().fit(x, y).predict(x[:2])
    assert torch.equal(torch.get_rng_state(), before)
    assert x.equals(X)
    assert y.equals(Y)


@pytest.mark.parametrize(
    ("parameters", "inputs", "targets", "message"),
    [
        ({"gamma": 0.6}, X, Y, r"gamma must be in \[0, 0.5\]"),
        ({"weights": [1]}, X, Y, "1 weight.* for 3 target"),
        ({"weights": [1, 0, 1]}, X, Y, "weights must be positive"),
        ({}, X[:9], Y[:9], "9 sample.*10 are needed"),
        ({}, X, Y.where(Y.split > 0), "y contains NaN"),
        ({}, X.assign(x=np.inf), Y, "row 0, column 'x': 'inf' is infinite"),
        ({}, X.assign(x=["<5", *X.x[1:]]), Y, "'<5' is not a number.*pd.to_numeric"),
        ({}, np.zeros((10, 2001)), np.zeros(10), "limit of 2,000 columns"),
    ],
)
def test_bad_input_is_named(parameters, inputs, targets, message):
    with pytest.raises(ValueError, match=message):
        brief(**parameters).fit(inputs, targets)


def test_a_saved_model_predicts_the_same_and_saves_the_same_bytes(model, tmp_path):
    model.save(tmp_path / "a.disco")
    loaded = disco.load_model(tmp_path / "a.disco")
    assert loaded.get_params() == model.get_params()
    assert loaded.target_names_ == ["plain", "split", "fixed"]
    assert np.array_equal(*(own.sample(NEW_X, 3, random_state=0) for own in (model, loaded)))
    loaded.save(tmp_path / "b.disco")
    assert (tmp_path / "a.disco").read_bytes() == (tmp_path / "b.disco").read_bytes()


def test_a_model_of_arrays_keeps_their_shapes(tmp_path):
    x = X[["x"]].to_numpy()
    brief(weights=np.ones(1)).fit(x, Y.split.to_numpy()).save(tmp_path / "a.disco")
    model = disco.load_model(tmp_path / "a.disco")
    assert model.predict(x[:4]).shape == (4,)
    assert model.predict_quantiles(x[:4], [0.1, 0.9]).shape == (4, 2)
    assert model.sample(x[:4], 3).shape == (4, 3, 1)


def test_a_damaged_newer_or_pickled_file_is_refused(model, tmp_path):
    model.save(path := tmp_path / "a.disco")
    whole = path.read_bytes()
    middle = len(whole) // 2
    for content in (b"", whole[:middle], whole[:middle] + b"oops" + whole[middle + 4 :]):
        path.write_bytes(content)
        with pytest.raises(InputError, match="is damaged"):
            disco.load_model(path)

    class Trap:
        def __reduce__(self):
            return zipfile.ZipFile, (str(tmp_path / "sprung"), "w")

    for about, message in ((Trap(), "is damaged"), (json.dumps({"format": 99}), "upgrade")):
        np.savez(tmp_path / "b.npz", about=about)
        with pytest.raises(InputError, match=message):
            disco.load_model(tmp_path / "b.npz")
    assert not (tmp_path / "sprung").exists()


def test_a_gpu_learns_what_the_cpu_does(device):
    cpu, gpu = (brief(device=at).fit(X, Y).predict(NEW_X) for at in ("cpu", str(device)))
    np.testing.assert_allclose(gpu[:, 1], cpu[:, 1], atol=0.05)


@pytest.mark.parametrize(
    ("name", "targets", "best_peer"),
    [
        ("enb", ["Y1", "Y2"], 0.736),
        ("jura", ["Cd", "Co", "Cu"], 4.07),
        ("concrete", ["strength"], 2.10),
    ],
)
def test_the_defaults_beat_the_best_peer(disco_data, name, targets, best_peer):
    table = pd.read_csv(disco_data / "tables" / f"{name}.csv")
    x, y, held = table.drop(columns=targets), table[targets], table.index % 5 == 4
    model = DiscoRegressor(random_state=0).fit(x[~held], y[~held])
    samples, truth = model.sample(x[held], 200, random_state=0), y[held].to_numpy(copy=True)
    assert disco.energy_score(samples, truth).mean() < best_peer
    assert 0.85 <= disco.scoring.coverage(samples, truth, 0.9).mean() <= 0.95


def test_a_column_that_was_empty_has_no_effect_and_an_unknown_label_gets_a_warning():
    with pytest.warns(UserWarning, match="'note' is left out: it is empty"):
        model = brief().fit(X[:60].assign(note=None), Y.split[:60])
    assert model.predict(ROW.assign(note="new")) == model.predict(ROW.assign(note=np.nan))
    with pytest.warns(UserWarning, match="'shop' has a label that is unknown.*'west'"):
        model.predict(ROW.assign(shop="west"))
