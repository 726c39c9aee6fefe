import shutil
import tempfile
from pathlib import Path

import pytest

from support.cluster import Cluster


@pytest.fixture(scope="session")
def cluster():
    root = Path(tempfile.mkdtemp(prefix="dc", dir="/tmp"))  # Short, for the paths of Ray's sockets.
    cluster = Cluster(root)
    try:
        cluster.start()
        with pytest.MonkeyPatch.context() as patch:
            for name, value in cluster.variables.items():
                if name.startswith(("AWS_", "MLFLOW_")):
                    patch.setenv(name, value)
            yield cluster
    finally:
        cluster.stop()
        shutil.rmtree(root)
