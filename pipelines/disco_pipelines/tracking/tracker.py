"""Logs a sweep and its trials as MLflow runs. Writing the same thing twice is harmless."""

import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.messages import mask
from disco_pipelines.records.results import Results, Runs
from disco_pipelines.records.trials import Revision, Sweep, SweepRow, Trial
from disco_pipelines.tracking.client import open_experiment, tracking_uri
from disco_pipelines.tracking.run import Run

_STATUS = {"running": "RUNNING", "finished": "FINISHED", "failed": "FAILED", "stopped": "KILLED"}


class Tracker:
    """The MLflow experiment of one task and profile: a parent run a sweep, and a child a trial."""

    def __init__(self, client: MlflowClient, sweep: Sweep) -> None:
        self._client = client
        self._experiment = open_experiment(client, f"{sweep.experiment}-{sweep.profile}")
        self._runs: dict[str, Run] = {}
        runs = list(page := client.search_runs([self._experiment]))
        while page.token:
            page = client.search_runs([self._experiment], page_token=page.token)
            runs += page
        for run in sorted(runs, key=lambda run: (run.info.start_time, run.info.run_id)):
            if key := run.data.tags.get("trial") or run.data.tags.get("sweep"):
                kept = self._runs.setdefault(key, Run(client, run))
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
            rows = [row for row in sweep.parts() if trial.id in row.trials]
            run = self._run(trial.id, "trial", sweep.names[trial.id], trial.started)
            tags = _tags(sweep, trial.revision) | {
                "mlflow.parentRunId": parent.id,
                "row": ",".join(row.name for row in rows),
                "selected": str(any(row.selected == trial.id for row in sweep.rows)).lower(),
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
        from disco_pipelines.tracking.models import log_model  # A search does without it.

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

    def _run(self, key: str, kind: str, name: str, started: float) -> Run:
        if key not in self._runs:
            run = self._client.create_run(self._experiment, int(1000 * started), {kind: key}, name)
            self._runs[key] = Run(self._client, run)
        return self._runs[key]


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
