"""Conformal intervals, the distribution function, and the scorer."""

import numpy as np
import pytest
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import disco
from disco.errors import InputError
from disco.tabular.model.kinds import TargetKind
from disco.tabular.prediction import conformal_interval, conformal_scores

RNG = np.random.default_rng(0)


def draw(count):
    x = RNG.uniform(size=(count, 2))
    return x, np.column_stack([5 * x[:, 0] + RNG.standard_t(3, count), RNG.poisson(9 * x[:, 1])])


def brief(**parameters):
    return disco.DiscoRegressor(max_steps=50, hidden_size=8, random_state=0, **parameters)


@pytest.fixture(scope="module")
def model():
    return brief().fit(*draw(300))


@pytest.mark.parametrize("joint", [False, True])
@pytest.mark.parametrize(("rows", "level"), [(9, 0.9), (19, 0.8), (24, 0.9)])
def test_the_level_is_reached_exactly_whatever_the_quantiles(rows, level, joint):
    """Without ties, it is ⌈(n + 1) · level⌉ / (n + 1)."""
    kinds, inside = [TargetKind()] * 2, []
    for _ in range(1000):
        truth = RNG.standard_cauchy((rows + 20, 2))
        guesses = np.sort(RNG.normal(3, 0.1, (rows + 20, 3, 2)), axis=1)
        scores = conformal_scores(guesses[:rows], truth[:rows], kinds)
        ends = conformal_interval(guesses[rows:], scores, kinds, level, joint=joint)
        inside.append((ends[:, 0] <= truth[rows:]) & (truth[rows:] <= ends[:, 1]))
    wanted = np.ceil((rows + 1) * level) / (rows + 1)
    assert np.mean(np.all(inside, -1) if joint else inside) == pytest.approx(wanted, abs=0.012)


def test_a_badly_wrong_model_reaches_the_level_once_calibrated(tmp_path):
    x, y = draw(300)
    brief(gamma=0).fit(1 - x, y + 7).calibrate(*draw(1500)).save(tmp_path / "m.disco")
    model, (x, y) = disco.load_model(tmp_path / "m.disco"), draw(1500)

    def inside(**options):
        low, high = model.predict_interval(x, 0.9, **options)
        return (low <= y) & (y <= high)

    real, count = inside(conformal=True).mean(0)
    assert inside(n_samples=40).mean() < 0.3
    assert 0.87 < real < 0.93
    assert count > 0.87
    assert 0.87 < inside(conformal=True, joint=True).all(1).mean() < 0.94


def test_intervals_keep_to_a_kind_unless_the_calibration_rows_do_not(model):
    x, y = draw(200)
    ends = np.array(model.calibrate(x, y).predict_interval(x, conformal=True))[..., 1]
    assert (ends.min(), (ends % 1).any()) == (0, False)
    assert np.mean((ends[0] <= y[:, 1]) & (y[:, 1] <= ends[1])) >= 0.9
    with pytest.warns(UserWarning, match="infinite.*--kind"):
        low, _ = model.calibrate(x, -y).predict_interval(x, conformal=True)
    assert (low[:, 1] == -np.inf).all()


def test_what_cannot_be_guaranteed_is_said(model):
    x, y = draw(50)
    with pytest.raises(InputError, match="needs 99 calibration rows, and the model has 50"):
        model.calibrate(x, y).predict_interval(x, 0.99, conformal=True)
    with pytest.raises(InputError, match="pass conformal=True"):
        model.predict_interval(x, joint=True)
    with pytest.raises(InputError, match="y has 1 target"):
        model.calibrate(x, y[:, 0])
    timed = brief().fit(x, y, time=np.arange(50)).calibrate(*draw(20))
    with pytest.warns(UserWarning, match="carry no guarantee"):
        timed.predict_interval(x, conformal=True)
    with pytest.raises(InputError, match="need `calibrate` first"):
        timed.fit(x, y).predict_interval(x, conformal=True)


def test_the_distribution_function_is_that_of_the_samples(model):
    x, values = draw(4)[0], np.array([-np.inf, 0, 2, 4.5, np.inf])
    samples = model.sample(x, 10_000, random_state=0)
    wanted = (samples[:, None] <= values[:, None, None]).mean(2)
    np.testing.assert_allclose(found := model.predict_cdf(x, values), wanted, atol=0.04)
    own = model.predict_cdf(x, np.column_stack([values, values[::-1]]))
    np.testing.assert_array_equal(own[..., 1], found[:, ::-1, 1])


def test_a_search_by_the_scorer_prefers_honest_samples(model):
    x, y = draw(200)
    scores = disco.energy_score(model.sample(x, 100, random_state=0), y).numpy()
    weighted = disco.scoring.energy_scorer(model, x, y, x[:, 0])
    assert weighted == pytest.approx(-np.average(scores, weights=x[:, 0]))
    pipeline, grid = make_pipeline(StandardScaler(), brief()), {"discoregressor__gamma": [0, 0.5]}
    search = GridSearchCV(pipeline, grid, scoring=disco.scoring.energy_scorer, cv=2, refit=False)
    assert search.fit(x, y[:, 0]).best_index_ == 1
