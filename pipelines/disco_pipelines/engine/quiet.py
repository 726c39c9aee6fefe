"""Import this before Ray or MLflow, which read these variables as they load."""

import os


def cluster_address() -> str | None:
    """For a submitted job, Ray sets this variable itself."""
    address = os.environ.get("RAY_ADDRESS")
    return None if address in ("", "local") else address


for _name, _value in {
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_TRAIN_HEALTH_CHECK_INTERVAL_S": "0.2",
    "RAY_TRAIN_ENABLE_PREEMPTION_WATCHER": "0",  # A process a trial, whose news nothing reads.
    "RAY_AIR_NEW_OUTPUT": "0",  # The new output cannot be silenced.
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS": "1",
    "TUNE_DISABLE_SIGINT_HANDLER": "1",  # Or Tune would return from Ctrl-C as if it had finished.
    "TUNE_GLOBAL_CHECKPOINT_S": "1e9",  # Its snapshots of all trials so far are never read.
    "TUNE_PRINT_ALL_TRIAL_ERRORS": "0",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
    "MLFLOW_HTTP_REQUEST_MAX_RETRIES": "2",  # Its default waits minutes for a server that is down.
    "MLFLOW_LOGGING_LEVEL": "WARNING",
    "MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT": "true",
}.items():
    os.environ.setdefault(_name, _value)

if not cluster_address():  # Keeps Ray on loopback, on Linux too.
    os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
