"""MLflow's web interface over the local store."""

import os
import socket
import subprocess
import sys
import time
import webbrowser

from disco.errors import InputError
from disco_pipelines.tracking.client import connect, tracking_uri

_HOST = "127.0.0.1"


def serve(port: int, *, open_browser: bool) -> None:
    if tracking_uri().startswith(("http:", "https:")):
        raise InputError("MLFLOW_TRACKING_URI names a server: open that address instead")
    if _listening(port):
        raise InputError(f"Port {port} is taken. Choose another, as in `disco ui --port 5001`.")
    # Without the query, the interface opens on its view of language-model traces.
    pages = {
        each.name: f"http://{_HOST}:{port}/#/experiments/{each.experiment_id}/runs"
        "?workflowType=machine_learning"
        for each in connect().search_experiments(order_by=["creation_time DESC"])
        if each.name != "Default"
    }
    if not pages:
        raise InputError("MLflow holds no runs yet: run `dvc repro`, or `disco track`")
    # With its default workers and job runners the server takes gigabytes.
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--no-serve-artifacts"]
    command += [f"--host={_HOST}", f"--port={port}", f"--backend-store-uri={tracking_uri()}"]
    lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, env=os.environ | lean) as server:
        while server.poll() is None and not _listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            lines = [f"  {name}: {page}" for name, page in pages.items()]
            print("MLflow is up, until Ctrl-C.", *lines, sep="\n", flush=True)
            if open_browser:
                webbrowser.open(next(iter(pages.values())))
    sys.exit(server.returncode)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
