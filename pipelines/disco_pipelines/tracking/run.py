"""MLflow's experiments and runs, to which only what they lack is written."""

import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag
from mlflow.exceptions import MlflowException

from disco_pipelines.records.examples import Cell
from disco_pipelines.records.names import mlflow_key
from disco_pipelines.records.settings import flatten
from disco_pipelines.records.tables import PAPERS_SEM
from disco_pipelines.records.trials import Revision, Sweep
from disco_pipelines.tracking.client import open_experiment


class Run:
    """A run, and what it already holds."""

    def __init__(self, client: MlflowClient, run: Any) -> None:
        self.id, self._client, self.status = run.info.run_id, client, run.info.status
        self.metrics, self.tags = dict(run.data.metrics), dict(run.data.tags)
        self._params, self._began = set(run.data.params), run.info.start_time

    def describe(self, params: Mapping[str, Any], tags: Mapping[str, str]) -> None:
        params = {mlflow_key(key): value for key, value in flatten(params).items()}
        tags = {mlflow_key(key): value for key, value in tags.items()}
        new = [Param(key, str(value)) for key, value in params.items() if key not in self._params]
        changed = [RunTag(key, value) for key, value in tags.items() if self.tags.get(key) != value]
        if new or changed:
            self._client.log_batch(self.id, params=new, tags=changed)
            self._params |= {param.key for param in new}
            self.tags |= tags

    def remove_tag(self, key: str) -> None:
        if self.tags.pop(key, None) is not None:
            self._client.delete_tag(self.id, key)

    def extend_curves(self, epochs: list[dict[str, Any]]) -> None:
        """A point's time comes from the trial, so MLflow takes a repeat for the same point."""
        points = []
        for epoch in epochs[int(self.metrics.get("epoch", 0)) :]:
            values = {f"val/{mlflow_key(k)}": v for k, v in epoch.get("validation", {}).items()}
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


class Experiment:
    """An experiment's runs, each found by its value for one of the tags in `kinds`."""

    def __init__(self, client: MlflowClient, name: str, kinds: Sequence[str]) -> None:
        self.id, self.name, self._client = open_experiment(client, name), name, client
        self._runs: dict[str, Run] = {}
        runs = list(page := client.search_runs([self.id]))
        while page.token:
            page = client.search_runs([self.id], page_token=page.token)
            runs += page
        for run in sorted(runs, key=lambda run: (run.info.start_time, run.info.run_id)):
            if key := next(filter(None, map(run.data.tags.get, kinds)), None):
                kept = self._runs.setdefault(key, Run(client, run))
                if kept.id != run.info.run_id:  # Two drivers made one each, or a reply was lost.
                    with suppress(MlflowException):
                        client.delete_run(run.info.run_id)

    def __getitem__(self, key: str) -> Run:
        return self._runs[key]

    def open(self, key: str, kind: str, name: str, started: float) -> Run:
        if key not in self._runs:
            run = self._client.create_run(self.id, int(1000 * started), {kind: key}, name)
            self._runs[key] = Run(self._client, run)
        return self._runs[key]


def provenance(sweep: Sweep, revision: Revision) -> dict[str, str]:
    """The tags that say which data and commit a run comes from."""
    tags = {
        "data": sweep.dataset.kind,
        "data_hash": sweep.data["train"],
        "validation_hash": sweep.data["validation"],
        **sweep.dataset.conditions,
    }
    if revision.commit:
        tags |= {"mlflow.source.git.commit": revision.commit, "dirty": str(revision.dirty).lower()}
    return tags


def with_errors(cells: Mapping[str, Cell], *, papers_sem: bool) -> dict[str, float | None]:
    metrics: dict[str, float | None] = {}
    for name, cell in cells.items():
        key = mlflow_key(name)
        metrics |= {key: None if cell.failed else cell.mean, f"{key}_sem": cell.sem}
        if papers_sem:
            metrics[f"{key}_{PAPERS_SEM}"] = cell.independent_sem
    return metrics


def _points(values: Mapping[str, float | None], when: int, step: int) -> list[Metric]:
    return [Metric(key, value, when, step) for key, value in values.items() if value is not None]
