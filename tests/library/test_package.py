import doctest
import importlib
import itertools
import pkgutil
import re
import subprocess
import sys

import pytest
import torch
from torch.profiler import ProfilerActivity, profile

import disco
from disco.hands.metrics import sample_metrics

MODULES = [module.name for module in pkgutil.walk_packages(disco.__path__, "disco.")]


def python(code):
    return subprocess.check_output([sys.executable, "-c", code], text=True).strip()


def test_the_docstrings_examples_hold():
    results = [doctest.testmod(importlib.import_module(name)) for name in MODULES]
    assert sum(result.attempted for result in results) > 0
    assert sum(result.failed for result in results) == 0


def test_every_exported_name_exists():
    for package in (disco, disco.hands, disco.scoring, disco.structured):
        assert all(getattr(package, name) is not None for name in package.__all__)
    assert not hasattr(disco, "nothing")


def test_help_does_not_wait_for_torch():
    assert (
        python("import sys, disco, disco_pipelines.cli; print('torch' in sys.modules)") == "False"
    )


def test_a_machine_with_torch_numpy_scipy_and_h5py_imports_the_library():
    absent = ["PIL", "matplotlib", "pydantic", "pyarrow", "ray", "mlflow", "dvc", "tqdm", "timm"]
    absent += ["pandas", "sklearn", "numba", "joblib", "arff", "resource"]
    with_more = r"\.(jit|plots|rays|multilabel|tabular\.|compiled\.)"
    wanted = [name for name in MODULES if not re.search(with_more, name)]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {', '.join(wanted)}"
    assert python(f"{code}; print('imported')") == "imported"


@pytest.mark.parametrize(
    ("shape", "work"),
    [
        ((16, 1000, 42), disco.energy_score),
        ((4, 1000, 42), lambda x, y: disco.energy_score(x.requires_grad_(), y).sum().backward()),
        ((4, 1000, 42), lambda x, y: (disco.meu(x), sample_metrics(x, y))),
        ((10_000, 20, 42), sample_metrics),
    ],
    ids=["score", "gradient", "decisions", "many examples"],
)
def test_scoring_never_holds_all_pairs(shape, work):
    """All differences at once would take 670 MB or more."""
    samples, target = torch.randn(shape), torch.randn(shape[::2])
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as recorded:
        work(samples, target)
    events = sorted(recorded.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    changes = (event.nbytes() for event in events if event.name() == "[memory]")
    assert max(itertools.accumulate(changes)) < 50e6
