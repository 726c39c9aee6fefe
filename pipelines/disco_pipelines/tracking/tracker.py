"""Logs a sweep and its trials as MLflow runs. Writing the same thing twice is harmless."""

import time
from collections.abc import Iterable, Mapping
from pathlib import Path

from mlflow import MlflowClient

from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.names import mlflow_key
from disco_pipelines.records.params import describe_overrides
from disco_pipelines.records.results import Results, Runs
from disco_pipelines.records.trials import Sweep, Trial
from disco_pipelines.tracking.client import shown_uri
from disco_pipelines.tracking.run import Experiment, provenance, with_errors
from disco_pipelines.tracking.table import log_table

_STATUS = {"running": "RUNNING", "finished": "FINISHED", "stopped": "KILLED"}


class Tracker:
    """The MLflow experiment of one task and profile: a parent run a sweep, and a child a trial."""

    def __init__(self, client: MlflowClient, sweep: Sweep) -> None:
        self._client = client
        self._runs = Experiment(client, f"{sweep.experiment}-{sweep.profile}", ("trial", "sweep"))

    def log_sweep(self, sweep: Sweep, trials: Iterable[Trial], *, live: bool = False) -> None:
        """A trial that an earlier sweep trained keeps its one run, which moves under this one."""
        parent = self._runs.open(sweep.id, "sweep", f"sweep {sweep.id[:8]}", time.time())
        about = {"data_description": sweep.dataset.description}
        if sweep.overrides:
            about["overrides"] = describe_overrides(sweep.overrides)
        parent.describe({}, provenance(sweep, sweep.revision) | about)
        for trial in trials:
            rows = [row for row in sweep.parts() if trial.id in row.trials]
            error = sweep.error_of(trial)
            run = self._runs.open(trial.id, "trial", sweep.names[trial.id], trial.started)
            tags = provenance(sweep, trial.revision) | {
                "mlflow.parentRunId": parent.id,
                "row": ",".join(row.name for row in rows),
                "selected": str(any(row.selected == trial.id for row in sweep.rows)).lower(),
                "code_hash": trial.identity.code,
                "workers": str(trial.workers),
                **({"error": error} if error else {}),
                **({"starts_from": start.trial} if (start := trial.identity.start) else {}),
            }
            run.describe(trial.identity.settings, tags)
            if not error:
                run.remove_tag("error")  # It failed in an earlier run.
            run.extend_curves(trial.epochs)
            validation = {
                row.name: {mlflow_key(k): v for k, v in row.validation.get(trial.id, {}).items()}
                for row in rows
            }
            run.update(_by_row("val", validation), len(trial.epochs))
            stopped = trial.status == "running" and not live
            status = "FAILED" if error else "KILLED" if stopped else _STATUS[trial.status]
            run.set_status(status, trial.started + trial.seconds)
        parent.set_status("FINISHED" if sweep.finished else "RUNNING" if live else "KILLED")

    def log_results(self, results: Results) -> None:
        """The test metrics, the models, and the tables and figures as the parent's artifacts."""
        from disco_pipelines.tracking.models import log_model  # A search does without it.

        sweep, summary = results.sweep, results.summary
        self.log_sweep(sweep, [results.trial(trial_id) for trial_id in sweep.names])
        parent = self._runs[sweep.id]
        by_trial: dict[str, dict[str, dict[str, float | None]]] = {}
        papers = bool(summary.findings and any(t.papers_sem for t in summary.findings.tables))
        for row in sweep.rows:
            for trial_id in row.seeds:
                cells = results.examples(row.name, trial_id).cells()
                by_trial.setdefault(trial_id, {})[row.name] = with_errors(cells, papers_sem=papers)
        for trial_id, rows in by_trial.items():
            self._runs[trial_id].update(_by_row("test", rows), 0)
            self._runs[trial_id].describe({}, {"tested_in": sweep.id[:8]})
        self._client.log_dict(parent.id, sweep.settings, "settings.json")
        for name in summary.files:
            path = Path(name)
            self._client.log_artifact(parent.id, str(results.root / path), path.parts[0])
        models = {
            row.name: log_model(self._client, path, self._runs.id, self._runs[row.selected].id)
            for row in sweep.rows
            if row.selected and (path := results.model_path(row.name)).exists()
        }
        log_table(self._client, results, self._runs)
        Runs(
            tracking_uri=shown_uri(),
            summary=hash_file(results.summary_path),
            sweep=parent.id,
            trials={trial_id: self._runs[trial_id].id for trial_id in sweep.names},
            models=models,
        ).write(results.runs_path)


def _by_row(split: str, rows: Mapping[str, Mapping[str, float | None]]) -> dict[str, float | None]:
    """A trial that serves several rows has each one's metrics, and the last one's as its own."""
    values: dict[str, float | None] = {}
    for row, metrics in rows.items():
        # MLflow lists metrics by name, and these must not bury `test/…` and `val/…`.
        for prefix in (split, f"variant/{mlflow_key(row)}/{split}") if len(rows) > 1 else (split,):
            values |= {f"{prefix}/{key}": value for key, value in metrics.items()}
    return values
