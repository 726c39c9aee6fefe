"""What the whole `smoke` profile leaves behind, and what a user does after it."""

import json

import numpy as np
import pandas as pd
import pytest

from disco_pipelines.records.results import Results
from disco_pipelines.tracking.client import MlflowClient
from support.project import Project, require

pytestmark = pytest.mark.slow

ROWS = [*(f"base_sigma{s}" for s in (1, 5, 10)), *(f"disco_gamma{g}" for g in (0, 0.25, 0.5))]
ROWS += ["disco_equal_time", "gaussian_modern", "disco_modern"]
METRICS = ["prob_loss", "mejee", "majee", "ff80"]


@pytest.fixture(scope="module")
def results(clone):
    return Results(clone.results / "hand")


def logged(clone):
    """MLflow's client, its parent run, and its other runs by trial."""
    client = MlflowClient(f"sqlite:///{clone.folder / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("hand-smoke").experiment_id])
    (parent,) = [run for run in runs if "sweep" in run.data.tags]
    children = {run.data.tags["trial"]: run for run in runs if run is not parent}
    assert len(children) == len(runs) - 1
    return client, parent, children


def test_the_run_prints_few_lines_with_each_main_table_and_show_prints_the_rest(clone):
    assert len(clone.output.splitlines()) <= 200
    shown = clone.run("disco", "show")
    for name in ("toy", "hand", "words", "tags", "segmentation", "tabular", "pose"):
        assert f"\n{name}. " in clone.output
        assert (clone.results / f"tables/{name}.md").read_text() in shown
    assert "\nocr. " not in clone.output
    assert "none of its rows" not in shown
    assert (clone.results / "tables/hand_cgan.md").read_text() in clone.run("disco", "show", "hand")
    for noise in ("Warning", "WARNING", "Traceback", "_tune_trial"):
        assert noise not in clone.output + clone.log


def test_each_cell_is_the_mean_of_the_selected_trials_examples(clone, results):
    table = clone.table("hand")
    assert list(table) == [(row, metric) for row in ROWS for metric in METRICS]
    for row in map(results.sweep.row, ROWS):
        best = min(row.trials, key=lambda trial: row.validation[trial]["prob_loss"])
        frames = {
            trial: pd.read_parquet(results.examples_path(row.name, trial)) for trial in row.seeds
        }
        assert len(frames) == 2
        for metric in METRICS:
            shown = list(frames) if row.name in ROWS[-3:] else [best]
            cell = table[row.name, metric]
            values = sum(frames[trial][metric].astype(float) for trial in shown) / len(shown)
            assert (cell["trial"], cell["n"], cell["data"]) == (best, "30", "synthetic")
            assert float(cell["mean"]) == pytest.approx(values.mean())
            assert float(cell["paper_sem_over_frames"]) == pytest.approx(values.sem())
            over_seeds = np.mean([frame[metric].mean() for frame in frames.values()])
            assert float(cell["seed_mean"]) == pytest.approx(over_seeds)
        offsets = np.stack(frames[best]["pose_mejee"] - frames[best]["truth"]).reshape(-1, 14, 3)
        errors = np.linalg.norm(offsets, axis=-1).mean(1)
        np.testing.assert_allclose(errors, frames[best]["mejee"], rtol=1e-5)


def test_every_figure_is_drawn(clone):
    drawn = {f"{path.parent.name}/{path.stem}" for path in clone.results.glob("figures/*/*.png")}
    samples = ("samples_disco_gamma0.5", "samples_disco_modern", "noise_draws")
    others = ("correlations", "fraction_of_frames", "calibration", "search", "training_time")
    structured = ("words/blending", "words/predictions", "tags/tag_pairs", "tags/predictions")
    structured += ("segmentation/predictions", "segmentation/compatibility")
    iterative = ("hand", "words", "tags", "segmentation", "tabular", "pose")
    assert drawn == {
        "toy/contours",
        "tabular/intervals",
        *("pose/samples", "pose/calibration"),
        *structured,
        *(f"{name}/learning_curves" for name in iterative),
        *(f"hand/{n}" for n in (*samples, *others)),
    }
    assert all(
        (clone.results / f"figures/{name}.pdf").read_bytes()[:4] == b"%PDF" for name in drawn
    )


@pytest.mark.parametrize(
    ("name", "rows", "metric", "value"),
    [
        ("words", 25, "word_accuracy", lambda right: right.all(1)),
        ("words", 25, "char_accuracy", lambda right: right.mean(1)),
        ("tags", 4, "tag_error", lambda right: 1 - right.mean(1)),
    ],
)
def test_structured_cells_follow_from_the_stored_labels(clone, name, rows, metric, value):
    results, table = Results(clone.results / name), clone.table(name)
    client = MlflowClient(f"sqlite:///{clone.folder / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name(f"{name}-smoke").experiment_id])
    tested = {run.data.tags.get("trial"): run.data.metrics for run in runs}
    assert len(results.sweep.rows) == rows
    for row in results.sweep.rows:
        frame = pd.read_parquet(results.examples_path(row.name, row.selected))
        expected = 100 * value(np.stack(frame["predicted"]) == np.stack(frame["truth"])).mean()
        assert tested[row.selected][f"test/{metric}"] == pytest.approx(expected)
        over_seeds = np.mean([tested[trial][f"test/{metric}"] for trial in row.seeds])
        assert float(table[row.name, metric]["mean"]) == pytest.approx(over_seeds)
        assert tested[row.selected]["test/prob_loss"] > 0


def test_mean_iou_follows_from_the_stored_confusion_matrices(clone):
    results, table = Results(clone.results / "segmentation"), clone.table("segmentation")
    client = MlflowClient(f"sqlite:///{clone.folder / 'mlflow.db'}")
    runs = client.search_runs([client.get_experiment_by_name("segmentation-smoke").experiment_id])
    logged = {run.data.tags.get("trial"): run.data.metrics for run in runs}
    assert len(results.sweep.rows) == 4
    for row in results.sweep.rows:
        total = results.examples(row.name, row.selected).columns["confusion"].sum(0)
        expected = 100 * np.mean(total.diagonal() / ((total + total.T).sum(0) - total.diagonal()))
        over_seeds = np.mean([logged[trial]["test/mean_iou"] for trial in row.seeds])
        assert float(table[row.name, "mean_iou"]["mean"]) == pytest.approx(over_seeds)
        assert logged[row.selected]["test/mean_iou"] == pytest.approx(expected)
        assert logged[row.selected]["val/mean_iou"] > 0


def test_ray_train_refits_a_structured_model(clone):
    results = Results(clone.results / "words")
    refit = results.trial(results.sweep.row("refit").selected)
    assert (refit.workers, refit.identity.trained_on) == (2, ["train", "validation"])


def test_the_further_tables_agree_with_table_2(clone, results):
    hand, decisions, subjects = map(clone.table, ("hand", "hand_decisions", "hand_subjects"))
    cell = hand["disco_gamma0.5", "mejee"]
    rules = [
        decisions[f"disco_gamma0.5{r}", "mejee"] for r in ("", "_mean", "_random", "_zero_noise")
    ]
    assert {each["trial"] for each in rules} == {cell["trial"]}
    assert rules[0]["mean"] == cell["mean"]
    assert len({each["mean"] for each in rules}) == 4
    assert float(rules[2]["mean"]) > float(rules[1]["mean"])  # One sample is worse than their mean.
    pointwise = float(decisions["base_pointwise", "mejee"]["mean"])
    assert pointwise == pytest.approx(float(hand["base_sigma1", "mejee"]["mean"]), abs=0.5)
    halves = [float(subjects[f"disco_gamma0.5_subject{n}", "mejee"]["mean"]) for n in (1, 2)]
    assert np.mean(halves) == pytest.approx(float(cell["mean"]))

    fractions = results.examples("figures_disco_gamma0.5").columns["fractions"]
    assert fractions[:, -1].mean() == pytest.approx(float(hand["disco_gamma0.5", "ff80"]["mean"]))
    gallery = results.examples("gallery_disco_gamma0.5").columns
    assert list(gallery["samples"].var(1).sum(-1).argsort()) == [0, 1, 2]
    searched = clone.table("hand_search")
    assert len({row for row, _ in searched}) == 6
    assert [row for row, metric in searched if metric == "prob_loss"] == [next(iter(searched))[0]]


def test_the_winner_is_refitted_on_both_splits(clone, results):
    disco = [row for row in results.sweep.rows if row.name.startswith("disco_gamma")]
    _, winner = min((m["prob_loss"], trial) for row in disco for trial, m in row.validation.items())
    table = clone.table("hand_reference")
    refit = results.trial(table["refit", "mejee"]["trial"])
    assert refit.identity.settings == results.trial(winner).identity.settings
    assert (refit.workers, refit.identity.trained_on) == (1, ["train", "validation"])
    kinds = {(row == "refit", each["data"], each["origin"]) for (row, _), each in table.items()}
    assert kinds == {(True, "synthetic", "computed"), (False, "original", "quoted")}


def test_mlflow_has_a_finished_child_for_each_trial(clone, results):
    client, parent, children = logged(clone)
    commit = clone.run("git", "rev-parse", "HEAD").strip()
    selected = {row.selected for row in results.sweep.rows}
    assert set(children) == set(results.sweep.names)
    assert parent.info.status == "FINISHED"
    for trial, run in children.items():
        tags, record = run.data.tags, results.trial(trial)
        assert run.info.status == {"finished": "FINISHED", "stopped": "KILLED"}[record.status]
        assert tags["mlflow.parentRunId"] == parent.info.run_id
        assert (tags["data"], tags["data_hash"]) == ("synthetic", results.sweep.data["train"])
        assert (tags["mlflow.source.git.commit"], tags["dirty"]) == (commit, "false")
        assert tags["selected"] == str(trial in selected).lower()
        assert {"C", "seed", "training.epochs"} <= set(run.data.params)
        curve = client.get_metric_history(run.info.run_id, "train/loss")
        assert [point.step for point in curve] == list(range(1, len(record.epochs) + 1))
    cell = clone.table("hand")["disco_gamma0.5", "prob_loss"]
    run = children[cell["trial"]].data
    assert (run.tags["row"], run.params["gamma"], run.params["beta"]) == (
        "disco_gamma0.5",
        "0.5",
        "1.0",
    )
    assert run.metrics["test/prob_loss"] == float(cell["mean"])
    assert run.metrics["test/prob_loss_sem"] == float(cell["sem"])
    artifacts = {file.path for file in client.list_artifacts(parent.info.run_id, "tables")}
    assert artifacts == {f"tables/{name}" for name in clone.tables() if "hand" in name}


def test_only_the_selected_settings_seeds_meet_the_test_split(clone, results):
    tested = {trial for trial, run in logged(clone)[2].items() if "test/mejee" in run.data.metrics}
    assert tested == {trial for row in results.sweep.rows for trial in row.seeds}
    assert tested == {path.stem for path in results.examples_folder.glob("*/*.parquet")}
    assert len(tested) < len(results.sweep.names)


def test_one_command_refills_mlflow_and_repeating_it_adds_nothing(clone, tmp_path):
    def content(of):
        client, _, children = logged(of)
        return {
            trial: (
                run.data.params,
                run.data.metrics,
                len(client.get_metric_history(run.info.run_id, "train/loss")),
            )
            for trial, run in children.items()
        }

    copy = clone.copy_to(tmp_path / "copy")
    (copy.folder / "mlflow.db").unlink()
    for _ in range(2):
        copy.run("disco", "track")
        assert content(copy) == content(clone)


def test_dvc_shows_the_metrics_and_the_plots(clone):
    shown = json.loads(clone.run("dvc", "metrics", "show", "--json"))[""]["data"]
    found = shown["results/smoke/dvc-metrics/hand.json"]["data"]["disco_gamma0.5"]["prob_loss"]
    assert found == float(clone.table("hand")["disco_gamma0.5", "prob_loss"]["mean"])
    clone.run("dvc", "plots", "show")
    assert "synthetic: disco_gamma0.5" in (clone.folder / "dvc_plots/index.html").read_text()


def test_the_run_ends_with_an_audited_report_which_mlflow_has_too(clone):
    audited, report = (
        json.loads(clone.run("disco", "audit", "--json", "--rescore")),
        clone.results / "report.html",
    )
    assert {name: each["status"] for name, each in audited["experiments"].items()} == {
        **dict.fromkeys(("toy", "hand", "words", "tags", "segmentation"), "intact"),
        **dict.fromkeys(("tabular", "pose"), "intact"),
        **dict.fromkeys(("ocr", "labels"), "not run"),
    }
    assert "NOT rescored" not in str(audited)
    assert f"Digest: {audited['digest']}" in clone.output
    client, _, children = logged(clone)
    (run,) = client.search_runs([client.get_experiment_by_name("report-smoke").experiment_id])
    assert run.data.tags["digest"] == audited["digest"]
    assert [file.path for file in client.list_artifacts(run.info.run_id)] == [report.name]
    trial = clone.table("hand")["disco_gamma0.5", "prob_loss"]["trial"]
    chain = clone.run("disco", "audit", "--explain", "hand", "disco_gamma0.5")
    assert f"MLflow run: {children[trial].info.run_id}" in chain


def test_all_latex_tables_compile_with_their_best_values_in_bold(clone, tmp_path):
    tables = {name: text.decode() for name, text in clone.tables().items() if name.endswith("tex")}
    best = min(float(clone.table("hand")[row, "prob_loss"]["mean"]) for row in ROWS[:6])
    assert rf"\textbf{{{best:.1f} " in tables["hand.tex"]
    start = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(
        start + r"\clearpage".join(tables.values()) + r"\end{document}"
    )
    Project(tmp_path).run(require("pdflatex"), "-interaction=nonstopmode", "all.tex")


def test_our_experiments_read_nothing_but_their_code_libraries_and_sources(clone):
    for folder in clone.results.glob("*/summary"):
        kinds = {key.partition(" ")[0] for key in Results(folder.parent).reads}
        assert kinds == {"module", "library"}, folder
