"""A few points of the simulations in `benchmarks/error_bars.py`, and exact cases."""

import numpy as np
import pytest
from scipy import stats
from scipy.signal import lfilter

from disco.error_bars import summarise
from disco.errors import InputError
from disco.scoring import error_bar

RUNS = 300


def series(count, correlation, share=1.0):
    """(RUNS, count) with mean 0 and variance 1, and the true standard error of a row's mean."""
    rng, lags = np.random.default_rng(0), np.arange(1, count)
    shocks = rng.normal(size=(RUNS, count + 500))
    slow = lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], shocks)[:, 500:]
    values = np.sqrt(share) * slow + np.sqrt(1 - share) * rng.normal(size=slow.shape)
    inflation = 1 + 2 * share * ((1 - lags / count) * correlation**lags).sum()
    return values, np.sqrt(inflation / count)


def check(bars, error):
    ends = np.array([bar.interval for bar in bars if not bar.too_few])
    assert len(ends) > 0.98 * len(bars)
    assert np.mean((ends[:, 0] < 0) & (ends[:, 1] > 0)) >= 0.9
    assert np.ptp(ends, axis=1).mean() < 1.4 * 2 * 1.96 * error


@pytest.mark.parametrize(
    "shape", [(150, 0), (150, 0.3), (184, 0.7), (600, 0.9), (8000, 0.98), (2000, 0.95, 0.3)]
)
def test_a_series_gets_an_interval_that_covers_and_is_not_much_wider_than_the_true_one(shape):
    values, error = series(*shape)
    check([error_bar(row, ordered=True) for row in values], error)


def test_a_series_that_is_worth_two_examples_is_too_few():
    bars = [error_bar(row, ordered=True) for row in series(150, 0.98)[0]]
    assert np.mean([bar.too_few for bar in bars]) > 0.9
    assert {(bar.sem, bar.interval) for bar in bars if bar.too_few} == {(None, None)}


def test_independent_examples_keep_their_sem_also_in_time_order():
    values = series(150, 0)[0]
    bar = error_bar(values[0])
    assert bar.sem == bar.independent_sem == pytest.approx(stats.sem(values[0]))
    assert bar.interval == pytest.approx(stats.ttest_1samp(values[0], 0).confidence_interval())
    ratios = np.array([error_bar(row, ordered=True).sem / stats.sem(row) for row in values])
    assert np.mean(abs(ratios - 1) < 0.1) > 0.95


def test_equal_groups_give_students_interval_of_their_means():
    values = series(200, 0.5)[0][0]
    expected = stats.ttest_1samp(values.reshape(10, -1).mean(1), 0).confidence_interval()
    assert error_bar(values, groups=np.arange(200) // 20).interval == pytest.approx(expected)
    assert error_bar(values, groups=np.arange(200) // 70).too_few


def test_unequal_groups_are_covered():
    rng, sizes = np.random.default_rng(0), np.array([60, 30, 20, 10, 10, 5, 5, 3, 2, 1])
    groups = np.repeat(np.arange(10), sizes)
    bars = [error_bar(row[groups], groups=groups) for row in rng.normal(size=(RUNS, 10))]
    check(bars, np.linalg.norm(sizes) / sizes.sum())


def test_times_put_shuffled_rows_in_order_and_join_those_of_a_day():
    days = series(300, 0.8)[0][0]
    times = np.random.default_rng(0).permutation(np.arange(300).repeat(3))
    found = error_bar(days[times], times=times)
    assert found.interval == pytest.approx(error_bar(days, ordered=True).interval)


def test_what_all_groups_share_on_a_day_counts_beside_their_own_errors():
    (days, error), rng = series(100, 0.5), np.random.default_rng(1)
    shop, day = np.indices((30, 100)).reshape(2, -1)
    bars = [error_bar(x[day] + rng.normal(0, 0.5, 30)[shop], groups=shop, times=day) for x in days]
    check(bars, np.hypot(error, 0.5 / np.sqrt(30)))


def test_the_error_over_seeds_adds_to_that_over_examples():
    values, shifts = series(400, 0)[0][0], np.array([0.0, 0.3, 0.9])
    bar = error_bar(values + shifts[:, None])
    assert bar.mean == pytest.approx(values.mean() + 0.4)
    assert bar.sem == pytest.approx(np.hypot(stats.sem(values), stats.sem(shifts)))


def test_what_has_no_weight_does_not_count_and_what_is_not_finite_has_no_error():
    assert error_bar([1, 5, np.nan], [3, 1, 0]).mean == 2
    for values in ([1, np.nan, 3], [1, np.inf, 3], [4]):
        assert (error_bar(values).sem, error_bar(values).too_few) == (None, False)
    assert error_bar(np.full(50, 0.1), ordered=True).sem == pytest.approx(0)
    with pytest.raises(InputError, match="3 examples need one group or time each"):
        error_bar([1, 2, 3], groups=[0, 1])


def test_a_column_is_a_weight_only_if_it_has_its_metric():
    found = summarise(dict.fromkeys(["error", "weight_error", "weight_gain"], np.arange(3.0)))
    assert list(found) == ["error", "weight_gain"]
