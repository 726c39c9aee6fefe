"""MLflow's web interface over the local store."""

import os
import socket
import subprocess
import sys
import time
import webbrowser

from disco.errors import InputError
from disco_pipelines.engine.tracking import connect, tracking_uri

_HOST = "127.0.0.1"


def serve(port: int, *, open_browser: bool) -> None:
    if tracking_uri().startswith(("http:", "https:")):
        raise InputError("MLFLOW_TRACKING_URI names a server: open that address instead")
    if _listening(port):
        raise InputError(f"Port {port} is taken. Choose another, as in `make ui PORT=5001`.")
    connect()
    # With its default workers and job runners the server takes gigabytes.
    command = [sys.executable, "-m", "mlflow", "server", "--workers=1", "--no-serve-artifacts"]
    command += [f"--host={_HOST}", f"--port={port}", f"--backend-store-uri={tracking_uri()}"]
    lean = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"}
    with subprocess.Popen(command, env=os.environ | lean) as server:
        while server.poll() is None and not _listening(port):
            time.sleep(0.2)
        if server.poll() is None:
            print(f"MLflow is at http://{_HOST}:{port}/#/experiments; Ctrl-C ends it.", flush=True)
            if open_browser:
                webbrowser.open(f"http://{_HOST}:{port}/#/experiments")
    sys.exit(server.returncode)


def _listening(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex((_HOST, port)) == 0
