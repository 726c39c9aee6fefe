"""`disco fit` and `disco predict`."""

import re
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from ruamel.yaml import YAML

import disco
from support.project import REPOSITORY

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(size=200).round(2), "shop": RNG.choice(["a", "b"], 200)})
TABLE["=y"] = (10 * TABLE.x + RNG.normal(size=200)).round(2)
TABLE["cost, net"] = 5.0 * (TABLE.shop == "a")
TABLE.loc[::10, "x"] = -999
FIT = ["fit", "table.csv", "--target", '=y, "cost, net"', "--missing=-999", "--max-steps", 100]


@pytest.fixture
def command(tmp_path, monkeypatch, disco_command):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    return disco_command


@pytest.fixture
def printed(command):
    return command(*FIT, "--out", "m.disco")


def test_fit_beats_its_baseline_and_gives_one_model_for_any_form(printed, command, tmp_path):
    own, baseline = (
        float(re.search(rf"^{name} +(\S+) ±", printed, re.MULTILINE)[1])
        for name in ("DISCO", "Ignoring the inputs")
    )
    assert "40 held-out rows" in printed
    assert own < 0.6 * baseline
    TABLE.to_csv("table.csv", sep=";", decimal=",", encoding="utf-8-sig", lineterminator="\r\n")
    note = "Note: column 1 has no name, and is left out.\n"
    assert command(*FIT, "--out", "n.disco").replace(note, "") == printed.replace(
        "m.disco", "n.disco"
    )
    first, second = (disco.load_model(name).predict(TABLE) for name in ("m.disco", "n.disco"))
    np.testing.assert_array_equal(first, second)


def test_predict_writes_what_the_library_gives_in_the_rows_order(printed, command):
    new = TABLE[::-1].rename(columns={"x": "X "})[["shop", "=y", "X "]]
    new.to_parquet("new.parquet")
    model, inputs = disco.load_model("m.disco"), TABLE[::-1].replace(-999, np.nan)
    command("predict", "m.disco", "new.parquet", "--out", "p.csv", "--quantiles", "0.1,0.9")
    found = pd.read_csv("p.csv")
    assert list(found)[:4] == ["'=y", "'=y_q0.1", "'=y_q0.9", "cost, net"]
    np.testing.assert_allclose(found[["'=y", "cost, net"]], model.predict(inputs))
    np.testing.assert_allclose(
        found["cost, net_q0.9"], model.predict_interval(inputs, 0.8)[1][:, 1]
    )

    command("predict", "m.disco", "new.parquet", "--out", "s.parquet", "--samples", 3, "--seed", 4)
    found = pd.read_parquet("s.parquet").set_index(["row_number", "sample_number"])
    assert found.index.tolist() == [(row, k) for row in range(1, 201) for k in (1, 2, 3)]
    np.testing.assert_array_equal(found, model.sample(inputs, 3, random_state=4).reshape(-1, 2))


def test_a_mistake_is_named_and_loses_no_file(printed, command, tmp_path):
    TABLE.drop(columns="shop").to_csv("fewer.csv")
    TABLE.assign(x="many", sales_q1=1).to_csv("text.csv")
    (tmp_path / "old.csv").write_text("y,y_q0.5\n")
    TABLE.to_excel("book.xlsx")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    predict = ["predict", "--out", "old.csv", "m.disco"]
    for arguments, message in (
        ([*FIT, "--out", "table.csv"], "is an input"),
        ([*FIT, "--out", "."], "is a folder"),
        ([*FIT, "--out", "m.disco", "--gamma", 1], "gamma must be in"),
        ([*FIT, "--out", "m.disco", "--weights", "1;2"], "--weights takes numbers"),
        ([*FIT, "--out", "m.disco", "--ignore", "=y"], "'=y' is given twice"),
        (["predict", "m.disco", "table.csv", "--out", "m.disco"], "is an input"),
        (["predict", "table.csv", "m.disco", "--out", "old.csv"], "not a saved model"),
        ([*predict, "fewer.csv"], "fewer.csv: there is no column 'shop'"),
        (
            [*predict, "text.csv"],
            "'many' is not a number. If it stands for no value, use --missing.\n",
        ),
        ([*predict, "none.csv"], "none.csv: No such file"),
        ([*predict, "table.csv", "--quantiles", "5,95"], "must be from 0.0001 to 0.9999"),
        ([*FIT, "--out", "old.csv"], "is not a model"),
        ([*FIT, "--out", "book.xlsx"], "is not a model but a workbook"),
        (["predict", "m.disco", "table.csv", "--out", "text.csv"], "not a file of predictions"),
        (["pack", "--out", "book.xlsx"], "is not an archive of evidence"),
        (["audit", "--report", "text.csv"], "is not a report"),
        (["predict", "m.disco", "table.csv", "--out", "p.xlsx"], "cannot be a .xlsx file"),
        ([*predict, "table.csv", "--centre", "1,2,3"], "--centre does not go with"),
        ([*predict, "table.csv", "--samples", 10**9], "from 1 to 100,000"),
    ):
        assert message in command(*arguments, status=2)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_a_link_and_the_standard_output_are_written_through(printed, command, tmp_path):
    (link := tmp_path / "link.csv").symlink_to("kept/real.csv")
    for _ in range(2):
        command("predict", "m.disco", "table.csv", "--out", link)
    assert link.is_symlink()
    (log := tmp_path / "log").write_text("before\n")
    with log.open("a") as appended:
        arguments = ["predict", "m.disco", "table.csv", "--out", "/dev/stdout"]
        subprocess.run(
            [Path(sys.executable).with_name("disco"), *arguments], stdout=appended, check=True
        )
    assert log.read_text() == "before\n" + (tmp_path / "kept/real.csv").read_text()


def test_the_version_is_the_one_that_is_cited(command):
    cited = YAML(typ="safe").load(REPOSITORY / "CITATION.cff")["version"]
    assert command("--version") == f"disco-nets {cited}\n"
    assert version("disco-nets") == cited


def test_fit_and_predict_need_nothing_that_windows_lacks(tmp_path):
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(f"{n},{n % 7}\n" for n in range(40)))
    code = """
import os, sys
sys.modules["resource"] = None
del os.sysconf, os.sched_getaffinity
from disco_pipelines.cli import app
app("fit t.csv --target y --max-steps 1 --out t.disco".split(), standalone_mode=False)
app("predict t.disco t.csv --out p.csv".split(), standalone_mode=False)
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert len((tmp_path / "p.csv").read_text().splitlines()) == 41
