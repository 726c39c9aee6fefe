"""Connects to MLflow: to the server that is set, or else to the project's own database."""

import os

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from disco.errors import InputError
from disco_pipelines.records.folders import home, state_folder


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def connect() -> MlflowClient:
    # Processes that open a new database together corrupt its migration.
    state_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(state_folder() / "mlflow.lock"):
        try:
            client = MlflowClient(tracking_uri())
            client.search_experiments(max_results=1)
        except MlflowException as error:
            raise out_of_reach(error) from error
    return client


def out_of_reach(error: MlflowException) -> InputError:
    return InputError(
        "MLflow does not answer; check MLFLOW_TRACKING_URI. Nothing is lost: `disco show` prints "
        f"any tables, and `disco track` logs the runs later. {error.message}"
    )


def open_experiment(client: MlflowClient, name: str) -> str:
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id
    local = tracking_uri().startswith("sqlite:")
    kind = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(
        name, (home() / "mlruns" / name).as_uri() if local else None, kind
    )
