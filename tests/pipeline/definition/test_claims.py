from types import SimpleNamespace

import numpy as np
import pytest
import torch
from scipy.stats import ttest_1samp, ttest_ind

from disco.hands.metrics import point_metrics
from disco.hands.pose_files import read_poses
from disco_pipelines.definition.claims import Claim, Gap, Published, Within
from disco_pipelines.definition.lines import paired_difference
from disco_pipelines.experiments.hand.extras import to_examples
from disco_pipelines.experiments.hand.tables import TABLE_4_OTHERS
from disco_pipelines.records.examples import Cell, Examples
from disco_pipelines.records.tables import Block, Line, Table
from disco_pipelines.records.trials import SweepRow

RNG = np.random.default_rng(0)
ERRORS, NOISE = 100 + 30 * RNG.normal(size=400), np.tile([1.0, -1.0], 200)


def results(kind, rows=(), trials=None, **errors):
    """`errors` has each example's error, by the name of an extra result or a trial's id."""
    files = {
        name: Examples(list(map(str, range(len(each)))), {"error": each}, kind)
        for name, each in errors.items()
    }
    rows = {row.name: row for row in rows}
    return SimpleNamespace(
        shown_seeds=lambda name: [
            files[key] for key in (rows[name].seeds if name in rows else [name]) if key in files
        ],
        examples=lambda _, trial_id: files[trial_id],
        trial=(trials or {}).get,
        sweep=SimpleNamespace(dataset=SimpleNamespace(kind=kind), row=rows.get),
    )


def trained(base=ERRORS, **rows):
    """Rows, each with a shift for every seed. Half its steps give a loss that is `gain` higher."""
    entries, trials, errors = [], {}, {}

    def trial(name, steps, start=None):
        trials[name] = SimpleNamespace(steps=steps, identity=SimpleNamespace(start=start))
        return name

    def entry(name, ids, loss, others=0):
        validation, all_ids = {ids[0]: {"loss": loss}}, ids + others * ["other"]
        chosen = {"selected": ids[0], "seeds": ids, "trials": all_ids, "validation": validation}
        return SweepRow(name=name, scoring={}, criterion="loss", **chosen)

    for name, given in rows.items():
        start = SimpleNamespace(trial=trial(f"{name} before", given.get("before", 0)))
        shifts = {f"{name}{seed}": shift for seed, shift in enumerate(given["shifts"])}
        errors |= {each: base + shift for each, shift in shifts.items()}
        ids = [trial(each, given.get("steps", 100), start) for each in shifts]
        entries.append(entry(name, ids, loss := given.get("loss", 1), given.get("others", 0)))
        if "gain" in given:
            entries[-1].control = entry(
                "control", [trial(f"{name} half", 1)], loss / (1 - given["gain"])
            )
    return results("original", entries, trials, **errors)


@pytest.mark.parametrize(
    ("bounds", "shift", "on_original"),
    [
        ((), -0.5, "reproduced"),  # A third of either's own standard error, but clear when paired.
        ((), 0.5, "not reproduced"),
        ((), -0.05, "inconclusive"),
        ((0.05, -0.05), 4, "reproduced"),
        ((0.05, -0.05), -7, "not reproduced"),
        ((0.05, -0.05), 0.05 * ERRORS.mean(), "inconclusive"),
    ],
)
def test_a_gap_is_judged_by_its_paired_interval(bounds, shift, on_original):
    claim = Claim("name", "source", "statement", Gap("error", [("a", "b")], *bounds))
    stand_in = {"reproduced": "holds on stand-in data", "not reproduced": "fails on stand-in data"}
    expected = {"original": on_original}
    expected |= dict.fromkeys(("substitute", "synthetic"), stand_in.get(on_original, on_original))
    for kind, verdict in expected.items():
        assert claim.judge(results(kind, a=ERRORS + shift + NOISE, b=ERRORS), []).verdict == verdict


def test_one_failing_pair_fails_a_claim_and_a_missing_or_unpaired_row_is_not_run():
    found = results("original", a=ERRORS - 1 + NOISE, b=ERRORS, c=ERRORS - 2, fewer=ERRORS[:9])

    def verdict(*others):
        return (
            Claim("", "", "", Gap("error", [("a", each) for each in others]))
            .judge(found, [])
            .verdict
        )

    assert [verdict("b", "c"), verdict("b", "absent"), verdict("fewer")] == [
        "not reproduced",
        "not run",
        "not run",
    ]


@pytest.mark.parametrize(
    ("within", "cell", "data", "quoted", "verdict"),
    [
        (Within(), Cell(20.7499, 2, independent_sem=0.1504), "original", False, "reproduced"),
        (Within(), Cell(20.751, independent_sem=0.150), "original", False, "not reproduced"),
        (Within(), Cell(20.7, 0.150, independent_sem=0.151), "original", False, "not reproduced"),
        (Within(), Cell(20.7, 0.150), "original", True, "not run"),
        (Within(), Cell(20.7, 0.150), "synthetic", False, "not run"),
        (Within(share=0.1), Cell(22.7, 1, 9, (22, 23)), "original", False, "reproduced"),
        (Within(share=0.1), Cell(23, 1, 9, (22, 24)), "original", False, "inconclusive"),
        (Within(points=1), Cell(23, 1, 9, (22, 24)), "original", False, "not reproduced"),
    ],
)
def test_a_printed_number_needs_its_own_data_and_tolerance(within, cell, data, quoted, verdict):
    (claim,) = Published("source", {"error": within}, {"a": "A | | 20.7 ± 0.150"}).claims()
    table = Table(
        "", "", [], [Block("", data, [Line("a", "A", cells={"error": cell}, quoted=quoted)])]
    )
    assert claim.judge(results("synthetic"), [table]).verdict == verdict


AHEAD, BEHIND = {"shifts": [-10.1, -10, -9.9], "loss": 0.9}, {"shifts": [-0.1, 0, 0.1]}


@pytest.mark.parametrize(
    ("a", "b", "verdict", "reason"),
    [
        (AHEAD, BEHIND, "reproduced", ""),
        (BEHIND, AHEAD, "inconclusive", "a was not tested for convergence"),
        ({"shifts": [-10, 8, -9]}, BEHIND, "inconclusive", "too close"),
        ({"shifts": [-10]}, {"shifts": [0]}, "inconclusive", "one seed"),
        (BEHIND | {"gain": 0.03}, AHEAD, "inconclusive", "a was still improving"),
        (BEHIND | {"gain": 0.01}, AHEAD | {"gain": 0.5}, "not reproduced", ""),
        (AHEAD, BEHIND | {"gain": 0.15}, "inconclusive", "b was still improving"),
        (AHEAD, BEHIND | {"gain": 0.03}, "reproduced", ""),
        (AHEAD | {"loss": 0.98}, BEHIND | {"gain": 0.03}, "inconclusive", "second half gained 3"),
        (AHEAD | {"others": 1}, BEHIND, "inconclusive", "b had fewer trials"),
        (AHEAD, BEHIND | {"others": 1}, "reproduced", ""),
        (AHEAD | {"before": 50}, BEHIND, "inconclusive", "b had fewer steps"),
        (AHEAD | {"before": 50}, BEHIND | {"gain": 0.01}, "reproduced", ""),
        (AHEAD | {"before": 50, "steps": 50}, BEHIND, "reproduced", ""),
    ],
)
@pytest.mark.parametrize("higher_is_better", [False, True])
def test_no_verdict_goes_against_a_row_on_unfair_terms(a, b, verdict, reason, higher_is_better):
    pair = ("b", "a") if higher_is_better else ("a", "b")
    if higher_is_better:
        a, b = (each | {"shifts": [-shift for shift in each["shifts"]]} for each in (a, b))
    rule = Gap("error", [pair], higher_is_better=higher_is_better)
    found = Claim("", "", "", rule, lambda _: "The cause.").judge(trained(a=a, b=b), [])
    assert found.finding.endswith(". The cause.") == (verdict == "not reproduced")
    assert (found.verdict, reason in found.finding) == (verdict, True)
    steps = a.get("before", 0) + a.get("steps", 100)
    assert bool(found.unequal) == ("others" in a | b or steps != 100)


def test_where_only_seeds_differ_the_interval_is_welchs():
    a, b = [1.0, 2.5, 4.0], [0.2, 0.1, 0.7, 0.4]
    found = trained(a={"shifts": a}, b={"shifts": b})
    gap = paired_difference(found, "a", "b", "error")
    assert gap.interval == pytest.approx(ttest_ind(a, b, equal_var=False).confidence_interval())


def test_a_row_with_one_seed_adds_no_spread_over_seeds():
    a = [1.0, 2.5, 4.0]
    found = trained(a={"shifts": a}, b={"shifts": [0]})
    gap = paired_difference(found, "a", "b", "error")
    assert gap.interval == pytest.approx(ttest_1samp(a, 0).confidence_interval())


def test_a_claim_is_inconclusive_on_too_few_blocks_and_names_an_example_that_is_nan():
    claim, found = (
        Claim("", "", "", Gap("error", [("a", "b")])),
        results("own", a=ERRORS, b=ERRORS + 9),
    )
    assert claim.judge(found, []).verdict == "holds"
    for name in "ab":
        found.shown_seeds(name)[0].columns["block"] = np.arange(len(ERRORS)) % 3
    assert claim.judge(found, []).verdict == "inconclusive"
    assert "too few independent blocks" in claim.judge(found, []).finding
    found.shown_seeds("b")[0].columns["error"][5] = np.nan
    assert "The error of b is not finite on 1 of" in claim.judge(found, []).finding


def test_table_4_agrees_in_every_digit_by_the_papers_formula(disco_data):
    folder, lines = disco_data / "nyu-published", []
    truth = torch.from_numpy(read_poses(folder / "nyu_test_groundtruth_label.txt"))
    files = {
        "nyu_prior": "CVWW15_NYU_Prior",
        "nyu_prior_refined": "CVWW15_NYU_Prior-Refinement",
        "nyu_feedback": "ICCV15_NYU_Feedback",
    }
    for row, stem in files.items():
        metrics = point_metrics(torch.from_numpy(read_poses(folder / f"{stem}.txt")), truth)
        cells = to_examples(list(map(str, range(8252))), metrics, "original", video=True).cells()
        assert cells["mejee"].sem > 5 * cells["mejee"].independent_sem
        lines.append(Line(row, row, cells=cells))
    table = Table("", "", [], [Block("", "original", lines)])
    verdicts = [claim.judge(None, [table]).verdict for claim in TABLE_4_OTHERS.claims()]
    assert verdicts.count("reproduced") == 9
