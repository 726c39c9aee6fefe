"""Targets as they are: their kinds, rare events, wild values; and inputs missing for once."""

import numpy as np
import pandas as pd
import pytest
import torch

import disco
from disco.errors import InputError
from disco.tabular.model.kinds import TargetKind

RNG = np.random.default_rng(0)
COUNT = 600
X = pd.DataFrame({"x": RNG.uniform(0, 2, COUNT)})
NOISE = RNG.normal(size=COUNT)
TARGETS = {
    "real": X.x + NOISE,
    "positive": RNG.gamma(3, 1 + X.x),
    "count": RNG.poisson(3 + 4 * X.x),
    "whole+1..5": (2 + X.x + NOISE).round().clip(1, 5),
    "halves+0.5..5": ((2 * (1.5 + X.x + 1.5 * NOISE)).round() / 2).clip(0.5, 5),
    "0..1": RNG.beta(1 + X.x, 1),
    "positive+zeros": (X.x + NOISE).clip(0),
    "positive+heavy": np.exp(X.x + 1.5 * NOISE),
}
Y = pd.DataFrame(TARGETS).astype(float)


def brief(**parameters):
    return disco.DiscoRegressor(
        **{"max_steps": 50, "hidden_size": 8, "random_state": 0} | parameters
    )


@pytest.fixture(scope="module")
def model():
    return brief().fit(X, Y)


def test_each_kind_is_found_and_saved(model, tmp_path):
    model.save(tmp_path / "m.disco")
    loaded = disco.load_model(tmp_path / "m.disco")
    assert model.target_kinds_ == loaded.target_kinds_ == {kind: kind for kind in TARGETS}
    np.testing.assert_array_equal(model.predict(X[:5]), loaded.predict(X[:5]))


def test_samples_and_quantiles_keep_to_their_kind_even_far_from_the_data(model):
    new = pd.DataFrame({"x": [-1e6, 0, 1, 1e6, np.nan]})
    for values in (model.sample(new, 300), model.predict_quantiles(new, [0.013, 0.37, 0.99])):
        found = pd.DataFrame(values.reshape(-1, len(TARGETS)), columns=list(TARGETS))
        assert np.isfinite(found).all(axis=None)
        assert (found.drop(columns="real") >= 0).all(axis=None)
        assert not (found["count"] % 1).any()
        assert set(found["whole+1..5"]) <= {1, 2, 3, 4, 5}
        assert set(2 * found["halves+0.5..5"]) <= set(range(1, 11))
        assert found["0..1"].max() <= 1
        assert found["positive+zeros"].eq(0).any()


@pytest.mark.parametrize("kind", [*TARGETS, "..0", "-5..+heavy", "zeros"])
def test_a_kind_is_read_as_it_is_written_and_its_scale_can_be_undone(kind):
    assert str(TargetKind.parse(kind)) == kind
    if kind in TARGETS:
        fitted, values = (
            TargetKind.parse(kind).fitted_to(Y[kind].to_numpy()),
            torch.tensor(Y[kind]),
        )
        back = fitted.inverse_transform(fitted.transform(values)).nan_to_num(0)
        torch.testing.assert_close(back, values)


def test_the_user_overrules_a_kind_unless_the_data_contradict_it():
    model = brief(target_kinds={"Count": "real"}).fit(X, Y[["count", "positive"]])
    assert model.target_kinds_ == {"count": "real", "positive": "positive"}
    assert (model.sample(X[:3], 5)[..., 0] % 1).all()
    for kinds, message in (
        ("positive", "the target 'real': -.* rules out"),
        ("big", "'big' is no kind of target"),
        ({"other": "count"}, "no column 'other'"),
        (["count"], "target_kinds must be"),
    ):
        with pytest.raises(InputError, match=message):
            brief(target_kinds=kinds).fit(X, Y["real"])


@pytest.mark.parametrize("rate", [0.01, 0.02])
def test_rare_claims_keep_their_rate_and_their_mean(rate):
    rng = np.random.default_rng(1)
    x = rng.uniform(size=(3000, 1))
    claims = (rng.random(3000) < rate) * rng.lognormal(6, 1.3, 3000)
    model = brief(max_steps=100).fit(x, claims)
    samples = model.sample(new := rng.uniform(size=(300, 1)), 300, random_state=0)
    assert samples.min() == 0
    assert np.mean(samples > 0) == pytest.approx(np.mean(claims > 0), rel=0.2)
    assert model.predict(new[:100]).mean() == pytest.approx(claims.mean(), rel=0.25)


@pytest.mark.parametrize("payout", [250, 99.9, -3])
def test_a_fixed_payout_is_all_or_nothing(payout):
    y = payout * (NOISE > 1.2)
    samples = brief(max_steps=25).fit(X, y).sample(X, 50, random_state=0)
    assert np.unique(samples.round(4)).tolist() == sorted([0, payout])
    assert samples.mean() == pytest.approx(y.mean(), rel=0.15)


@pytest.mark.parametrize(("times", "top"), [([148, 44, 8], np.inf), ([60, 60, 80], 2), ([9, 1], 1)])
def test_a_small_count_has_no_top_but_a_rating_has(times, top):
    values = np.arange(len(times), dtype=float).repeat(times).repeat(5)
    assert TargetKind.find(values, np.ones(len(values))).high == top


def test_amounts_that_begin_late_keep_their_mean():
    y = np.exp(2 + 1.3 * NOISE) * (X.index >= 0.9 * COUNT)
    model = brief(max_steps=100).fit(X, y, time=X.index)
    assert model.predict(X[:100]).mean() == pytest.approx(y.mean(), rel=0.5)


def test_the_scorer_finds_targets_by_name_and_needs_all_rows(model):
    scores = [disco.scoring.energy_scorer(model, X[:9], y[:9]) for y in (Y, Y.iloc[:, ::-1])]
    assert scores[0] == scores[1]
    with pytest.raises(ValueError, match="inconsistent numbers"):
        disco.scoring.energy_scorer(model, X[:9], Y)
    assert brief().fit(X, X.x).predict_cdf(X[:3], [0, 1]).shape == (3, 2)


def test_wild_targets_barely_widen_the_intervals_and_a_new_gap_does():
    clean = 100 + 50 * X.x + NOISE
    wild = clean * np.where(X.index % 50, 1, 1000)
    usual, upset = (brief(max_steps=100, hidden_size=32).fit(X, own) for own in (clean, wild))
    widths = [np.diff(own.predict_interval(X[:100], 0.8), axis=0) for own in (usual, upset)]
    assert np.median(widths[1] / widths[0]) < 1.5
    ends = usual.predict_interval(pd.DataFrame({"x": [np.nan]}))
    np.testing.assert_allclose(np.ravel(ends), clean.quantile([0.05, 0.95]), atol=6)


@pytest.mark.parametrize("ends", [(20, 99.6), (0.3, 0.997), (-99.6, -20), (40, 90)])
def test_an_end_that_values_merely_come_near_is_no_bound(ends):
    values = X.x + NOISE / 50
    values = np.interp(values, [values.min(), values.max()], ends)
    assert str(TargetKind.find(values, np.ones(COUNT))) == "real"


def test_a_trend_is_the_less_certain_the_further_it_is_carried():
    model = brief().fit(X, 50 + 40 * X.x + NOISE)
    low, high = model.predict_interval(pd.DataFrame({"x": [1, 2.3, 2.6, -0.6]}))
    inside, near, far, below = high - low
    assert 3 * inside < near < far / 1.5
    assert below == pytest.approx(far, rel=0.2)
    assert low[2] < 50 + 40 * 2.6 < high[2]
