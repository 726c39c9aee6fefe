"""`disco fit` and `disco predict`."""

import os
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
from disco.tabular.evaluation import evaluate_holdout
from support.figures import skip_figures
from support.project import REPOSITORY

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(size=200).round(2), "shop": RNG.choice(["a", "b"], 200)})
TABLE["=y"] = (10 * TABLE.x + RNG.normal(size=200)).round(2)
TABLE["cost, net"] = 5.0 * (TABLE.shop == "a")
TABLE.loc[::10, "x"] = -999
FIT = ["fit", "table.csv", "--target", '=y, "cost, net"', "--missing=-999", "--max-steps", 25]


@pytest.fixture
def command(tmp_path, monkeypatch, disco_command):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    return disco_command


@pytest.fixture(scope="module")
def first_fit():
    return {}


@pytest.fixture
def printed(command, first_fit):
    """What `FIT` prints. It runs once, and each test gets a copy of its model as m.disco."""
    if not first_fit:
        first_fit["printed"] = command(*FIT, "--out", "m.disco")
        first_fit["model"] = Path("m.disco").read_bytes()
    Path("m.disco").write_bytes(first_fit["model"])
    return first_fit["printed"]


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


@pytest.mark.usefixtures("tiny_fits")
def test_the_library_gives_the_scores_and_the_table_that_the_commands_do(command):
    table = orders(100).assign(share=[f"{tenths / 10}%" for tenths in range(100)])
    table = table.round(2).replace("=Large", "large")
    table.to_csv("orders.csv", index=False)
    x, y = table.drop(columns=["size", "price"]), table[["size", "price"]]
    fit = ["fit", "orders.csv", "--target", "size,price", "--out", "m.disco", "--max-steps", 5]
    held_out = evaluate_holdout(disco.DiscoMixed(max_steps=5, random_state=0), x, y)
    assert f"\n{held_out}\n" in command(*fit)
    command("predict", "m.disco", "orders.csv", "--out", "p.csv")
    summary = disco.load_model("m.disco").predict_summary(x)
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), summary)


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


def series():
    """Twenty shops, whose days follow each other."""
    rng = np.random.default_rng(1)
    table = pd.DataFrame({"day": pd.date_range("2024", periods=400), "shop": np.arange(400) // 20})
    table = table.assign(a=rng.normal(size=400).cumsum(), b=rng.normal(size=400).cumsum())
    return table.assign(y=table.a + rng.normal(size=400) / 9, n=rng.poisson(4, 400), size=2)


@pytest.mark.usefixtures("tiny_fits")
def test_fit_holds_out_the_latest_rows_or_whole_groups_and_says_what_it_found(command):
    series().sample(frac=1, random_state=0).to_csv("mixed.csv", index=False)
    series().to_csv("series.csv", index=False)
    rest = ["--out", "m.disco", "--max-steps", 25, "--target"]
    printed = command("fit", "mixed.csv", *rest, "y,n", "--time", "Day", "--conformal")
    for part in ("80 held-out rows, the latest", "'n' is count (", "no guarantee", "Linear, with"):
        assert part in printed
    model = disco.load_model("m.disco")
    assert model.network_.numeric.base.ridge.mean[0] == pytest.approx(
        series().day[:320].mean().timestamp(), abs=1
    )
    both = ["--time", "day", "--group", "shop", "--weight", "size", "--conformal"]
    printed = command("fit", "series.csv", *rest, "y", *both)
    assert "groups, the latest by their mean time" in printed
    assert "not of their weight" in printed
    roles = ["--group", "shop", "--weight", "size", "--kind", "n=real"]
    printed = command("fit", "series.csv", *rest, "n", *roles)
    assert "80 held-out rows, whole groups" in printed
    model = disco.load_model("m.disco")
    assert (model.columns_.inputs, model.target_kinds_) == (["day", "a", "b", "y"], {"n": "real"})
    for options, message in (
        (["--weight", "a"], r"line \d+ has a weight that is no number from 0 up, in 'a'"),
        (["--group", "size"], "there are 1 group"),
        (["--time", "n"], "'n' is given twice"),
        (["--kind", "1..3"], "the target 'n': .* rules out"),
    ):
        assert re.search(message, command("fit", "series.csv", *rest, "n", *options, status=2))


def test_predict_writes_conformal_intervals(printed, command):
    predict = ["predict", "m.disco", "table.csv", "--out", "p.csv", "--interval", 0.8, "--joint"]
    assert "needs a model from `disco fit --conformal`" in command(*predict, status=2)
    assert "Those 40 rows calibrate" in command(*FIT, "--out", "m.disco", "--conformal")
    command(*predict)
    model, found = disco.load_model("m.disco"), pd.read_csv("p.csv")
    assert model.trained_on_ == "160 rows of table.csv"
    ends = model.predict_interval(TABLE.replace(-999, np.nan), 0.8, conformal=True, joint=True)
    np.testing.assert_allclose(found[["'=y_low", "'=y_high"]].T, np.array(ends)[..., 0])


def test_evaluate_scores_a_file_as_the_library_does_and_keeps_names_as_text(command, tmp_path):
    table = TABLE.rename(columns={"=y": "<b>y"}).assign(w=np.arange(200))
    x, y = table[["x", "shop"]], table[["<b>y", "cost, net"]]
    model = disco.DiscoRegressor(max_steps=25).fit(x[:100], y[:100])
    model.save("m.disco")
    table[99:].assign(**{"<b>y": y["<b>y"][100:]}).to_csv("new.csv", sep=";", decimal=",")
    scores = disco.energy_score(
        model.sample(x[100:], 200, random_state=0), y[100:].to_numpy(copy=True)
    )
    for options, weights in (([], None), (["--weight", "w"], table.w[100:])):
        printed = command("evaluate", "m.disco", "new.csv", *options)
        found = float(re.search(r"^DISCO +(\S+) ±", printed, re.MULTILINE)[1])
        assert found == pytest.approx(np.average(scores, weights=weights), rel=1e-3)
    page = (tmp_path / "new-evaluation.html").read_text()
    assert (page.count("<img"), page.count("<b>y"), page.count("1 row(s) lack a")) == (2, 0, 1)
    assert "&lt;b&gt;y" in page
    refusal = command("evaluate", "m.disco", "new.csv", "--out", "table.csv", status=2)
    assert "is not an evaluation" in refusal
    assert "'<b>y'" in command("evaluate", "m.disco", "table.csv", status=2)


def orders(count=600):
    """Whatever x is, an order is small and cheap, or large and dear."""
    rng = np.random.default_rng(2)
    large = rng.random(count) < 0.5
    table = pd.DataFrame({"x": rng.normal(size=count), "size": np.where(large, "=Large", "small")})
    return table.assign(price=10 * large + rng.normal(size=count), gift=1 * (table.x > 0))


def test_a_label_and_a_number_are_sampled_together(command):
    orders().to_csv("orders.csv", index=False)
    fit = ["fit", "orders.csv", "--target", "size,price", "--out", "m.disco", "--max-steps", 200]
    assert "'size' is read as labels: '=Large', 'small'" in command(*fit)
    command("predict", "m.disco", "orders.csv", "--out", "s.csv", "--samples", 5)
    means = pd.read_csv("s.csv").groupby("size").price.agg(["mean", "std"])
    np.testing.assert_allclose(means.loc[["'=Large", "small"]], [[10, 1], [0, 1]], atol=0.6)
    orders()[:100].to_csv("orders.csv", index=False)
    command("predict", "m.disco", "orders.csv", "--out", "p.csv")
    found = pd.read_csv("p.csv").mean(numeric_only=True)[["price", "size_p_small"]]
    np.testing.assert_allclose(found, [5, 0.5], rtol=0.15)
    command("predict", "m.disco", "orders.csv", "--out", "p.csv", "--point", "meu")
    picked = pd.read_csv("p.csv")
    assert ((picked.price > 5) == (picked["size"] != "small")).all()
    assert "all numbers" in command(*fit, "--conformal", status=2)


def test_evaluate_knows_classes_by_their_value_and_names_new_ones(command):
    table = orders(200)
    labels = pd.DataFrame({"gift": table.gift.astype(float), "plain": table.gift == 0})
    disco.DiscoClassifier(max_steps=25).fit(table[["x"]], labels).save("m.disco")
    table.assign(gift=[7, *table.gift[1:]], plain=1 - table.gift).to_csv("new.csv", index=False)
    printed = command("evaluate", "m.disco", "new.csv")
    assert re.search(r" (9\d|100) ± [\d.]+%", printed)
    assert ", 1 row(s) have a class" in Path("new-evaluation.html").read_text()


def test_numbers_are_labels_only_if_the_user_says_so(command):
    (table := orders(200)).to_csv("orders.csv", index=False)
    fit = ["fit", "orders.csv", "--target", "gift", "--out", "m.disco", "--max-steps", 25]
    assert "The kind of 'gift' is whole+0..1" in command(*fit)
    assert "Labels right" in command(*fit, "--categories", "gift")
    assert isinstance(disco.load_model("m.disco"), disco.DiscoClassifier)
    table[:50].to_csv("few.csv", index=False)
    for _ in range(2):
        command("predict", "m.disco", "few.csv", "--out", "p.csv", "--point", "meu")
    assert list(found := pd.read_csv("p.csv")) == ["gift", "gift_p_0", "gift_p_1"]
    assert (found.gift == table.gift[:50]).mean() > 0.95
    table.assign(gift=table.gift.where(table.index % 2 == 0, 7)).to_csv("new.csv", index=False)
    assert re.search(r" (49|50) ± \d%", command("evaluate", "m.disco", "new.csv"))


def test_a_link_and_the_standard_output_are_written_through(printed, command, tmp_path):
    (link := tmp_path / "link.csv").symlink_to("kept/real.csv")
    for _ in range(2):
        command("predict", "m.disco", "table.csv", "--out", link)
    assert link.is_symlink()
    (log := tmp_path / "log").write_text("before\n")
    with log.open("a") as appended, os.fdopen(os.dup(1), "w") as before:
        os.dup2(appended.fileno(), 1)
        try:
            assert command("predict", "m.disco", "table.csv", "--out", "/dev/stdout") == ""
        finally:
            os.dup2(before.fileno(), 1)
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


@pytest.mark.usefixtures("tiny_fits")
def test_fit_finds_the_groups_and_says_so_unless_it_is_overruled(command):
    visits = pd.DataFrame({"Subject": np.arange(200) % 40, "x": TABLE["=y"]})
    visits.assign(y=visits.x + RNG.normal(0, 5, 40)[visits.Subject]).to_csv("v.csv", index=False)
    fit = ["fit", "v.csv", "--target", "y", "--out", "m.disco", "--max-steps", 5]
    printed = command(*fit)
    assert "rows with the same 'Subject' share" in printed
    assert "40 held-out rows, whole groups" in printed
    assert disco.load_model("m.disco").columns_.inputs == ["x"]
    for option in ("--independent", "--keep=subject"):
        assert "chosen at random" in command(*fit, option)
    assert "neither a group" in command(*fit, "--independent", "--group", "Subject", status=2)


@pytest.mark.usefixtures("tiny_fits")
def test_evaluate_counts_the_training_rows_in_a_file_of_any_name(command, monkeypatch):
    skip_figures(monkeypatch)
    new = TABLE.assign(x=RNG.random(200))
    (known := TABLE.assign(x=RNG.random(200))).to_csv("table.csv", index=False)
    command(*FIT, "--out", "m.disco")
    known[::-1].to_parquet("renamed.parquet")
    pd.concat([known[:100], new[100:]]).to_csv("half.csv", index=False)
    new.to_csv("table.csv", index=False)

    def page(name):
        command("evaluate", "m.disco", name, "--out", "page.html")
        return Path("page.html").read_text()

    assert "has seen all 200 rows" in page("renamed.parquet")
    (count,) = re.findall(r"seen about (\d+) of the 200", page("half.csv"))
    assert int(count) == pytest.approx(100, abs=15)
    assert "flatter" not in page("table.csv")


def test_rows_of_one_day_count_as_one_in_fit_and_evaluate(command):
    rng, day = np.random.default_rng(0), np.arange(100).repeat(12)
    rows = pd.DataFrame({"day": day, "x": rng.normal(size=len(day)), "row": np.arange(len(day))})
    rows["y"] = rows.x + rng.normal(size=100)[day] + rng.normal(0, 0.05, len(day))
    rows.to_csv("days.csv", index=False)

    def error(*arguments):
        return float(re.search(r"^DISCO +\S+ ± (\S+)", command(*arguments), re.MULTILINE)[1])

    fit = "fit", "days.csv", "--target=y", "--ignore=row", "--max-steps=25", "--out=m.disco"
    held_out = error(*fit, "--time=day")
    rows[-240:].to_csv("last.csv", index=False)
    by_day = error("evaluate", "m.disco", "last.csv")
    assert by_day == error("evaluate", "m.disco", "last.csv", "--time=day")
    rows[-240:].assign(row=rng.permutation(240)).to_csv("last.csv", index=False)
    assert min(held_out, by_day) > 2 * error("evaluate", "m.disco", "last.csv", "--time=row")
