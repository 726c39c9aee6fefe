import doctest
import importlib
import pkgutil
import re
import subprocess
import sys

import pytest

import disco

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
    with_more = (
        r"\.(plots|rays|regressor|classifier|table_models|multilabel|tabular\.|tables\.|compiled\.)"
    )
    wanted = [name for name in MODULES if not re.search(with_more, name)]
    code = f"import sys; sys.modules.update(dict.fromkeys({absent})); import {', '.join(wanted)}"
    assert python(f"{code}; print('imported')") == "imported"


@pytest.mark.skipif(sys.platform != "linux", reason="reads Linux's record of peak memory")
@pytest.mark.parametrize(
    ("shape", "work"),
    [
        ((16, 1000, 42), "disco.energy_score(samples, target)"),
        ((8, 1000, 42), "disco.energy_score(samples.requires_grad_(), target).sum().backward()"),
        ((8, 1000, 42), "disco.meu(samples); sample_metrics(samples, target)"),
        ((20_000, 20, 42), "sample_metrics(samples, target)"),
    ],
)
def test_scoring_never_holds_all_pairs(shape, work, monkeypatch):
    """All differences at once would take 1.3 GB or more."""
    monkeypatch.setenv("MALLOC_MMAP_THRESHOLD_", "65536")  # Or freed blocks would count, by chance.
    code = f"""
import pathlib, re, torch, torch._dynamo, disco  # The first checkpoint would load 150 MB of it.
from disco.hands.metrics import sample_metrics
def peak_kb():
    return int(re.search(r"VmHWM:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1])
samples, target = torch.randn{shape}, torch.randn{shape[::2]}
before = peak_kb()
{work}
print((peak_kb() - before) // 1024)
"""
    assert int(python(code)) < 150
