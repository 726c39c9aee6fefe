"""The stage `track`: logs an experiment's test metrics, tables, figures and models to MLflow."""

from functools import partial

from disco_pipelines.evidence.render import restore_tables
from disco_pipelines.records.folders import Folders
from disco_pipelines.records.results import Results, Runs
from disco_pipelines.tracking.logs import log_patiently
from disco_pipelines.tracking.tracker import Tracker


def run(task: Folders) -> None:
    results = Results(task.results)
    restore_tables(results)
    log_patiently(results.sweep, partial(Tracker.log_results, results=results))
    for row, uri in Runs.read(results.runs_path).models.items():
        print(f"{row}: {results.model_path(row)}, and in MLflow {uri}")
