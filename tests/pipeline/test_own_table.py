"""What a user's table shows of seeds, of dependent examples, of odd names and of a NaN."""

import json
from pathlib import Path

import numpy as np
import pytest
from scipy.stats import sem

from disco_pipelines.api import load_selected
from disco_pipelines.evidence.console import describe_table
from disco_pipelines.execution.events import Note
from disco_pipelines.records.results import Results
from disco_pipelines.records.tables import file_name, mlflow_key
from disco_pipelines.tracking.client import connect
from support import ring
from support.jobs import follow, run_here

RESULTS = Path("results/smoke/ring")
METRICS = 'return {"prob_loss":'
AWKWARD = ["a<b", "a>b", "a/b", "../..", "$\\oops$", "x" * 300, "-1", "_", "5% | more"]


def run(changes, *edits):
    code = ring.CODE
    for old, new in edits:
        assert old in code
        code = code.replace(old, new)
    ring.write(code)
    ring.change({"ring.rows": {"gamma": [0.5]}} | changes)
    run_here(*ring.prepared())
    return Results(RESULTS)


def refuse(constant):
    raise AssertionError(f"{constant} is not JSON")


def test_a_row_is_its_mean_over_seeds_in_every_metric(no_figures, lab, disco_command):
    edit = METRICS, 'return {"spread": samples.std((1, 2)), "prob_loss":'
    results = run({"ring.candidates": {"seed": [0, 1, 2]}}, edit)
    seeds = [results.examples("gamma0.5", trial) for trial in results.sweep.rows[0].seeds]
    for metric in ("prob_loss", "spread"):
        values = np.array([seed.columns[metric] for seed in seeds], float)
        cell = lab.table("ring")["gamma0.5", metric]
        assert float(cell["mean"]) == pytest.approx(values.mean())
        assert float(cell["sem"]) == pytest.approx(
            np.hypot(sem(values.mean(0)), sem(values.mean(1)))
        )
        assert cell["seeds_in_mean"] == "3"
    assert not results.summary.findings.table("ring").notes
    assert "mean of 3 seeds" in describe_table(results)
    assert "is intact" in disco_command("audit", "--rescore", "--trust")

    path = results.root / "tables/ring.csv"
    path.write_text(path.read_text().replace(cell["sem"], "0.0001"))
    assert "the sem of gamma0.5, spread is 0.0001" in disco_command("audit", status=1)


def test_days_in_order_get_a_wider_error_or_are_too_few(no_figures, lab):
    """A metric that lasts for four days, and one that only drifts."""
    days = (
        "        api.write_split(",
        '        arrays["spell"] = np.random.default_rng(seed).normal(size=60).repeat(4)\n'
        '        arrays["drift"] = np.arange(240.0)\n'
        "        api.write_split(",
    )
    scores = METRICS, 'return {"spell": batch["spell"], "drift": batch["drift"], "prob_loss":'
    ordered = 'kind="synthetic"', 'kind="own", video=True'
    results = run({"ring.data.points": 240, "ring.candidates": {}}, days, scores, ordered)
    spell, drift = (lab.table("ring")["gamma0.5", name] for name in ("spell", "drift"))
    true = sem(results.shown("gamma0.5").columns["spell"][::4])
    assert 0.75 * true < float(spell["sem"]) < 1.5 * true
    assert (drift["sem"], drift["low"], drift["data"]) == ("", "", "own")
    for text in (describe_table(results), (results.root / "tables/ring.md").read_text()):
        assert "119.5 ± ?" in text
        assert "too few independent blocks" in text


def test_a_sorted_split_keeps_its_sem_and_gets_a_note(no_figures, lab):
    in_order = "        ids = [", "        angle.sort(0)\n        ids = ["
    results = run({"ring.data.points": 400, "ring.candidates": {}}, in_order)
    values = results.shown("gamma0.5").columns["prob_loss"].astype(float)
    assert float(lab.table("ring")["gamma0.5", "prob_loss"]["sem"]) == pytest.approx(sem(values))
    assert "Neighbouring test examples" in (results.root / "tables/ring.md").read_text()


def test_an_example_that_scores_nan_is_named(no_figures, lab, disco_command):
    edit = (
        METRICS,
        'odd = batch["x"][:, 0].where(batch["x"][:, 0] != batch["x"][7, 0], np.nan)\n'
        '    return {"odd": odd, "prob_loss":',
    )
    results = run({}, edit)
    cell = lab.table("ring")["gamma0.5", "odd"]
    assert (cell["mean"], cell["sem"], cell["seed_mean"]) == ("", "", "")
    assert lab.table("ring")["gamma0.5", "prob_loss"]["sem"]
    for text in (cell["note"], describe_table(results), disco_command("show")):
        assert "not finite on 1 of 64 examples (number 8)" in text
        assert "test/7" not in text
        assert "nan" not in text
    for path in results.root.rglob("*.json"):
        json.loads(path.read_text(), parse_constant=refuse)
    results.summary_path.unlink()
    assert Note("ring: a test score is not finite on test/7.") in follow(*ring.prepared())[0]
    json.loads(disco_command("audit", "--json"), parse_constant=refuse)


def test_rows_and_metrics_keep_their_names(lab, disco_command):
    field = "    gamma: float = 0.5\n", "    gamma: float = 0.5\n    rule: str = ''\n"
    scores = METRICS, 'return {"top@3": batch["x"][:, 0], "F(x)": batch["y"][:, 0], "prob_loss":'
    results = run({"ring.rows": {"rule": AWKWARD[:5]}, "ring.candidates": {}}, field, scores)
    rows = {f"rule={value}" for value in AWKWARD[:5]}
    assert set(lab.table("ring")) == {(r, m) for r in rows for m in ("top@3", "F(x)", "prob_loss")}
    assert {path.parent.parent for path in results.folder.glob("examples/*/**/*.parquet")} == {
        results.examples_folder
    }
    assert load_selected("ring", "rule=a/b")
    assert "is intact" in disco_command("audit")
    disco_command("track")
    client = connect()
    runs = client.search_runs([client.get_experiment_by_name("ring-smoke-table").experiment_id])
    assert {run.info.run_name for run in runs} == rows
    assert runs[0].data.metrics.keys() >= {"test/top at 3", "test/top at 3_sem"}


def test_names_stay_apart_as_files_and_in_mlflow(lab):
    names = [*AWKWARD, "f(x)", "f[x]", "f x", "", ".", "a//b", "é", "é" * 200, "x" * 301]
    assert len(set(map(file_name, names))) == len(set(map(mlflow_key, names))) == len(names)
    client = connect()
    run_id = client.create_run("0").info.run_id
    for name in names:
        client.log_metric(run_id, f"test/{mlflow_key(name)}_sem", 1)
        assert Path(file_name(name)).name == file_name(name).lstrip(".") != ""
    assert file_name("disco_gamma0.5") == mlflow_key("disco_gamma0.5") == "disco_gamma0.5"
