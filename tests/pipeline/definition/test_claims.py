from types import SimpleNamespace

import numpy as np
import pytest

from disco_pipelines.definition.claims import Claim, Gap, Published, Within
from disco_pipelines.records.examples import Cell, Examples
from disco_pipelines.records.tables import Block, Line, Table

RNG = np.random.default_rng(0)
ERRORS, NOISE = 100 + 30 * RNG.normal(size=400), np.tile([1.0, -1.0], 200)


def results(kind, **errors):
    files = {
        name: Examples(list(map(str, range(len(each)))), {"error": each}, kind)
        for name, each in errors.items()
    }
    return SimpleNamespace(
        shown=files.get, sweep=SimpleNamespace(dataset=SimpleNamespace(kind=kind))
    )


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
    stand_in = "holds" if on_original == "reproduced" else "fails"
    expected = {"original": on_original}
    expected |= dict.fromkeys(("substitute", "synthetic"), f"{stand_in} on stand-in data")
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
        (Within(), Cell(20.7499, 0.1504), "original", False, "reproduced"),
        (Within(), Cell(20.751, 0.150), "original", False, "not reproduced"),
        (Within(), Cell(20.7, 0.151), "original", False, "not reproduced"),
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
