"""Logs finished work: a sweep's results, the report, or everything that is stored."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from mlflow.exceptions import MlflowException

from disco.errors import InputError
from disco_pipelines.records.folders import home, results_folder, store_root
from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.results import Results, Runs
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Sweep
from disco_pipelines.tracking.client import connect, open_experiment, out_of_reach, shown_uri
from disco_pipelines.tracking.tracker import Tracker


def log_report(path: Path, profile: str, digest: str) -> None:
    """Logs the report, in one run for each digest of the evidence."""
    client = connect()
    try:
        experiment = open_experiment(client, f"report-{profile}")
        runs = client.search_runs([experiment], f"tags.digest = '{digest}'")
        run = (
            runs[0] if runs else client.create_run(experiment, None, {"digest": digest}, digest[:8])
        )
        client.log_artifact(run.info.run_id, str(path))
        client.set_terminated(run.info.run_id)
    except MlflowException as error:
        raise out_of_reach(error) from error


def log_results(results: Results) -> None:
    """Logs an experiment's results, unless its record of runs says that this MLflow has them."""
    with suppress(InputError):
        runs = Runs.read(results.runs_path)
        if (runs.summary, runs.tracking_uri) == (hash_file(results.summary_path), shown_uri()):
            return
    log_patiently(results.sweep, partial(Tracker.log_results, results=results))


def refill() -> tuple[int, int]:
    """Log all stored sweeps, then all finished results. Returns how many there are of each."""
    store = Store(store_root())
    sweeps = store.sweeps()
    finished = [r for r in map(Results, results_folder("").glob("*/*")) if r.summary_path.exists()]
    if not sweeps and not finished:
        raise InputError(f"{home()} has neither trials nor results: run `dvc repro`")
    for sweep in sweeps:
        trials = list(filter(None, map(store.trial, sweep.names)))
        log_patiently(sweep, partial(Tracker.log_sweep, sweep=sweep, trials=trials))
    for results in finished:
        log_patiently(results.sweep, partial(Tracker.log_results, results=results))
    return len({sweep.id for sweep in sweeps} | {r.sweep.id for r in finished}), len(finished)


def log_patiently(sweep: Sweep, log: Callable[[Tracker], None]) -> None:
    """A second driver may be creating the same runs, so one refusal does not settle it."""
    for tries_left in (2, 1, 0):
        client = connect()
        try:
            return log(Tracker(client, sweep))
        except MlflowException as error:
            if not tries_left:
                raise out_of_reach(error) from error
