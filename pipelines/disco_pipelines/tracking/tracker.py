"""Logs sweeps, trials, results and the report to MLflow. Logging anything twice is harmless.

An experiment under a profile has two MLflow experiments. One has a parent run for each sweep, and
a child run for each trial. The other has a run for each row of the main table, since a trial may
serve several rows, and some rows have none.
"""

import json
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from urllib.parse import urlencode

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException
from mlflow.utils.validation import MAX_EXPERIMENT_TAG_VAL_LENGTH, MAX_TAG_VAL_LENGTH
from PIL import Image

from disco.errors import InputError
from disco_pipelines.evidence.render import AVERAGED, to_note
from disco_pipelines.records.documents import hash_file
from disco_pipelines.records.examples import Cell
from disco_pipelines.records.params import describe_overrides
from disco_pipelines.records.project import home, results_folder, store_root
from disco_pipelines.records.results import Results, Runs
from disco_pipelines.records.settings import flatten
from disco_pipelines.records.store import Store
from disco_pipelines.records.tables import PAPERS_SEM, Table, mlflow_key
from disco_pipelines.records.trials import Revision, Sweep, Trial
from disco_pipelines.tracking.client import Experiment, connect, out_of_reach, shown_uri

SUFFIX, VIEW = "-table", "rows"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
SORTED_BY = "prob_loss"

_PINNED = {"attributes.`Run Name`": 200, "runDateAndNestInfo": 40}
"""The widths of the columns that are always first: the name and the time."""
_PREVIEW_PIXELS = 700, 900
"""MLflow cuts off a description's images, rather than scale them."""
_NOTE_TAG = "mlflow.note.content"
_SETTINGS = ("gamma", "beta", "C")
"""These are columns wherever a row has them, as are any others that a search varied."""
_STATUS = {"finished": "FINISHED", "stopped": "KILLED"}


def open_trials(sweep: Sweep) -> Experiment:
    """Connects to the MLflow experiment that has this sweep's run, and its trials'."""
    return Experiment(connect(), f"{sweep.experiment}-{sweep.profile}", ("trial", "sweep"))


def log_sweep(
    runs: Experiment, sweep: Sweep, trials: Iterable[Trial], *, live: bool = False
) -> None:
    """Logs a sweep and these trials. The run of a reused trial moves under this sweep's.

    Unless the run is `live`, what has not ended is marked as killed.
    """
    parent = runs.open(sweep.id, "sweep", f"sweep {sweep.id[:8]}", time.time())
    unfinished = "RUNNING" if live else "KILLED"
    about = {"data_description": sweep.dataset.description}
    if sweep.overrides:
        about["overrides"] = describe_overrides(sweep.overrides)
    parent.log_settings({}, _provenance(sweep, sweep.revision) | about)
    for trial in trials:
        rows = [row for row in sweep.parts() if trial.id in row.trials]
        error = sweep.error_of(trial)
        run = runs.open(trial.id, "trial", sweep.names[trial.id], trial.started)
        tags = _provenance(sweep, trial.revision) | {
            "mlflow.parentRunId": parent.id,
            "row": ",".join(row.name for row in rows),
            "selected": str(any(row.selected == trial.id for row in sweep.rows)).lower(),
            "code_hash": trial.identity.code,
            "workers": str(trial.workers),
        }
        if trial.identity.start:
            tags["starts_from"] = trial.identity.start.trial
        if error:
            tags["error"] = error
        else:
            run.remove_tag("error")  # It may have failed in an earlier run.
        run.log_settings(trial.identity.settings, tags)
        run.log_epochs(trial.epochs)
        validation = {
            row.name: {mlflow_key(k): v for k, v in row.validation.get(trial.id, {}).items()}
            for row in rows
        }
        run.log_metrics(_by_row("val", validation), len(trial.epochs))
        status = "FAILED" if error else _STATUS.get(trial.status, unfinished)
        run.set_status(status, trial.started + trial.seconds)
    parent.set_status("FINISHED" if sweep.finished else unfinished)


def _log_results(runs: Experiment, results: Results) -> None:
    """Logs the trials, test metrics, models, tables and figures, and records the runs' ids."""
    from disco_pipelines.tracking.models import log_model  # A search does without it.

    sweep, summary = results.sweep, results.summary
    log_sweep(runs, sweep, results.trials())
    parent = runs[sweep.id]
    by_trial: dict[str, dict[str, dict[str, float | None]]] = {}
    papers = any(table.papers_sem for table in summary.findings.tables)
    for row in sweep.rows:
        for trial_id in row.seeds:
            cells = results.examples(row.name, trial_id).cells()
            by_trial.setdefault(trial_id, {})[row.name] = _with_errors(cells, papers_sem=papers)
    for trial_id, rows in by_trial.items():
        runs[trial_id].log_metrics(_by_row("test", rows), 0)
        runs[trial_id].log_settings({}, {"tested_in": sweep.id[:8]})
    runs.client.log_dict(parent.id, sweep.settings, "settings.json")
    for name in summary.files:
        path = Path(name)
        runs.client.log_artifact(parent.id, str(results.root / path), path.parts[0])
    models = {
        row.name: log_model(runs.client, path, runs.id, runs[row.selected].id)
        for row in sweep.rows
        if row.selected and (path := results.model_path(row.name)).exists()
    }
    _log_table(results, runs)
    Runs(
        tracking_uri=shown_uri(),
        summary=hash_file(results.summary_path),
        sweep=parent.id,
        trials={trial_id: runs[trial_id].id for trial_id in sweep.names},
        models=models,
    ).write(results.runs_path)


def log_report(path: Path, profile: str, digest: str) -> None:
    """Logs the report, in one run for each digest of the evidence."""
    try:
        reports = Experiment(connect(), f"report-{profile}", ["digest"])
        run = reports.open(digest, "digest", digest[:8], time.time())
        reports.client.log_artifact(run.id, str(path))
        run.set_status("FINISHED")
    except MlflowException as error:
        raise out_of_reach(error) from error


def log_results(results: Results) -> None:
    """Logs an experiment's results, unless its record of runs says that this MLflow has them."""
    with suppress(InputError):
        runs = Runs.read(results.runs_path)
        if (runs.summary, runs.tracking_uri) == (hash_file(results.summary_path), shown_uri()):
            return
    _retrying(results.sweep, partial(_log_results, results=results))


def refill() -> tuple[int, int]:
    """Logs all stored sweeps, then all finished results. Returns how many there are of each."""
    store = Store(store_root())
    sweeps = store.sweeps()
    finished = [r for r in map(Results, results_folder("").glob("*/*")) if r.summary_path.exists()]
    if not sweeps and not finished:
        raise InputError(f"{home()} has neither trials nor results: run `dvc repro`")
    for sweep in sweeps:
        trials = list(filter(None, map(store.trial, sweep.names)))
        _retrying(sweep, partial(log_sweep, sweep=sweep, trials=trials))
    for results in finished:
        _retrying(results.sweep, partial(_log_results, results=results))
    return len({sweep.id for sweep in sweeps} | {r.sweep.id for r in finished}), len(finished)


def _retrying(sweep: Sweep, log: Callable[[Experiment], None]) -> None:
    """Calls `log` with up to three new connections, as another run may create the same runs."""
    for tries_left in (2, 1, 0):
        try:
            return log(open_trials(sweep))
        except MlflowException as error:
            if not tries_left:
                raise out_of_reach(error) from error


def _by_row(split: str, rows: Mapping[str, Mapping[str, float | None]]) -> dict[str, float | None]:
    """Names a trial's metrics. If it serves several rows, the last one's count as its own."""
    values: dict[str, float | None] = {}
    for row, metrics in rows.items():
        own = {f"{split}/{key}": value for key, value in metrics.items()}
        values |= own
        if len(rows) > 1:  # MLflow lists metrics by name, and these sort after `test` and `val`.
            values |= {f"variant/{mlflow_key(row)}/{key}": value for key, value in own.items()}
    return values


def _provenance(sweep: Sweep, revision: Revision) -> dict[str, str]:
    """Returns the tags that say which data and commit a run comes from."""
    tags = {
        "data": sweep.dataset.kind,
        "data_hash": sweep.data["train"],
        "validation_hash": sweep.data["validation"],
        **sweep.dataset.conditions,
    }
    if revision.commit:
        tags |= {"mlflow.source.git.commit": revision.commit, "dirty": str(revision.dirty).lower()}
    return tags


def _with_errors(cells: Mapping[str, Cell], *, papers_sem: bool) -> dict[str, float | None]:
    metrics: dict[str, float | None] = {}
    for name, cell in cells.items():
        key = mlflow_key(name)
        metrics |= {key: None if cell.failed else cell.mean, f"{key}_sem": cell.sem}
        if papers_sem:
            metrics[f"{key}_{PAPERS_SEM}"] = cell.independent_sem
    return metrics


def _log_table(results: Results, trials: Experiment) -> None:
    """Logs a run for each row of the main table, a saved view of them, and a description."""
    sweep, findings, client = results.sweep, results.summary.findings, trials.client
    table = findings.table(sweep.experiment)
    if not (table and table.metrics and table.computed()):
        return
    rows = Experiment(client, trials.name + SUFFIX, ["line"])
    version, now = hash_file(results.summary_path)[:12], time.time()
    own = filter(None, (sweep.row(line.name) for _, line in table.computed()))
    keys = dict.fromkeys([*_SETTINGS, *(key for row in own for key in row.varied)])
    shown: set[str] = set()
    for block, line in table.computed():
        run = rows.open(f"{sweep.id}/{line.name}/{line.trial}", "line", line.title, now)
        settings = flatten(results.trial(line.trial).identity.settings) if line.trial else {}
        notes = [f"{name}: {cell.note}" for name, cell in line.cells.items() if cell.note]
        tags = {"results": version, "data": block.data, "row": line.name}
        tags |= {AVERAGED: str(line.averaged), "note": "; ".join(notes)[:MAX_TAG_VAL_LENGTH]}
        tags |= {"trial_run": trials[line.trial].id} if line.trial else {}
        chosen = {key: settings[key] for key in keys if key in settings}
        run.log_settings(chosen, _provenance(sweep, sweep.revision) | tags)
        metrics = _with_errors(line.cells, papers_sem=table.papers_sem)
        run.log_metrics({f"test/{key}": value for key, value in metrics.items()}, 0)
        scored = any(not cell.failed for cell in line.cells.values())
        run.set_status("FINISHED" if scored else "FAILED", now)
        shown.update(chosen)
    view = _view(table, version, [key for key in keys if key in shown], now)
    client.set_experiment_tag(rows.id, VIEW_TAG, view)
    others = [other for other in findings.tables if other.headline and other.name != table.name]
    tables = [to_note(part) for part in (table, *others) if part.blocks]
    note = _description([*tables, *_previews(client, results, trials[sweep.id].id)])
    for experiment in (rows, trials):
        client.set_experiment_tag(experiment.id, _NOTE_TAG, note)


def _view(table: Table, version: str, settings: Sequence[str], now: float) -> str:
    """Returns a view of these results' rows, as the JSON that MLflow's interface saves."""
    keys = (mlflow_key(metric.name) for metric in table.metrics)
    first, *others = sorted(keys, key=lambda key: key != SORTED_BY)
    columns = {f"metrics.`test/{first}`": 125, f"metrics.`test/{first}_sem`": 150}
    columns |= {f"params.`{key}`": 35 + 8 * max(5, len(key)) for key in settings}
    columns |= {"tags.`data`": 100} | {f"metrics.`test/{name}`": 150 for name in others}
    widths = _PINNED | columns
    state = {
        "searchFilter": f"tags.results = '{version}'",
        "orderByKey": next(iter(columns)),
        "orderByAsc": True,
        "selectedColumns": list(columns),
        "columnOrder": list(widths),
        "columnWidths": widths,
    }
    saved = {"name": "The latest rows", "createdAt": int(1000 * now), "state": json.dumps(state)}
    return json.dumps(saved)


def _previews(client: MlflowClient, results: Results, run_id: str) -> Iterator[str]:
    """Logs a small copy of each figure to the sweep's run, and yields Markdown that shows it."""
    for path in (results.root / name for name in results.summary.files if name.endswith(".png")):
        with Image.open(path) as image:
            image.thumbnail(_PREVIEW_PIXELS)
            client.log_image(run_id, image, f"previews/{path.name}")
        small, full = (
            "get-artifact?" + urlencode({"path": f"{folder}/{path.name}", "run_uuid": run_id})
            for folder in ("previews", "figures")
        )
        yield f"[![]({small})]({full})\n"


def _description(parts: Iterable[str]) -> str:
    """Joins as many of the parts as fit into an experiment's description."""
    text = "Unfold this, with the arrow on the right, for the table with its SEM and the figures.\n"
    for part in parts:
        if len(text) + len(part) < MAX_EXPERIMENT_TAG_VAL_LENGTH:
            text += f"\n{part}"
    return text
