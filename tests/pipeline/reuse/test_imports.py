from importlib import metadata

import pytest

from disco_pipelines.definition.trial import fit
from disco_pipelines.experiments.hand.model import HandTrial
from disco_pipelines.reuse.imports import Code, Libraries, hash_modules, reach

FILES = {
    "lab/__init__.py": "from lab import plots\n",
    "lab/model.py": "import numpy\nfrom . import layers\ndef build():\n    import lab_helper\n",
    "lab/layers.py": '"""Layers."""\nWIDTH = 8\n',
    "lab/plots.py": "COLOUR = 1\n",
    "lab_helper.py": "DEPTH = 2\n",
}


@pytest.mark.parametrize(
    ("name", "text", "matters"),
    [
        ("lab/layers.py", "WIDTH = 9\n", True),
        ("lab_helper.py", "DEPTH = 3\n", True),
        ("lab/__init__.py", "import torch\ntorch.manual_seed(1)\n", True),
        ("lab/layers.py", '"""Other words."""\n\n# Why.\nWIDTH = (8)\n', False),
        ("lab/plots.py", "COLOUR = 2\n", True),
        ("lab/unused.py", "COLOUR = 2\n", False),
    ],
)
def test_the_hash_follows_the_code_that_can_run(tmp_path, monkeypatch, name, text, matters):
    (tmp_path / "lab").mkdir()
    for path, content in FILES.items():
        (tmp_path / path).write_text(content)
    monkeypatch.syspath_prepend(tmp_path)
    before = hash_modules("lab.model")
    assert reach("lab.model").libraries.keys() == {"numpy"}
    (tmp_path / name).write_text(text)
    assert (hash_modules("lab.model") != before) == matters


def test_a_hand_trial_depends_on_its_model_and_on_no_table():
    modules = set(reach(fit, HandTrial).modules)
    assert modules >= {
        "disco.generative.disconet",
        "disco.hands.network",
        "disco.scoring.energy",
        "disco.training.loop",
        "disco.training.noise",
    }
    others = ("tables", "plots", "layout", "synthetic_hands", "cgan", "modern", "augmentation")
    assert not [name for name in modules if name.endswith(others)]


def test_a_name_from_the_api_leads_to_its_own_module_alone(tmp_path, monkeypatch):
    (tmp_path / "by_name.py").write_text("from disco_pipelines.api import Descent\n")
    (tmp_path / "whole.py").write_text("from disco_pipelines import api\n")
    monkeypatch.syspath_prepend(tmp_path)
    assert set(reach("by_name").modules) == {"by_name", *reach(fit).modules}
    assert "disco_pipelines.records.tables" in reach("whole").modules


def test_libraries_have_their_distributions_versions_whatever_their_names():
    found = Code({}, Libraries.fromkeys(["numpy", "PIL", "dateutil", "not_installed"])).versions()
    names = ("numpy", "pillow", "python-dateutil")
    assert found == {name: metadata.version(name) for name in names}


def test_a_users_library_comes_with_what_it_requires():
    found = Libraries({"sklearn": True, "torch": True}).distributions()
    assert found >= {"scikit-learn", "scipy", "joblib", "torch"}
    assert "jinja2" not in found
