"""Start `mlflow models serve`, send it one request from a file, and print the answer."""

import subprocess
import sys
import time
from pathlib import Path

import requests

uri, request = sys.argv[1:]
command = [sys.executable, "-m", "mlflow", "models", "serve", "-m", uri, "--env-manager", "local"]
server = subprocess.Popen(command, stdout=sys.stderr)
while server.poll() is None:
    try:
        answer = requests.post(
            "http://127.0.0.1:5000/invocations",
            Path(request).read_bytes(),
            headers={"Content-Type": "application/json"},
        )
    except requests.ConnectionError:
        time.sleep(0.3)
    else:
        Path(request).with_name("answer.json").write_text(answer.text)
        break
# The server ends with this script's namespaces.
