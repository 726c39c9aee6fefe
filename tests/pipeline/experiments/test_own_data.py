"""A user's table in the pipeline, and the models that a run saves."""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import disco
from disco.datasets.synthetic_hands import render_depth, sample_pose
from disco.errors import InputError, PreemptedError
from disco.hands import uvd_to_xyz
from disco.hands.network import Architecture, hand_network
from disco.hands.skeleton import PALM
from disco.hands.trained import PoseModel
from disco.training.checkpoints import Checkpoints
from disco_pipelines.definition.selected import keeps_spread
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.definition.trial import fit
from disco_pipelines.stages.data import hash_inputs
from disco_pipelines.tracking.models import package, pyfunc
from support.project import set_params

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame({"x": RNG.uniform(size=150), "zip": RNG.choice([1000, 8000], 150)})
TABLE["$y$"] = 10 * TABLE.x + (TABLE.zip > 1000) + RNG.normal(size=150) / 3
OWN = {"data.path": "my table.csv", "data.targets": "$Y$", "data.categories": ["zip"]}


def served(path):
    package(path, Path(f"{path.stem}-mlflow"))
    return pyfunc.load_model(f"{path.stem}-mlflow")


@pytest.fixture(autouse=True)
def _own_import_path(monkeypatch):
    monkeypatch.syspath_prepend("nowhere")  # Restores what MLflow puts there for a model's code.


def test_a_users_table_gets_tables_an_audit_and_a_model(run, disco_command):
    TABLE.to_csv("my table.csv", sep=";", decimal=",", index=False)
    results, _ = run("tabular", OWN)
    table = pd.read_csv(results.root / "tables/tabular.csv").set_index(["row", "metric"])
    scores = table["mean"].unstack()
    assert set(table["data"]) == {"own"}
    assert scores.prob_loss["disco_gamma0.5"] < scores.prob_loss["baseline"] / 2
    assert scores.coverage90["disco_gamma0"] < scores.coverage90["disco_gamma0.5"]

    examples = results.shown("disco_gamma0.5")
    rows = TABLE.iloc[[int(name.removeprefix("line/")) - 2 for name in examples.ids]]
    np.testing.assert_array_equal(examples.columns["truth"], rows[["$y$"]])
    assert "--with-data" in disco_command("pack")
    with zipfile.ZipFile("evidence.zip") as archive:
        packed = [Path(name) for name in archive.namelist() if name.startswith("results/")]
    assert not [each for each in packed if each.suffix in (".parquet", ".pt", ".png", ".disco")]
    audited = json.loads(disco_command("audit", "--json"))
    assert audited["experiments"]["tabular"]["status"] == "intact"
    audit = ["audit", "evidence.zip", "--expect", audited["digest"]]
    assert "NOT recomputed" in disco_command(*audit, "--report", "r.html")
    assert "No differences" in disco_command("compare", "evidence.zip", results.root)
    disco_command("pack", "--with-data")
    assert "NOT" not in disco_command(*audit)

    model = disco.load_model(path := results.model_path("disco_gamma0.5"))
    assert model.trained_on_.startswith("own data: my table.csv")
    medians = model.predict(rows, point="median")
    np.testing.assert_allclose(medians, examples.columns["quantiles"][:, 1], atol=0.4)
    request = rows[["zip", "x"]].astype({"zip": str}).assign(x=rows.x.mask(rows.x < 0.2))
    server, kinds = served(path), ({"zip": "category", "x": bool}, {"zip": int, "x": int})
    for each in (request, *map(rows[["zip", "x"]].astype, kinds)):
        samples = server.predict(each, params={"n_samples": 3, "seed": 1})
        np.testing.assert_array_equal(samples, model.sample(each, 3, random_state=1))

    assert list(results.models_folder.iterdir()) == [path]  # γ = 0's intervals are far too narrow.
    shutil.copy("my table.csv", path)
    assert "models/disco_gamma0.5.disco has changed" in disco_command("audit", status=1)


@pytest.mark.parametrize("beta", [0.5, 1, 1.5])
@pytest.mark.parametrize("gamma", [0, 0.25, 0.45, 0.49, 0.5])
def test_a_model_is_saved_if_its_objective_keeps_the_datas_spread(gamma, beta):
    noise = torch.randn(4000, 9, 1, generator=torch.Generator().manual_seed(0))

    def loss(width):
        return disco.energy_score(width * noise[:, 1:], noise[:, 0], gamma=gamma, beta=beta).mean()

    assert keeps_spread(gamma, beta) == (min(torch.linspace(0, 1.2, 25), key=loss) > 0.89)
    assert not keeps_spread(gamma, 2)


def test_the_latest_rows_are_tested_by_their_weights(run, disco_command):
    TABLE.assign(day=-TABLE.index, w=TABLE.index % 3).to_csv("my table.csv", index=False)
    keys = {"data.time": "day", "data.weight": "w", "kinds": {"$y$": "-9..99"}, "grid.gamma": 0.5}
    results, _ = run("tabular", OWN | keys)
    examples = results.shown("disco_gamma0.5")
    assert list(examples.ids) == [f"line/{row + 2}" for row in range(30)]
    wanted = np.average(examples.columns["mae"], weights=np.arange(30) % 3)
    assert examples.cells()["mae"].mean == pytest.approx(wanted)
    model = disco.load_model(results.model_path("disco_gamma0.5"))
    assert (model.target_kinds_, model.in_time_) == ({"$y$": "-9..99"}, True)
    assert "intact" in disco_command("audit", "--rescore")


SIDED = TABLE.assign(side=np.where(TABLE["$y$"] > TABLE["$y$"].median(), "up", "down"))


def test_a_target_may_be_a_label(run, disco_command):
    SIDED.to_csv("my table.csv", index=False)
    mixed = {"data.targets": ["side", "$y$"], "grid.gamma": 0.5, "weights": [2]}
    results, _ = run("tabular", OWN | mixed)
    own, blind = results.shown("disco_gamma0.5").cells(), results.examples("baseline").cells()
    assert own["accuracy"].mean > blind["accuracy"].mean + 15
    assert "intact" in disco_command("audit", "--rescore")
    samples = served(results.model_path("disco_gamma0.5")).predict(TABLE, params={"n_samples": 2})
    assert set(samples[..., 0].ravel()) == {"up", "down"}


def test_settings_for_numbers_are_not_applied_to_a_label_in_silence(no_figures, run, disco_command):
    SIDED.to_csv("my table.csv", index=False)
    run("tabular", OWN | {"data.targets": ["side"], "grid.gamma": 0.5})
    assert "act on numbers alone" in " ".join(disco_command("show", "tabular").split())
    with pytest.raises(InputError, match="kinds names a target that holds labels"):
        run("tabular", {"kinds": {"side": "real"}})


def test_an_edit_to_the_table_is_seen_and_its_faults_name_the_key(params, run):
    set_params(params, {f"tabular.{key}": value for key, value in OWN.items()})
    with pytest.raises(InputError, match=r"my table\.csv is not a file"):
        run("tabular", {})
    fingerprints = set()
    for table in (TABLE, TABLE.assign(x=["<5", *TABLE.x[1:]])):
        table.to_csv("my table.csv", index=False)
        fingerprints.add(hash_inputs(load_task("tabular")))
    assert len(fingerprints) == 2
    with pytest.raises(InputError, match=r"line 2, column 'x'.*params\.yaml's data\.missing"):
        run("tabular", {})


def test_a_trial_that_is_interrupted_ends_with_the_same_weights(params, tmp_path):
    task = load_task("tabular")
    data, trial = (
        task.experiment.stand_in(task.settings.data)[0],
        task.experiment.rows(task.settings)[1],
    )

    def weights(checkpoints=None, after_epoch=lambda *_: None):
        settings = trial.candidates[0].changed({"max_steps": 100})
        options = {"device": torch.device("cpu"), "checkpoints": checkpoints}
        return fit(settings, data, after_epoch=after_epoch, **options)[0].state_dict()

    first = Checkpoints(tmp_path / "steps")
    with pytest.raises(PreemptedError):
        weights(first, lambda *_: first.preempted.set())
    torch.testing.assert_close(
        weights(Checkpoints(first.folder)), weights(), rtol=0, atol=0, equal_nan=True
    )


def test_an_unlabelled_frame_gets_poses_and_a_picture(disco_command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng, architecture = np.random.default_rng(0), Architecture(16, 4, 2, None)
    depth = render_depth(joints := sample_pose(rng), rng)
    Image.fromarray(depth.astype(np.uint16)).save("depth.png")
    before, network = Path("depth.png").read_bytes(), hand_network(architecture, 32)
    PoseModel(network, architecture, 32, 300, "label_free", "synthetic data").save("hand.disco")
    assert "synthetic data" in disco_command(
        "predict", "hand.disco", "depth.png", "--out", "depth.txt"
    )
    disco_command("predict", "hand.disco", "depth.png", "--out", "all.npy", "--samples", 100)
    assert Path("depth.png").read_bytes() == before
    assert Image.open("depth-picture.png").format == "PNG"
    scores = json.loads(disco_command("score", "all.npy", "--truth", "depth.txt", "--json"))
    assert scores["mejee"] < 0.01  # The prediction is MEU's choice among those samples.
    check_that_only_predictions_are_replaced(disco_command)

    samples = uvd_to_xyz(np.load("all.npy"))
    assert np.linalg.norm(samples.mean((0, 1, 2)) - joints[PALM]) < 100
    model, depth = served(Path("hand.disco")), depth[None]
    np.testing.assert_allclose(model.predict(depth).mean(1), samples.mean(1), atol=5)
    centred = model.predict(depth, params={"n_samples": 2, "centre_uvd": [320.0, 240.0, 400.0]})
    assert centred.shape == (1, 2, 14, 3)
    assert centred[..., 2].mean() == pytest.approx(400, abs=30)


def check_that_only_predictions_are_replaced(disco_command):
    command = ["predict", "hand.disco", "depth.png", "--out"]
    poses = np.loadtxt("depth.txt")[None]
    disco_command(*command, "depth.txt", "--seed", 1)
    assert (np.loadtxt("depth.txt") != poses).any()
    np.savetxt("truth.txt", poses, "%.3f")
    np.save("truth.npy", poses)
    np.savetxt("depth.txt", poses + 1, "%.3f")  # A prediction that was corrected into a label
    for name in ("truth.txt", "truth.npy", "depth.txt"):
        before = Path(name).read_bytes()
        assert "would be overwritten" in disco_command(*command, name, status=2)
        assert Path(name).read_bytes() == before
    Path("mine-picture.png").write_bytes(Path("depth.png").read_bytes())
    assert "mine-picture.png is not a plot" in disco_command(*command, "mine.txt", status=2)
