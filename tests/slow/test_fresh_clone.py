import ipaddress
import json
import re
import sys
from pathlib import Path

import pytest

from support.project import require, stages_run

pytestmark = pytest.mark.slow


def test_make_reproduce_prints_the_tables_and_then_has_nothing_to_do(clone):
    assert "params.yaml now says `profile: smoke`" in clone.output
    again = clone.run("make", "reproduce", env=clone.plain)
    assert ("Nothing has changed." in again, clone.last_log()) == (True, clone.log)
    tables = [each for each in again.split("\n\n") if "; synthetic data\n" in each]
    assert len(tables) == 7
    assert all(table in clone.output for table in tables)
    assert stages_run(clone.run("dvc", "repro")) == ["fingerprint"]


def test_make_reproduce_installs_only_what_it_runs(clone):
    programs = {path.name for path in (clone.folder / ".venv/bin").iterdir()}
    assert programs & {"dvc", "mypy", "pytest", "mkdocs", "playwright"} == {"dvc"}


def test_the_run_tries_to_reach_nothing_beyond_loopback(clone):
    trace = clone.trace.read_text()
    named = re.findall(r'(?:inet_addr\(|inet_pton\(AF_INET6, )"([^"]+)"', trace)
    addresses = {ipaddress.ip_address(name.removeprefix("::ffff:")) for name in named}
    assert addresses, "the trace must at least show Ray's own connections"
    assert all(address.is_loopback for address in addresses), addresses
    assert "htons(53)" not in trace  # A name server on loopback would pass a look-up on.


def test_the_run_leaves_no_settings_in_the_users_home(clone):
    assert not list(clone.home.glob("*ray*"))


def test_the_run_listens_on_loopback_alone(clone):
    listening = re.findall(r"listen\(\d+<TCP(?:v6)?:\[(.*?):\d+\]>", clone.trace.read_text())
    assert set(listening) == {"127.0.0.1", "[::ffff:127.0.0.1]"}


def test_mlflow_opens_on_the_lowest_prob_loss_with_the_table_one_click_away(clone, tmp_path):
    script = Path(__file__).with_name("read_mlflow.py")
    printed = clone.run(sys.executable, script, require("chromium"), tmp_path)
    seen = json.loads(next(line for line in printed.splitlines() if line.startswith("{")))
    cells = {row: each for (row, m), each in clone.table("hand").items() if m == "prob_loss"}
    lowest = min(cells.values(), key=lambda cell: float(cell["mean"]))
    for ending, column in {"prob_loss": "mean", "prob_loss_sem": "sem"}.items():
        (shown,) = [text for name, text in seen["first"].items() if name.endswith(f"{ending}`")]
        assert float(shown.split()[0].rstrip(".")) == pytest.approx(float(lowest[column]), rel=1e-3)
    for cell in (cell for row, cell in cells.items() if row.startswith(("base", "disco_gamma"))):
        assert f"{float(cell['mean']):.1f} ± {float(cell['sem']):.3f}" in seen["table"]
    assert seen["figures"] == len(list(clone.results.glob("figures/hand/*.png")))


def test_the_report_needs_no_other_file_and_its_summary_fits_a_desktop_and_a_phone(clone, tmp_path):
    assert clone.output.splitlines()[-1] == f"The report is {clone.results / 'report.html'}"
    script = Path(__file__).with_name("read_report.py")
    clone.run(sys.executable, script, require("chromium"), clone.results / "report.html", tmp_path)
