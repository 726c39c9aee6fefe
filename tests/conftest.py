import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")

_LONG = {"test_reproduce", "test_audit"}
_DISCO_DATA = os.environ.get("DISCO_DATA") and Path(os.environ["DISCO_DATA"]).resolve()
torch.set_num_threads(1)  # Two processes run the tests, one a core.


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Tests that share a run, or a file, go to one process. The longest groups start first."""
    for item in items:
        group = "clone" if "clone" in item.fixturenames else item.path.stem
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: "clone" not in item.fixturenames and item.path.stem not in _LONG)


@pytest.fixture(scope="session", autouse=True)
def _nothing_from_the_shell():
    """No test may write to the user's MLflow server or project, or depend on their data unasked."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "DISCO_CACHE",
            "DISCO_DATA",
            "DISCO_STORE",
            "DVC_ROOT",
            "MLFLOW_TRACKING_URI",
            "PROFILE",
            "ONLY",
            "MAKEFLAGS",
            "RAY_ADDRESS",
        ):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def disco_data():
    if not _DISCO_DATA:
        pytest.skip("needs real data: set DISCO_DATA, as docs/data.md describes")
    return _DISCO_DATA
