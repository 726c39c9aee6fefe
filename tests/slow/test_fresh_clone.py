import ipaddress
import re
import sys
from pathlib import Path

import numpy as np
import pytest

from support.project import require, stages_run

pytestmark = pytest.mark.slow


def test_make_reproduce_prints_the_tables_and_then_has_nothing_to_do(clone):
    assert "params.yaml now says `profile: smoke`" in clone.output
    assert clone.tables()["hand.md"].decode() in clone.output
    again = clone.run("make", "reproduce", env=clone.plain)
    assert stages_run(again) == ["fingerprint"]
    assert clone.tables()["hand.md"].decode() in again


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


def test_a_browser_compares_prob_loss_across_runs(clone, tmp_path):
    script = Path(__file__).with_name("compare_runs.py")
    printed = clone.run(sys.executable, script, require("chromium"), tmp_path / "compare.png")
    shown = [float(text) for text in printed.splitlines()[-1].split()]
    table = clone.table("hand")
    rows = ("base_sigma10", "disco_gamma0", "disco_gamma0.25", "disco_gamma0.5")
    for row in rows:
        assert np.isclose(shown, float(table[row, "prob_loss"]["mean"]), atol=0.06).any(), printed


def test_the_report_needs_no_other_file_and_fits_a_desktop_and_a_phone(clone):
    assert clone.output.splitlines()[-1] == f"The report is {clone.results / 'report.html'}"
    script = Path(__file__).with_name("read_report.py")
    clone.run(sys.executable, script, require("chromium"), clone.results / "report.html")
