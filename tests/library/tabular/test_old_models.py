"""Pickles, and what a new process imports. `test_released.py` opens the releases' own files."""

import pickle
import re
import subprocess
import sys

import numpy as np
import pytest

from disco import DiscoRegressor, DiscreteDiscoNet

X = np.random.default_rng(0).normal(size=(40, 2))


@pytest.fixture(scope="module")
def model():
    return DiscoRegressor(max_steps=2, hidden_size=8).fit(X, X.sum(1)).calibrate(-X, -X.sum(1))


def test_a_pickle_that_names_an_earlier_releases_modules_opens_in_a_new_process(model, tmp_path):
    content = pickle.dumps(model, protocol=0)  # This protocol has each module's name as a line.
    for now, before in {
        rb"estimators": b"generative.regressor",
        rb"data\.columns": b"tables.columns",
        rb"model\.network": b"generative.members",
        rb"model\.\w+": b"generative.tabular.sampler",
    }.items():
        content = re.sub(rb"disco\.tabular\." + now, b"disco." + before, content)
    assert b"disco.tabular" not in content
    code = "import pickle, sys; pickle.dump(pickle.load(sys.stdin.buffer), sys.stdout.buffer)"
    loaded = pickle.loads(subprocess.check_output([sys.executable, "-c", code], input=content))
    assert loaded.get_params() == model.get_params()
    expected = model.predict_interval(X, conformal=True)
    np.testing.assert_array_equal(loaded.predict_interval(X, conformal=True), expected)


def test_loading_and_fitting_import_nothing_of_the_structured_models(model, tmp_path):
    model.save(tmp_path / "m.disco")
    code = """
import sys, disco, numpy
x = numpy.random.default_rng(0).normal(size=(20, 2))
model = disco.load_model("m.disco")
model.predict(x), model.fit(x, x[:, 0])
print([name for name in sys.modules if name.startswith(("disco.structured", "matplotlib"))])
"""
    assert subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path).strip() == b"[]"


def test_a_pickle_finds_the_discrete_net_where_the_last_release_had_it():
    found = pickle.loads(b"cdisco.generative.discrete\nDiscreteDiscoNet\n.")
    assert found is DiscreteDiscoNet
