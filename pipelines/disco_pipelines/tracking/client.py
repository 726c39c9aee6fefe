"""Connects to MLflow: to the server that is set, or else to the project's own database."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from filelock import FileLock
from mlflow import MlflowClient

from disco.errors import InputError
from disco.files import atomic
from disco_pipelines.records.folders import home, state_folder
from disco_pipelines.records.messages import mask

_SQLITE = "sqlite:///"
_LOCATIONS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
    "model_versions": "storage_location",
}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or _sqlite_uri(home() / "mlflow.db")


def shown_uri() -> str:
    """The address without any secret in it."""
    return mask(tracking_uri()).partition("?")[0]


def connect() -> MlflowClient:
    # Processes that open a new database together corrupt its migration.
    state_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(state_folder() / "mlflow.lock"):
        own, database = not os.environ.get("MLFLOW_TRACKING_URI"), home() / "mlflow.db"
        if damage := _damage("SELECT 'ok', count(*) FROM sqlite_master"):
            raise damage
        try:
            if own and not database.exists():
                _create(database)
            client = MlflowClient(tracking_uri())
            client.search_experiments(max_results=1)
            if own:
                _follow_move(database)
        except OSError:
            raise
        except Exception as error:  # A database's driver has errors of its own.
            raise out_of_reach(error) from error
    return client


def _sqlite_uri(path: Path) -> str:
    """An address cannot hold every character of a folder's name, but a relative path avoids it."""
    return f"{_SQLITE}{os.path.relpath(path) if set('?#%') & set(str(path)) else path}"


def _create(database: Path) -> None:
    """Whole or not at all: MLflow cannot go on from a migration that was killed."""
    for leftover in database.parent.glob(f".{database.name}.*.partial*"):
        leftover.unlink()
    with atomic(database) as scratch:
        MlflowClient(_sqlite_uri(scratch)).search_experiments(max_results=1)


def _follow_move(database: Path) -> None:
    """MLflow stores where artifacts lie as absolute paths, and has no call that changes them."""
    with closing(sqlite3.connect(database, timeout=60)) as connection, connection:
        for name, then in connection.execute(
            "SELECT name, artifact_location FROM experiments"
        ).fetchall():
            if (now := _after_move(name, then)) != then:
                for table, column in _LOCATIONS.items():
                    connection.execute(
                        f"UPDATE {table} SET {column} = replace({column}, :then, :now) "
                        f"WHERE {column} = :then OR instr({column}, :then || '/') = 1",
                        {"now": now, "then": then},
                    )


def _after_move(name: str, location: str) -> str:
    """An experiment's folder keeps its name when the experiment is renamed."""
    is_uri = location.startswith("file:")
    then = Path(url2pathname(urlsplit(location).path) if is_uri else location)
    now = home() / "mlruns" / then.name
    elsewhere = then.name != name and then.exists() and not now.exists()  # As its maker chose.
    if not then.is_absolute() or then.parent.name != "mlruns" or elsewhere:
        return location
    return now.as_uri() if is_uri else str(now)


def _artifacts(experiment: str) -> str:
    return (home() / "mlruns" / experiment).as_uri()


def out_of_reach(error: Exception) -> InputError:
    return _damage("PRAGMA quick_check(1)") or InputError(
        "MLflow does not answer; check MLFLOW_TRACKING_URI. Nothing is lost: `disco show` prints "
        f"any tables, and `disco track` logs the runs later. {getattr(error, 'message', error)}"
    )


def _damage(query: str) -> InputError | None:
    """What to say if the database is an SQLite file, and this query finds it damaged."""
    uri = tracking_uri()
    if not uri.startswith(_SQLITE) or not (path := Path(uri.removeprefix(_SQLITE))).is_file():
        return None
    try:
        with closing(sqlite3.connect(path, timeout=60)) as connection:
            if connection.execute(query).fetchone()[0] == "ok":
                return None
    except sqlite3.OperationalError:  # It is locked, or may not be read.
        return None
    except sqlite3.DatabaseError:
        pass
    return InputError(
        f"{path} is damaged. Move it aside, and `disco track` fills a new one from the stored "
        "trials and results. `disco show` prints any tables meanwhile."
    )


def open_experiment(client: MlflowClient, name: str) -> str:
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id
    local = tracking_uri().startswith("sqlite:")
    kind = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(name, _artifacts(name) if local else None, kind)
