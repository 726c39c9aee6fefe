"""The time left, from given estimates and the lines that DVC and the stages print."""

import pytest

from disco_pipelines.cli.progress import Progress
from disco_pipelines.records.estimates import Estimate, estimate_path
from disco_pipelines.records.folders import Folders

FIRST, SECOND = Folders("first", "quick"), Folders("second", "quick")
HOUR = 3600


def estimate(task, hours, due=True):
    Estimate(settings={}, seconds={"search": hours * HOUR}, due=due).write(estimate_path(task))


@pytest.fixture
def progress(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    estimate(FIRST, 4)
    progress = Progress([FIRST, SECOND])
    for stage in ("fingerprint", "fetch@first", "fetch@second", "prepare@first", "prepare@second"):
        progress.read(f"Stage '{stage}' didn't change, skipping", 0)
    assert progress.read("Running stage 'search@first':", 0)
    return progress


def test_it_counts_down_and_a_slow_search_slows_the_later_ones(progress):
    estimate(SECOND, 6)
    assert progress.describe(HOUR) == "search@first; about 9.0 h left"
    progress.read("[1/2] a seed=0: 4 s", 4 * HOUR)
    assert progress.describe(4 * HOUR) == "search@first, trial 1 of 2; about 10.0 h left"
    progress.read("Running stage 'search@second':", 8 * HOUR)
    assert progress.describe(8 * HOUR) == "search@second; about 12.0 h left"


def test_a_search_that_was_not_timed_makes_it_a_lower_bound(progress):
    assert progress.describe(0) == "search@first; at least 4.0 h left"


def test_a_search_with_unchanged_settings_is_not_counted(progress):
    estimate(SECOND, 6, due=False)
    assert progress.describe(0) == "search@first; about 4.0 h left"
