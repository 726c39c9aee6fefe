import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60)
settings.load_profile("seeded")

_DISCO_DATA = os.environ.get("DISCO_DATA") and Path(os.environ["DISCO_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def _nothing_from_the_shell():
    """No test may write to the user's MLflow server or project, or depend on their data unasked."""
    with pytest.MonkeyPatch.context() as patch:
        for name in (
            "DISCO_DATA",
            "DVC_ROOT",
            "MLFLOW_TRACKING_URI",
            "PROFILE",
            "ONLY",
            "MAKEFLAGS",
        ):
            patch.delenv(name, raising=False)
        yield


@pytest.fixture(scope="session")
def disco_data():
    if not _DISCO_DATA:
        pytest.skip("needs real data: set DISCO_DATA, as docs/data.md describes")
    return _DISCO_DATA
