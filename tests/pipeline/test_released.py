"""What users stored with each release still opens."""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import disco
from disco.training.checkpoints import load_state
from disco.training.split_files import read_split
from disco_pipelines.definition.tasks import load_tasks
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.results import Results, Runs
from disco_pipelines.records.store import Store
from support.jobs import run_here
from support.project import Lab, Project, require, set_params

DIGESTS = {
    "ac4c8a6": "16466d90ee854c840c694634d8249c850e8c1528bf2c951f1686f833b3950db4",
    "713ba18": "5463245e91912561e6ce874e05653b16ece6dda54f830c32876db3d5205ec0d0",
}
RELEASED = os.environ.get("DISCO_RELEASED")
FIRST, SECOND = DIGESTS

pytestmark = pytest.mark.skipif(not RELEASED, reason="needs the releases' files in DISCO_RELEASED")


@pytest.fixture(scope="module", params=DIGESTS)
def release(request):
    return Path(RELEASED, request.param)


@pytest.fixture(scope="module")
def lab(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.check_call([require("tar"), "-xf", release / "lab.tar.xz", "-C", folder])
    return folder / "lab"


def keep_trials(params, release):
    """The first release ignored the profile's `max_steps`."""
    ignored = {"profiles.smoke.tabular.max_steps": None} if release.name == FIRST else {}
    set_params(params, {"resources.keep_trials": True} | ignored)


def test_a_tables_models_predict_as_they_did(release):
    model = disco.load_model(
        release / {FIRST: "flats.disco", SECOND: "numbers.disco"}[release.name]
    )
    flats = pd.read_csv(release / "flats.csv")[:20]
    flats, expected = flats[model.feature_names_in_], np.load(release / "expected.npz")
    found = {
        "flats_mean": model.predict(flats),
        "flats_quantiles": model.predict_quantiles(flats, [0.05, 0.5, 0.95]),
        "flats_samples": model.sample(flats, 10, random_state=0),
    }
    if release.name == SECOND:
        found["flats_conformal"] = model.predict_interval(flats, 0.9, conformal=True)
        found["labels_proba"] = disco.load_model(release / "labels.disco").predict_proba(flats)
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("release", [SECOND], indirect=True)
def test_a_keypoint_model_samples_as_it_did(release, lab, disco_data):
    model = disco.load_model(lab / "results/smoke/pose/models/disco_gamma0.5.disco")
    samples = model.sample(Image.open(disco_data / "lspet/images/im00001.jpg"), 10, random_state=0)
    np.testing.assert_allclose(samples, np.load(release / "expected.npz")["pose"], atol=0.01)


@pytest.mark.parametrize("row", ["disco_gamma0.5", "disco_modern"])
def test_a_hand_model_samples_as_it_did(release, lab, disco_data, row):
    depth = disco.hands.read_depth(disco_data / "nyu-sample/dataset/test/depth_1_0000001.png")
    model = disco.load_model(lab / f"results/smoke/hand/models/{row}.disco")
    samples = model.sample(depth, 10, centre_uvd=(205.5, 288.03, 784.21), random_state=0)
    (expected,) = [
        array for name, array in np.load(release / "expected.npz").items() if row in name
    ]
    np.testing.assert_allclose(samples, expected, atol=0.01)
    with pytest.raises(ValueError, match="cannot find the hand"):
        model.sample(depth, 10)


def test_a_projects_settings_load_and_its_results_keep_their_digest(
    release, lab, disco_command, monkeypatch
):
    monkeypatch.chdir(lab)
    assert {"hand", "tabular"} <= set(load_tasks())
    printed = disco_command("audit", "--rescore", "--expect", DIGESTS[release.name])
    assert printed.count("Note: rescored") == {FIRST: 6, SECOND: 7}[release.name]
    assert "NOT" not in printed
    assert ("the profile sets max_steps to 50, which" in printed) == (release.name == FIRST)
    assert "No differences" in disco_command("compare", ".", "results/smoke")


def test_an_edited_cell_of_a_released_report_is_damage(lab, disco_command, tmp_path):
    results = Results(shutil.copytree(lab / "results", tmp_path / "results") / "smoke/tags")
    path, cell = results.root / "report.html", results.shown("unary").cells()["tag_error"]
    path.write_text(path.read_text().replace(f"{cell.mean:.2f} ± {cell.sem:.3f}", "1.00 ± 0.100"))
    assert "report.html" in disco_command("audit", results.root, status=1)


def test_every_stored_file_opens(lab):
    store = Store(lab / ".disco")
    trials = [store.trial(name) for sweep in store.sweeps() for name in sweep.names]
    assert {trial.identity.id for trial in trials} == {p.name for p in lab.glob(".disco/trials/*")}
    assert all(store.ended(trial.id) for trial in trials if trial.status == "finished")
    readers = {"h5": read_split, "pt": load_state, "parquet": Examples.read}
    readers |= {"disco": disco.load_model}
    opened = {
        suffix: [read(path) for path in lab.rglob(f"?*.{suffix}") if path.is_file()]
        for suffix, read in readers.items()
    }
    assert all(opened.values())
    assert all(Runs.read(path).sweep for path in lab.glob("results/smoke/runs/*.json"))


def test_a_forged_cell_of_released_results_is_still_damage(lab, disco_command, tmp_path):
    results = Results(shutil.copytree(lab / "results", tmp_path / "results") / "smoke/tags")
    path, mean = results.root / "tables/tags.csv", results.shown("unary").cells()["tag_error"].mean
    path.write_text(path.read_text().replace(str(mean), "1.5"))
    results.summary.files |= results.hash_files([path])
    results.summary.write(results.summary_path)
    assert "the mean of unary, tag_error is 1.5" in disco_command("audit", results.root, status=1)


@pytest.mark.parametrize("name", ["words", "tags", "segmentation", "tabular"])
def test_kept_trials_train_nothing_and_give_their_tables(
    no_figures, release, lab, tmp_path, monkeypatch, name
):
    """The structured models' weights were stored divided by their gains."""
    monkeypatch.chdir(shutil.copytree(lab, tmp_path / "lab"))
    project = Project(Path.cwd())
    trials, table = project.trials(), project.table(name)
    keep_trials(Path("params.yaml"), release)
    run_here(task := load_tasks(only=name)[name])
    sweep = Results(task.results).sweep
    assert project.trials() == trials
    assert set(sweep.kept) == set(sweep.names)
    for key, before in table.items():
        cell = project.table(name)[key]
        assert cell["trial"] == before["trial"]
        if key[1] == "prob_loss":
            assert float(cell["mean"]) == pytest.approx(float(before["mean"]), rel=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(
    "release", [pytest.param(FIRST, marks=pytest.mark.long), SECOND], indirect=True
)
def test_a_projects_own_dvc_yaml_and_params_run(release, lab, tmp_path):
    project = Lab(shutil.copytree(lab, tmp_path / "lab"), isolated=True)
    before = {name: project.table(name[:-4]) for name in project.tables() if name.endswith("csv")}
    project.run("git", "init")
    assert "Run `disco upgrade`" in project.run("dvc", "repro", status=255)
    project.run("disco", "upgrade")
    keep_trials(project.folder / "params.yaml", release)
    said = [line for line in project.run("dvc", "repro").splitlines() if "will be trained" in line]
    assert [line for line in said if not line.endswith("their data have changed.")] == []
    assert [line.partition(":")[0] for line in said] == ["hand"]
    # The hands' data have changed since, as the changelog says.
    for name in ("toy", "words", "tags", "segmentation", "tabular"):
        sweep = Results(project.results / name).sweep
        assert sweep.kept.keys() == sweep.names.keys() != set()
    assert "The evidence of smoke is intact" in project.run("disco", "audit")
    for name in before.keys() - {"hand_search.csv"}:  # Its rows follow the losses of this CPU.
        assert project.table(name[:-4]).keys() >= before[name].keys()
