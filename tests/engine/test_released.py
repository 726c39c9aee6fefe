"""What users stored with each release still opens, and what they called can still be called."""

import inspect
import json
import os
import pkgutil
import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import disco
from disco_pipelines.engine.project import load_tasks
from support.project import require

DIGESTS = {"ac4c8a6": "16466d90ee854c840c694634d8249c850e8c1528bf2c951f1686f833b3950db4"}
RELEASED = os.environ.get("DISCO_RELEASED")

pytestmark = pytest.mark.skipif(not RELEASED, reason="needs the releases' files in DISCO_RELEASED")


@pytest.fixture(scope="module", params=DIGESTS)
def release(request):
    return Path(RELEASED, request.param)


@pytest.fixture(scope="module")
def lab(release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    subprocess.check_call([require("tar"), "-xf", release / "lab.tar.xz", "-C", folder])
    return folder / "lab"


def test_each_public_name_takes_its_parameters_in_their_order(release):
    for name, released in json.loads((release / "api.json").read_text()).items():
        now = inspect.signature(pkgutil.resolve_name(name)).parameters
        public = [each for each in released if not each.startswith("_")]
        assert [each for each in now if each in public] == public, name
        for added in (now[each] for each in now if each not in [*released, "self"]):
            assert added.default is not added.empty, name
            assert added.kind == added.KEYWORD_ONLY or added.name not in list(now)[: len(released)]


def test_a_tables_model_predicts_as_it_did(release):
    model, flats = (
        disco.load_model(release / "flats.disco"),
        pd.read_csv(release / "flats.csv")[:20],
    )
    flats, expected = flats.drop(columns=["rent", "bills"]), np.load(release / "expected.npz")
    found = {
        "flats_mean": model.predict(flats),
        "flats_quantiles": model.predict_quantiles(flats, [0.05, 0.5, 0.95]),
        "flats_samples": model.sample(flats, 10, random_state=0),
    }
    for name, values in found.items():
        np.testing.assert_allclose(values, expected[name], rtol=1e-4)


@pytest.mark.parametrize("row", ["disco_gamma0.5", "disco_modern"])
def test_a_hand_model_samples_as_it_did(release, lab, disco_data, row):
    depth = disco.hands.read_depth(disco_data / "nyu-sample/dataset/test/depth_1_0000001.png")
    model = disco.load_model(lab / f"results/smoke/hand/models/{row}.disco")
    samples = model.sample(depth, 10, centre_uvd=(205.5, 288.03, 784.21), random_state=0)
    (expected,) = [each for name, each in np.load(release / "expected.npz").items() if row in name]
    np.testing.assert_allclose(samples, expected, atol=0.01)


def test_a_projects_settings_load_and_its_results_keep_their_digest(
    release, lab, disco_command, monkeypatch
):
    monkeypatch.chdir(lab)
    assert {"hand", "tabular"} <= set(load_tasks())
    assert "is intact" in disco_command("audit", "--expect", DIGESTS[release.name])
