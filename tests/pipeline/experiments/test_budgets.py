"""The rows that the shipped profiles compare must have equal budgets, and the race all seeds."""

from types import SimpleNamespace

import pytest

from disco_pipelines.definition.claims import Gap
from disco_pipelines.definition.reporting import load_reporting
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.experiments.words.report import REPORTING
from support.project import REPOSITORY


@pytest.mark.parametrize("profile", ["quick", "real", "paper"])
@pytest.mark.parametrize("name", ["hand", "words", "tags", "segmentation"])
def test_compared_rows_are_planned_with_the_same_trials_and_epochs(monkeypatch, profile, name):
    monkeypatch.chdir(REPOSITORY)
    task = load_task(name, profile)
    rows = {row.name: row for row in task.experiment.planned_rows(task.settings)}

    def epochs(row):
        before = epochs(rows[row.starts_from[0]]) if row.starts_from else 0
        return before + row.candidates[0].training.epochs

    rules = (claim.rule for claim in load_reporting(task.experiment.reporting).claims)
    pairs = [pair for rule in rules if isinstance(rule, Gap) for pair in rule.pairs]
    compared = [[rows[each] for each in pair] for pair in pairs if rows.keys() >= set(pair)]
    assert compared
    for one, other in compared:
        assert (one.size, one.seeds, epochs(one)) == (other.size, other.seeds, epochs(other))


@pytest.mark.parametrize(
    ("blended_ends", "verdict"),
    [
        ([0.9, 0.9], "reproduced"),
        ([1.1, 1.1], "not reproduced"),
        ([0.9, 1.1], "inconclusive"),
        ([0.9], "inconclusive"),
    ],
)
def test_blending_must_win_or_lose_its_race_with_every_seed(blended_ends, verdict):
    trials, rows = {}, {}
    for kind, seconds, ends in (("joint", 2, blended_ends), ("joint_algorithm1", 3, [1, 1])):
        ids = [f"{kind}{seed}" for seed in range(len(blended_ends))]
        for seed, name in enumerate(ids):
            trials[name] = SimpleNamespace(
                identity=SimpleNamespace(settings={"seed": seed, "C": 1}),
                epochs=[{"seconds": seconds, "validation": {"objective": ends[seed]}}],
                **{"error": "", "steps": 10, "training_seconds": seconds},
            )
        settings = {"hidden_sizes": [8], "order": 2}
        rows[kind] = SimpleNamespace(settings=settings, trials=ids, seeds=ids, selected=ids[0])
    sweep = SimpleNamespace(
        dataset=SimpleNamespace(kind="original"),
        of_kind=lambda *kinds: [rows[kind] for kind in kinds if kind in rows],
    )
    (claim,) = [each for each in REPORTING.claims if each.name == "blending"]
    found = claim.judge(SimpleNamespace(sweep=sweep, trial=trials.get), [])
    assert found.verdict == verdict
    assert ("only 1.5 times as long" in found.finding) == (verdict == "not reproduced")
