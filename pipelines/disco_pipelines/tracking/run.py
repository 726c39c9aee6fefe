"""One MLflow run, to which only what it lacks is written."""

import time
from collections.abc import Mapping
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import Metric, Param, RunTag

from disco_pipelines.records.settings import flatten


class Run:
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
