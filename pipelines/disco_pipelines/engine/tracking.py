"""MLflow as a view of the trial store and the results. Writing the same thing twice is harmless."""

import os
import time
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

import disco_pipelines.engine.quiet  # noqa: F401

# isort: split
from filelock import FileLock
from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from disco.errors import InputError
from disco_pipelines.engine.messages import mask
from disco_pipelines.engine.project import Folders, home, results_folder, state_folder, store_root
from disco_pipelines.engine.records import Revision, Sweep, SweepRow, Trial
from disco_pipelines.engine.schema import flatten, hash_file
from disco_pipelines.engine.store import Store
from disco_pipelines.evidence.results import Results, Runs

_STATUS = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}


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
            raise _out_of_reach(error) from error
    return client


class _Run:
    """A run, and what it already holds."""

    def __init__(self, client: MlflowClient, run: Any) -> None:
        self.id, self._client, self.status = run.info.run_id, client, run.info.status
        self.metrics, self.tags = dict(run.data.metrics), dict(run.data.tags)
        self._params, self._began = set(run.data.params), run.info.start_time

    def describe(self, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        new = [
            Param(k, str(value)) for k, value in flatten(params).items() if k not in self._params
        ]
        changed = [RunTag(key, value) for key, value in tags.items() if self.tags.get(key) != value]
        if new or changed:
            self._client.log_batch(self.id, params=new, tags=changed)
            self._params |= {param.key for param in new}
            self.tags |= tags

    def extend_curves(self, epochs: list[dict[str, Any]]) -> None:
        """A point's time comes from the trial, so MLflow takes a repeat for the same point."""
        points = []
        for epoch in epochs[int(self.metrics.get("epoch", 0)) :]:
            values = {f"val/{key}": value for key, value in epoch.get("validation", {}).items()}
            values |= {"train/loss": epoch["loss"], "train/seconds": epoch["seconds"]}
            values["epoch"] = epoch["epoch"]  # Last, as it vouches for the rest.
            points += _points(values, self._began + int(1000 * epoch["seconds"]), epoch["epoch"])
        self._log(points)

    def update(self, values: Mapping[str, float | None], step: int) -> None:
        changed = {key: value for key, value in values.items() if self.metrics.get(key) != value}
        self._log(_points(changed, int(1000 * time.time()), step))

    def set_status(self, status: str, ended: float | None = None) -> None:
        if status == self.status:
            return
        self.status = status
        if status == "RUNNING":
            self._client.update_run(self.id, status)
        else:
            self._client.set_terminated(self.id, status, int(1000 * (ended or time.time())))

    def _log(self, metrics: list[Metric]) -> None:
        if metrics:
            self._client.log_batch(self.id, metrics=metrics)
            self.metrics |= {metric.key: metric.value for metric in metrics}


def _points(values: Mapping[str, float | None], when: int, step: int) -> list[Metric]:
    return [Metric(key, value, when, step) for key, value in values.items() if value is not None]


class Tracker:
    """The MLflow experiment of one task and profile: a parent run a sweep, and a child a trial."""

    def __init__(self, client: MlflowClient, sweep: Sweep) -> None:
        self._client = client
        self._experiment = _open_experiment(client, f"{sweep.experiment}-{sweep.profile}")
        self._runs: dict[str, _Run] = {}
        runs = list(page := client.search_runs([self._experiment]))
        while page.token:
            page = client.search_runs([self._experiment], page_token=page.token)
            runs += page
        for run in sorted(runs, key=lambda run: (run.info.start_time, run.info.run_id)):
            if key := run.data.tags.get("trial") or run.data.tags.get("sweep"):
                kept = self._runs.setdefault(key, _Run(client, run))
                if kept.id != run.info.run_id:  # Two drivers made one each, or a reply was lost.
                    with suppress(MlflowException):
                        client.delete_run(run.info.run_id)

    def log_sweep(self, sweep: Sweep, trials: Iterable[Trial], *, live: bool = False) -> None:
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
            run.extend_curves(trial.epochs)
            validation = {row.name: row.validation.get(trial.id, {}) for row in rows}
            run.update(_by_row("val", validation), len(trial.epochs))
            stopped = trial.status == "running" and not live
            run.set_status(
                "KILLED" if stopped else _STATUS[trial.status], trial.started + trial.seconds
            )
        parent.set_status("FINISHED" if sweep.finished else "RUNNING" if live else "KILLED")

    def log_results(self, results: Results) -> None:
        """The test metrics, the models, and the tables and figures as the parent's artifacts."""
        from disco_pipelines.engine.logged_models import log_model  # A search does without it.

        sweep, summary = results.sweep, results.summary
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
            self._client.log_artifact(parent.id, str(results.root / path), path.parts[0])
        models = {
            row.name: log_model(self._client, path, self._experiment, self._runs[row.selected].id)
            for row in sweep.rows
            if row.selected and (path := results.model_path(row.name)).exists()
        }
        Runs(
            tracking_uri=mask(tracking_uri()).partition("?")[0],
            summary=hash_file(results.summary_path),
            sweep=parent.id,
            trials={trial_id: self._runs[trial_id].id for trial_id in sweep.names},
            models=models,
        ).write(results.runs_path)

    def _run(self, key: str, kind: str, name: str, started: float) -> _Run:
        if key not in self._runs:
            run = self._client.create_run(self._experiment, int(1000 * started), {kind: key}, name)
            self._runs[key] = _Run(self._client, run)
        return self._runs[key]


def track_task(task: Folders) -> None:
    """The stage `track`."""
    results = Results(task.results)
    _log_patiently(results.sweep, partial(Tracker.log_results, results=results))
    for row, uri in Runs.read(results.runs_path).models.items():
        print(f"{row}: {results.model_path(row)}, and in MLflow {uri}")


def log_report(path: Path, profile: str, digest: str) -> None:
    """One run for each state of the evidence."""
    client = connect()
    try:
        experiment = _open_experiment(client, f"report-{profile}")
        runs = client.search_runs([experiment], f"tags.digest = '{digest}'")
        run = (
            runs[0] if runs else client.create_run(experiment, None, {"digest": digest}, digest[:8])
        )
        client.log_artifact(run.info.run_id, str(path))
        client.set_terminated(run.info.run_id)
    except MlflowException as error:
        raise _out_of_reach(error) from error


def refill() -> tuple[int, int]:
    """Log all stored sweeps, then all finished results. Returns how many there are of each."""
    store = Store(store_root())
    sweeps = store.sweeps()
    finished = [r for r in map(Results, results_folder("").glob("*/*")) if r.summary_path.exists()]
    if not sweeps and not finished:
        raise InputError(f"{home()} has neither trials nor results: run `dvc repro`")
    for sweep in sweeps:
        trials = list(filter(None, map(store.trial, sweep.names)))
        _log_patiently(sweep, partial(Tracker.log_sweep, sweep=sweep, trials=trials))
    for results in finished:
        _log_patiently(results.sweep, partial(Tracker.log_results, results=results))
    return len({sweep.id for sweep in sweeps} | {r.sweep.id for r in finished}), len(finished)


def _log_patiently(sweep: Sweep, log: Callable[[Tracker], None]) -> None:
    """A second driver may be creating the same runs, so one refusal does not settle it."""
    for tries_left in (2, 1, 0):
        client = connect()
        try:
            return log(Tracker(client, sweep))
        except MlflowException as error:
            if not tries_left:
                raise _out_of_reach(error) from error


def _out_of_reach(error: MlflowException) -> InputError:
    return InputError(
        "MLflow does not answer; check MLFLOW_TRACKING_URI. Nothing is lost: `disco show` prints "
        f"any tables, and `disco track` logs the runs later. {error.message}"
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
