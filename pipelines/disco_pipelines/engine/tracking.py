"""MLflow as a view of the trial store and the results. Writing the same thing twice is harmless."""

import os
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import disco_pipelines.engine.quiet  # noqa: F401

# isort: split
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from disco.errors import InputError
from disco_pipelines.engine.project import Task, home, results_folder, store_folder
from disco_pipelines.engine.records import Revision, Sweep, SweepRow, Trial
from disco_pipelines.engine.schema import flatten
from disco_pipelines.engine.store import Store
from disco_pipelines.evidence.results import Results, Summary

_POLL_SECONDS = 2.0
_STATUS = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}


def tracking_uri() -> str:
    return os.environ.get("MLFLOW_TRACKING_URI") or f"sqlite:///{home() / 'mlflow.db'}"


def connect() -> MlflowClient:
    # Processes that open a new database together corrupt its migration.
    store_folder().mkdir(parents=True, exist_ok=True)
    with FileLock(store_folder() / "mlflow.lock"):
        try:
            client = MlflowClient(tracking_uri())
            client.search_experiments(max_results=1)
        except MlflowException as error:
            raise InputError(
                f"MLflow does not answer; check MLFLOW_TRACKING_URI. Nothing is lost: `disco show` "
                f"prints any tables, and `disco track` logs the runs later. {error.message}"
            ) from error
    return client


class _Run:
    """A run, and what it already holds."""

    def __init__(self, client: MlflowClient, run: Any) -> None:
        self.id, self._client, self.status = run.info.run_id, client, run.info.status
        self.metrics, self.tags = dict(run.data.metrics), dict(run.data.tags)
        self._params = set(run.data.params)

    def describe(self, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        new = [
            Param(k, str(value)) for k, value in flatten(params).items() if k not in self._params
        ]
        changed = [RunTag(key, value) for key, value in tags.items() if self.tags.get(key) != value]
        if new or changed:
            self._client.log_batch(self.id, params=new, tags=changed)
            self._params |= {param.key for param in new}
            self.tags |= tags

    def log(self, points: list[tuple[str, float | None, int]]) -> None:
        now = int(1000 * time.time())
        metrics = [
            Metric(key, value, now, step) for key, value, step in points if value is not None
        ]
        if metrics:
            self._client.log_batch(self.id, metrics=metrics)
            self.metrics |= {metric.key: metric.value for metric in metrics}

    def update(self, values: Mapping[str, float | None], step: int) -> None:
        self.log(
            [(key, value, step) for key, value in values.items() if self.metrics.get(key) != value]
        )

    def set_status(self, status: str, ended: float | None = None) -> None:
        if status == self.status:
            return
        self.status = status
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status, int(1000 * (ended or time.time())))


class Tracker:
    """The MLflow experiment of one task and profile: a parent run a sweep, and a child a trial."""

    def __init__(self, client: MlflowClient, sweep: Sweep) -> None:
        self._client = client
        self._experiment = _open_experiment(client, f"{sweep.experiment}-{sweep.profile}")
        self._runs: dict[str, _Run] = {}
        token = None
        while True:
            page = client.search_runs([self._experiment], page_token=token)
            for run in page:
                if key := run.data.tags.get("trial") or run.data.tags.get("sweep"):
                    self._runs[key] = _Run(client, run)
            if not (token := page.token):
                break

    def log_sweep(self, sweep: Sweep, trials: list[Trial], *, live: bool = False) -> None:
        """A trial that an earlier sweep trained keeps its one run, which moves under this one."""
        parent = self._run(sweep.id, "sweep", f"sweep {sweep.id[:8]}", time.time())
        parent.describe(
            {}, _tags(sweep, sweep.revision) | {"data_description": sweep.dataset.description}
        )
        for trial in trials:
            rows = [row for row in sweep.rows if trial.id in row.trials]
            run = self._run(trial.id, "trial", sweep.names[trial.id], trial.started)
            tags = _tags(sweep, trial.revision) | {
                "mlflow.parentRunId": parent.id,
                "row": ",".join(row.name for row in rows),
                "selected": str(any(row.selected == trial.id for row in rows)).lower(),
                "code_hash": trial.identity.code,
                "workers": str(trial.workers),
                **({"error": trial.error} if trial.error else {}),
                **({"starts_from": start.trial} if (start := trial.identity.start) else {}),
            }
            run.describe(trial.identity.settings, tags)
            for epoch in trial.epochs[int(run.metrics.get("epoch", 0)) :]:
                curves = {f"val/{key}": value for key, value in epoch.get("validation", {}).items()}
                curves |= {"train/loss": epoch["loss"], "train/seconds": epoch["seconds"]}
                curves["epoch"] = epoch["epoch"]
                run.log([(key, value, epoch["epoch"]) for key, value in curves.items()])
            validation = {row.name: row.validation.get(trial.id, {}) for row in rows}
            run.update(_by_row("val", validation), len(trial.epochs))
            stopped = trial.status == "running" and not live
            run.set_status(
                "KILLED" if stopped else _STATUS[trial.status], trial.started + trial.seconds
            )
        parent.set_status("FINISHED" if sweep.finished else "RUNNING" if live else "KILLED")

    def log_results(self, results: Results) -> None:
        """The test metrics, and the tables and figures as the parent's artifacts."""
        sweep, summary = results.sweep, Summary.read(results.summary_path)
        self.log_sweep(sweep, [results.trial(trial_id) for trial_id in sweep.names])
        parent = self._runs[sweep.id]
        by_trial: dict[str, dict[str, dict[str, float | None]]] = {}
        for row in sweep.rows:
            for trial_id in row.seeds:
                by_trial.setdefault(trial_id, {})[row.name] = _test_metrics(results, row, trial_id)
        for trial_id, rows in by_trial.items():
            self._runs[trial_id].update(_by_row("test", rows), 0)
            self._runs[trial_id].describe({}, {"tested_in": sweep.id[:8]})
        self._client.log_dict(parent.id, sweep.settings, "settings.json")
        for name in summary.files:
            path = Path(name)
            self._client.log_artifact(parent.id, str(results.folder.parent / path), path.parts[0])

    def _run(self, key: str, kind: str, name: str, started: float) -> _Run:
        if key not in self._runs:
            run = self._client.create_run(self._experiment, int(1000 * started), {kind: key}, name)
            self._runs[key] = _Run(self._client, run)
        return self._runs[key]


@contextmanager
def follow(sweep: Sweep, store: Store) -> Iterator[Callable[[Sweep], None]]:
    """Mirror a sweep's trials as they train. Yields a function that takes the sweep's later states.

    Training never waits for MLflow, and does not fail with it: `track` makes up for any gap.
    """
    states, done = deque([sweep.model_copy(deep=True)], maxlen=1), threading.Event()

    def mirror() -> None:
        try:
            tracker = Tracker(connect(), sweep)
            ended: set[str] = set()
            while not done.wait(_POLL_SECONDS):
                current = states[-1]
                trials = _stored(store, current, without=ended)
                tracker.log_sweep(current, trials, live=True)
                ended |= {trial.id for trial in trials if trial.status in ("finished", "failed")}
            tracker.log_sweep(states[-1], _stored(store, states[-1]))
        except Exception as error:
            print(
                f"Warning: MLflow is out of reach, and training goes on: {error}", file=sys.stderr
            )

    thread = threading.Thread(target=mirror, daemon=True)
    thread.start()
    try:
        yield lambda later: states.append(later.model_copy(deep=True))
    finally:
        done.set()
        thread.join()


def track_task(task: Task) -> None:
    """The stage `track`."""
    results = Results(task.results)
    Tracker(connect(), results.sweep).log_results(results)


def refill() -> tuple[int, int]:
    """Log all stored sweeps, then all finished results. Returns how many there are of each."""
    store = Store(store_folder())
    sweeps = store.sweeps()
    finished = [r for r in map(Results, results_folder("").glob("*/*")) if r.summary_path.exists()]
    if not sweeps and not finished:
        raise InputError(f"{home()} has neither trials nor results: run `make reproduce`")
    client = connect()
    for sweep in sweeps:
        Tracker(client, sweep).log_sweep(sweep, _stored(store, sweep))
    for results in finished:
        Tracker(client, results.sweep).log_results(results)
    return len({sweep.id for sweep in sweeps} | {r.sweep.id for r in finished}), len(finished)


def _stored(store: Store, sweep: Sweep, without: set[str] | None = None) -> list[Trial]:
    return list(
        filter(None, map(store.trial, (t for t in sweep.names if t not in (without or ()))))
    )


def _open_experiment(client: MlflowClient, name: str) -> str:
    if experiment := client.get_experiment_by_name(name):
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return experiment.experiment_id
    local = tracking_uri().startswith("sqlite:")
    kind = {"mlflow.experimentKind": "custom_model_development"}
    return client.create_experiment(
        name, (home() / "mlruns" / name).as_uri() if local else None, kind
    )


def _tags(sweep: Sweep, revision: Revision) -> dict[str, str]:
    tags = {
        "data": sweep.dataset.kind,
        "data_hash": sweep.data["train"],
        "validation_hash": sweep.data["validation"],
        **sweep.dataset.conditions,
    }
    if revision.commit:
        tags |= {"mlflow.source.git.commit": revision.commit, "dirty": str(revision.dirty).lower()}
    return tags


def _by_row(split: str, rows: Mapping[str, Mapping[str, float | None]]) -> dict[str, float | None]:
    """A trial that serves several rows has each one's metrics, and the last one's as its own."""
    values: dict[str, float | None] = {}
    for row, metrics in rows.items():
        # MLflow lists metrics by name, and these must not bury `test/…` and `val/…`.
        for prefix in (split, f"variant/{row}/{split}") if len(rows) > 1 else (split,):
            values |= {f"{prefix}/{key}": value for key, value in metrics.items()}
    return values


def _test_metrics(results: Results, row: SweepRow, trial_id: str) -> dict[str, float | None]:
    metrics: dict[str, float | None] = {}
    for name, cell in results.examples(row.name, trial_id).cells().items():
        metrics |= {name: cell.mean, f"{name}_sem": cell.sem}
    return metrics
