"""The audit, on real results that each test damages in its own way."""

import json
import re
import shutil
import subprocess
import sys
import zipfile
from dataclasses import replace
from pathlib import Path

import h5py
import numpy as np
import pytest

from disco.errors import InputError
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.documents import hash_file
from disco_pipelines.records.results import Results
from disco_pipelines.stages.data import run as prepare
from support.forgery import AWKWARD, ROOT, ROW, record_again, rehash
from support.jobs import run_here
from support.project import set_params


def test_intact_results_pass_whatever_the_verdicts_and_wherever_they_lie(hand, audit, tmp_path):
    found = audit()
    statuses = {name: own["status"] for name, own in found["experiments"].items()}
    assert statuses == dict.fromkeys(
        ("toy", "words", "ocr", "segmentation", "tabular", "labels", "pose"), "not run"
    ) | {
        "hand": "intact",
        "tags": "intact",
    }
    verdicts = {v["verdict"] for own in found["experiments"].values() for v in own["verdicts"]}
    assert verdicts == {
        "holds on stand-in data",
        "fails on stand-in data",
        "inconclusive",
        "not run",
    }
    unequal = "unequal budgets: cgan_init_fixed has 2 trials, 40 steps, and cgan 2 trials, 20 steps"
    assert any(unequal in remark for remark in found["experiments"]["hand"]["remarks"])
    shutil.move("results", tmp_path / "moved")
    for place in (tmp_path / "moved/smoke", tmp_path / "moved"):
        assert audit(place, "--expect", found["digest"])["intact"]
    assert (
        "not the expected one"
        in audit(tmp_path / "moved", "--expect", "0" * 64, status=1)["problems"][0]
    )


def test_a_model_that_has_learnt_no_spread_is_not_saved(hand):
    assert hand.sweep.row("disco_gamma0").selected
    assert not hand.model_path("disco_gamma0").exists()
    assert hand.model_path(ROW).exists()


def test_litter_and_other_folders_are_no_damage(hand, audit):
    litter = ("figures/hand/Thumbs.db", "tables/desktop.ini", "hand/examples/._subjects.parquet")
    for name in (*litter, "hand/summary/.ipynb_checkpoints/a.csv", "poses/hand/a.txt"):
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text("litter")
    assert audit()["intact"]


def test_results_under_another_profiles_name_are_named(hand, audit):
    ROOT.rename("results/paper")
    assert audit("results/paper", status=1)["problems"] == [
        "results/paper holds the results of the profile smoke"
    ]


def test_damage_in_one_experiment_hides_no_other(hand, audit, disco_command):
    tags = Results(ROOT / "tags")
    tags.shown("unary").source.unlink()
    assert ", selected" in disco_command("audit", "--explain", "hand", ROW, status=1)
    tags.sweep.model_copy(update={"definition": "gone:EXPERIMENT"}).write(tags.sweep_path)
    found = audit(status=1)["experiments"]
    assert (found["hand"]["status"], found["tags"]["status"]) == ("intact", "damaged")


@pytest.mark.parametrize("suffix", ["csv", "md", "tex"])
def test_an_edited_cell_is_named_even_with_new_hashes(hand, audit, problems, suffix):
    digest, path = audit()["digest"], ROOT / f"tables/hand.{suffix}"
    mean = hand.shown(ROW).cells()["mejee"].mean
    path.write_text(
        path.read_text().replace(str(mean) if suffix == "csv" else f"{mean:.1f}", "1.5")
    )
    assert f"tables/hand.{suffix} has changed" in problems()
    rehash(hand)
    named = (
        f"the mean of {ROW}, mejee is 1.5, but"
        if suffix == "csv"
        else f"hand.{suffix} is not the table"
    )
    assert named in problems()
    assert audit(status=1)["digest"] != digest


def test_an_edited_per_example_value_is_named_even_with_new_hashes(hand, problems):
    examples = hand.shown(ROW)
    examples.columns["mejee"][3] -= 1
    examples.write(examples.source)
    assert f"{hand.name_of(examples.source)} has changed" in problems()
    rehash(hand)
    assert f"mejee of {examples.ids[3]} is" in problems()
    assert f"the mean of {ROW}, mejee is" in problems()


def test_a_swapped_checkpoint_is_named_even_with_new_hashes(hand, problems):
    first, second = hand.sweep.row(ROW).seeds
    shutil.copy(hand.weights_path(second), hand.weights_path(first))
    rehash(hand)
    label = f"the trial {first} ({hand.sweep.names[first]})"
    assert problems() == f"the checkpoint {first}.pt is not the one that {label} ended with"


def test_a_deleted_seed_is_named_even_if_the_sweep_forgets_it(hand, problems):
    sweep, row = hand.sweep, hand.sweep.row(ROW)
    gone = next(trial_id for trial_id in row.trials if trial_id not in row.seeds)
    words = sweep.names[gone].split()
    hand.trial_path(gone).unlink()
    assert f"the trial {gone} ({sweep.names[gone]}) is missing" in problems()
    row.trials.remove(gone)
    del row.validation[gone], sweep.names[gone]
    sweep.write(hand.sweep_path)
    rehash(hand)
    assert problems().startswith(f"{ROW} lacks its planned trial with {', '.join(words[1:])}\n")


def test_a_selection_that_is_not_the_best_on_validation_is_named(hand, problems):
    row = hand.sweep.row("base_sigma5")
    best, row.selected = (
        row.selected,
        next(trial_id for trial_id in row.seeds if trial_id != row.selected),
    )
    hand.sweep.write(hand.sweep_path)
    assert f"base_sigma5: {row.selected} is selected, but {best} is the best" in problems()


def leak(task, *names):
    with h5py.File(task.data / "train.h5", "r+") as train, h5py.File(task.data / "test.h5") as test:
        for name in names or train:
            train[name][0] = test[name][4]


def test_a_test_example_in_the_training_split_is_named_with_or_without_the_data(hand, problems):
    leak(task := load_task("hand"))
    named = "1 test example(s) are in the train split, such as kinematic/test/5"
    assert named in problems()
    record_again(hand)
    shutil.rmtree(task.data)
    assert named in problems()


def test_overlapping_splits_stop_a_run_as_they_are_prepared(hand):
    def leaking(*arguments):
        dataset = task.experiment.prepare(*arguments)
        leak(task)
        return dataset

    task = load_task("tags")
    with pytest.raises(InputError, match=r"tags overlap.* 1 test example.* train split.* im125"):
        prepare(replace(task, experiment=replace(task.experiment, prepare=leaking)))
    assert not (task.data / "dataset.json").exists()


def test_a_duplicate_in_content_is_only_reported(no_figures, hand, audit):
    leak(task := load_task("tags"), "input", "labels")
    run_here(task)
    remark = "1 test example(s) have the content of one in the train split, such as im125 and im1"
    assert audit()["experiments"]["tags"]["remarks"] == [remark]


def test_results_older_than_their_settings_are_named(hand, audit, problems):
    Path("results").symlink_to(Path("results").rename("../another disk"))
    set_params(Path("params.yaml"), {"resources.workers": 2, "profile": "quick"})
    assert audit(ROOT)["intact"]
    set_params(Path("params.yaml"), {"profiles.smoke.hand.training.epochs": 3, "profile": "smoke"})
    assert problems().endswith(
        "older than their settings in params.yaml: training.epochs was 2 and is 3"
    )


@pytest.mark.parametrize(
    "name",
    [
        "search/sweep.json",
        "examples/evaluation.json",
        "examples/locator.parquet",
        "summary/files.json",
    ],
)
def test_a_damaged_or_missing_file_is_named(hand, audit, name):
    for spoil in (lambda path: path.write_text("{"), Path.unlink):
        spoil(hand.folder / name)
        assert name in audit(status=1)["experiments"]["hand"]["problems"][0]


def test_a_table_without_evidence_is_named(hand, audit):
    shutil.rmtree(hand.folder)
    assert "tables/hand.csv has no evidence behind it" in audit(status=1)["problems"]


def test_a_row_is_traced_to_its_trials_files_and_provenance(hand, disco_command):
    chain, row = disco_command("audit", "--explain", "hand", ROW), hand.sweep.row(ROW)
    trial = hand.trial(row.selected)
    assert re.search(rf"{trial.id} .*, selected", chain)
    assert all(text in chain for text in (*row.trials, trial.weights, trial.identity.code))
    assert all(hash_file(hand.examples_path(ROW, trial_id)) in chain for trial_id in row.seeds)
    assert hand.evaluation.data["test"] in chain
    assert f"numpy {np.__version__}" in chain
    assert 10**8 < trial.peak_bytes["host"] < 10**11
    assert f"{ROW}_mean.parquet" in disco_command(
        "audit", "--explain", "hand_decisions", f"{ROW}_mean"
    )
    assert "quoted" in disco_command("audit", "--explain", "hand_reference", "nyu_init")
    assert "no row 'x', only base_sigma1" in disco_command(
        "audit", "--explain", "hand", "x", status=2
    )


def test_exported_poses_give_the_cell_through_disco_score(hand, disco_command):
    disco_command("audit", "--export", "poses")
    for metric in ("mejee", "majee", "ff80"):
        files = (f"poses/hand/{ROW}.pose_{metric}.txt", "--truth", f"poses/hand/{ROW}.truth.txt")
        scored = json.loads(disco_command("score", *files, "--json"))
        assert scored[metric] == pytest.approx(hand.shown(ROW).cells()[metric].mean, rel=1e-5)


def test_an_archive_withholds_images_and_its_own_source_audits_without_ray_or_mlflow(
    hand, audit, disco_command, tmp_path
):
    Path("dvc.lock").write_text("schema: '2.0'\n")
    digest = audit()["digest"]
    assert digest in disco_command("pack", "--out", tmp_path / "all.zip")
    assert audit(tmp_path / "all.zip", "--expect", digest)["intact"]
    with zipfile.ZipFile(tmp_path / "all.zip") as archive:
        archive.extractall(elsewhere := tmp_path / "elsewhere")
        names = set(archive.namelist())
    assert {"dvc.lock", "constraints.txt", f"{ROOT}/figures/tags/tag_pairs.pdf"} <= names
    assert not [name for name in names if re.search(r"^data/|tags/.*(gallery|predictions)", name)]
    script = f"""
import os, sys
sys.modules.update(ray=None, mlflow=None, dvc=None)
sys.path[:0] = map(os.path.abspath, [".", "pipelines"])
from disco_pipelines import cli
print(cli.__file__)
for folder in (".", {str(Path.cwd())!r}):
    os.chdir(folder)
    try:
        cli.main()
    except SystemExit as end:
        assert not end.code
"""
    printed = subprocess.check_output(
        [sys.executable, "-c", script, "audit", "--expect", digest], cwd=elsewhere, text=True
    )
    assert printed.startswith(str(elsewhere))
    assert printed.count("hand: intact") == 2

    (ROOT / "tags/examples/gallery.parquet").unlink()
    assert "must be intact" in disco_command("pack", status=2)


def test_names_stay_text_in_the_report_latex_and_csv(hand, disco_command):
    disco_command("audit", "--report", "report.html")
    page = Path("report.html").read_text()
    assert "<script" not in page
    assert page.count("=1+1 &lt;script&gt;alert(1)&lt;/script&gt; \\input{x} &amp; 50%") == 4
    assert r"\textbackslash{}input\{x\} \& 50\%" in (ROOT / "tables/tags.tex").read_text()
    assert f",'{AWKWARD}," in (ROOT / "tables/tags.csv").read_text()


@pytest.mark.parametrize(
    "row", [f"hand/{ROW}", "base_sigma1", "cgan_init_fixed", "hand/refit", "piecewise"]
)
def test_retraining_here_gives_the_same_weights(hand, disco_command, row):
    assert re.search(r"SHA-256: (\w{64}), now \1: equal", disco_command("retrain", row))


def test_retraining_repeats_an_early_stop_and_tells_a_false_record(hand, disco_command):
    stopped = next(t for t in map(hand.trial, hand.sweep.names) if t.status == "stopped")
    assert "status: stopped, now stopped: equal" in disco_command("retrain", stopped.id[:8])
    trial = hand.trial(hand.sweep.row(ROW).selected)
    trial.machine.processor = "another"
    trial.write(hand.trial_path(trial.id))
    examples = hand.shown(ROW)
    examples.columns["prob_loss"] *= 0.9
    examples.write(examples.source)
    printed = disco_command("retrain", trial.id, status=1)
    assert "SHA-256" not in printed
    assert re.findall(r"(.*?):.*NOT within 5%", printed) == [f"test prob_loss in {ROW}"]
    assert "0 trials" in disco_command("retrain", "nothing", status=2)


def test_show_marks_the_tables_that_are_older_than_their_settings(hand, disco_command):
    assert "STALE" not in disco_command("show")
    set_params(Path("params.yaml"), {"profiles.smoke.tags.training.epochs": 3})
    shown = disco_command("show")
    assert re.search(r"STALE: .* training.epochs was 2 and is 3.\n## Image tagging", shown)
    assert "1 table(s) above are STALE" in shown
