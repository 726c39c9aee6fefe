import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import sem, t

from disco.scoring.bootstrap import consecutive_blocks, interval, resampled_sums
from disco.scoring.uncertainty import resample

RUNS = 2000


def errors(count, correlation, *, skewed=False):
    """(count, RUNS) with mean zero, each column a stationary AR(1) series."""
    rng = np.random.default_rng(0)
    shocks = (
        rng.exponential(size=(count + 500, RUNS)) - 1
        if skewed
        else rng.normal(size=(count + 500, RUNS))
    )
    return lfilter([1], [1, -correlation], shocks, axis=0)[500:]


def coverage(values, *, video):
    blocks = consecutive_blocks(len(values), video=video)
    means = resampled_sums(values, blocks) / resampled_sums(np.ones((len(values), 1)), blocks)
    ends = np.array([interval(each, blocks) for each in means.T])
    return np.mean((ends[:, 0] < 0) & (ends[:, 1] > 0))


@pytest.mark.parametrize(
    ("count", "correlation", "video", "skewed"),
    [
        (8252, 0.98, True, False),
        (8252, 0.98, True, True),
        (1200, 0.9, True, False),
        (1000, 0, False, True),
        (20, 0, False, False),
    ],
)
def test_intervals_reach_their_nominal_coverage(count, correlation, video, skewed):
    """The simulation's own standard error is 0.005."""
    values = errors(count, correlation, skewed=skewed)
    assert coverage(values, video=video) == pytest.approx(0.95, abs=0.015)


def test_on_video_the_per_example_error_covers_far_too_little():
    values = errors(8252, 0.98)
    assert np.mean(abs(values.mean(0)) < 1.96 * sem(values)) < 0.2


def test_with_equal_blocks_it_is_students_interval_of_their_means():
    values, blocks = errors(2000, 0.5)[:, 0], consecutive_blocks(2000, video=True)
    means = values.reshape(10, -1).mean(1)
    expected = t.interval(0.95, 9, means.mean(), sem(means))
    found = interval(resample({"error": values}, blocks)["error"], blocks)
    assert np.ptp(found) == pytest.approx(np.ptp(expected), rel=0.04)
    assert np.mean(found) == pytest.approx(values.mean())


def test_resamples_are_paired_and_weighted_and_one_example_has_no_interval():
    values, blocks = np.array([1.0, 5, 9]), np.arange(3)
    found = resample(
        {"a": values, "b": values + 2, "c": values, "weight_c": np.array([3, 1, 0])}, blocks
    )
    np.testing.assert_allclose(found["b"] - found["a"], 2)
    assert found["c"][0] == 2
    assert interval(resample({"a": values[:1]}, blocks[:1])["a"], blocks[:1]) is None
