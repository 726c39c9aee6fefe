"""What the report says, and that the audit holds it against the evidence."""

import math
import shutil

import pytest

from disco_pipelines.definition.tasks import load_task
from disco_pipelines.evidence import report
from disco_pipelines.evidence.report import STAMP, hash_page, lay_out
from disco_pipelines.records.results import Effect
from support.forgery import ROOT, ROW
from support.jobs import run_here

REPORT = ROOT / "report.html"


@pytest.fixture
def page(hand, disco_command):
    disco_command("audit", "--report", REPORT)
    return REPORT.read_text()


@pytest.fixture
def cell(hand):
    found = hand.shown(ROW).cells()["prob_loss"]
    return f"{found.mean:.1f} ± {found.sem:.3f}"


def rewrite(page, old, new):
    """With the hash that the page holds of itself."""
    assert old in page
    before, stamp = page.split(STAMP)
    after = before.replace(old, new)
    REPORT.write_text(after + STAMP + stamp.replace(hash_page(before), hash_page(after)))


def test_the_summary_has_the_best_rows_on_validation_and_a_mark_for_each_claim(hand, page, audit):
    summary = page.partition("</header>")[0]
    for kind in ("gamma", "base"):
        best = min(hand.sweep.of_kind(kind), key=lambda row: row.loss)
        assert f"<b>{hand.shown(best.name).cells()['prob_loss'].mean:.1f} ± " in summary
    verdicts = [v for own in audit()["experiments"].values() for v in own["verdicts"]]
    judged = [verdict for verdict in verdicts if verdict["verdict"] != "not run"]
    assert summary.count('href="#claim-') == page.count('id="claim-') == len(judged)
    assert all(verdict["effects"] for verdict in judged)
    assert page.count("<svg") == sum(len(verdict["effects"]) for verdict in judged)


def test_an_unedited_report_passes_wherever_it_lies_and_whatever_its_line_ends(
    page, audit, tmp_path
):
    assert audit()["remarks"] == []
    REPORT.write_bytes(page.replace("\n", "\r\n").encode())
    assert audit(shutil.move(ROOT, tmp_path / "moved"))["intact"]


def test_any_edit_fails_even_with_a_new_hash_and_writing_it_again_fixes_that(page, cell, audit):
    for edit in (
        lambda: rewrite(page, cell, "1.0 ± 0.100"),
        lambda: rewrite(page, "stand-in data", "real data"),
        lambda: rewrite(page.replace('{"code":"', '{"code":"other'), "stand-in", "real"),
        lambda: REPORT.write_text(f"{page}<p>All claims hold."),
        lambda: REPORT.write_text(page.partition(STAMP)[0]),
    ):
        edit()
        assert audit(status=1)["problems"][0].startswith("report.html has changed")
    assert audit("--report", REPORT)["intact"]


def test_a_later_release_checks_its_hash_and_its_cells(page, cell, audit, monkeypatch):
    monkeypatch.setattr(report, "report_code", lambda: "later")
    assert audit()["remarks"] == ["other code wrote report.html, so only its tables were compared"]
    REPORT.write_text(page.replace("stand-in data", "real data"))
    assert "has changed" in audit(status=1)["problems"][0]
    rewrite(page, cell, "1.0 ± 0.100")
    assert f"lacks the cell {cell} of tables/hand" in audit(status=1)["problems"][0]


def test_new_tables_take_the_old_report_away_and_another_runs_report_is_named(page, audit):
    (ROOT / "tables/tags.md").unlink()
    run_here(load_task("tags"))
    assert not REPORT.exists()
    rewrite(page, audit()["digest"], "0" * 64)
    assert "report.html is OUTDATED" in audit()["remarks"][0]


def test_effects_share_an_axis_that_takes_in_zero_and_the_bounds():
    effects = [Effect("a", -5, (-10, -1), below=0), Effect("b", math.inf, above=2, below=10)]
    first, second = lay_out(effects)
    assert (first.zero, first.at, first.interval, first.holds) == (50, 27, (4, 45.4), (0, 50))
    assert (second.at, second.text, second.holds) == (98, "+∞", (59.2, 96))
