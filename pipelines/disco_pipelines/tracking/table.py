"""An experiment's table in MLflow: a run for each row, a saved view of them, and a description.

The rows have an MLflow experiment of their own, since a trial may serve several, and a baseline
has none.
"""

import json
import time
from collections.abc import Sequence
from pathlib import PurePath
from urllib.parse import urlencode

from mlflow import MlflowClient
from mlflow.utils.validation import MAX_EXPERIMENT_TAG_VAL_LENGTH

from disco_pipelines.evidence.render import to_note
from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import flatten
from disco_pipelines.records.tables import Table
from disco_pipelines.tracking.run import Experiment, provenance, with_errors

SUFFIX, VIEW = "-table", "rows"
VIEW_TAG = f"mlflow.sharedViewState.{VIEW}"
SORTED_BY = "prob_loss"

_NOTE_TAG = "mlflow.note.content"
_SETTINGS = ("gamma", "beta", "C")
"""These are columns wherever a row has them, as are any others that a search varied."""


def log_table(client: MlflowClient, results: Results, trials: Experiment) -> None:
    sweep, findings = results.sweep, results.summary.findings
    table = findings and findings.table(sweep.experiment)
    if not (findings and table and table.metrics and table.computed()):
        return
    rows = Experiment(client, trials.name + SUFFIX, ["line"])
    version, now = hash_file(results.summary_path)[:12], time.time()
    keys = dict.fromkeys([*_SETTINGS, *(key for row in sweep.rows for key in row.varied)])
    shown: set[str] = set()
    for block, line in table.computed():
        run = rows.open(f"{sweep.id}/{line.name}/{line.trial}", "line", line.title, now)
        settings = flatten(results.trial(line.trial).identity.settings) if line.trial else {}
        tags = {"results": version, "data": block.data, "row": line.name}
        tags |= {"trial_run": trials[line.trial].id} if line.trial else {}
        chosen = {key: settings[key] for key in keys if key in settings}
        run.describe(chosen, provenance(sweep, sweep.revision) | tags)
        run.update({f"test/{name}": each for name, each in with_errors(line.cells).items()}, 0)
        run.set_status("FINISHED" if line.cells else "FAILED", now)
        shown.update(chosen)
    view = _view(table, version, [key for key in keys if key in shown], now)
    client.set_experiment_tag(rows.id, VIEW_TAG, view)
    others = [each for each in findings.tables if each.headline and each.name != table.name]
    note = _description([table, *others], results, trials[sweep.id].id)
    for experiment in (rows, trials):
        client.set_experiment_tag(experiment.id, _NOTE_TAG, note)


def _view(table: Table, version: str, settings: Sequence[str], now: float) -> str:
    """The rows of these results, in the form in which the interface saves a view."""
    first, *others = sorted((m.name for m in table.metrics), key=lambda name: name != SORTED_BY)
    columns = [f"metrics.`test/{first}`", f"metrics.`test/{first}_sem`"]
    columns += [*(f"params.`{key}`" for key in settings), "tags.`data`"]
    columns += (f"metrics.`test/{name}`" for name in others)
    state = {
        "searchFilter": f"tags.results = '{version}'",
        "orderByKey": columns[0],
        "orderByAsc": True,
        "selectedColumns": columns,
    }
    saved = {"name": "The latest rows", "createdAt": int(1000 * now), "state": json.dumps(state)}
    return json.dumps(saved)


def _description(tables: Sequence[Table], results: Results, run_id: str) -> str:
    """Markdown with the tables, then the figures among that run's artifacts, as far as they fit."""
    parts = [to_note(table) for table in tables if table.blocks]
    for path in (each for each in map(PurePath, results.summary.files) if each.suffix == ".png"):
        query = urlencode({"path": f"figures/{path.name}", "run_uuid": run_id})
        parts.append(f"![](get-artifact?{query})\n")
    text = "The latest results' table, with its standard errors, and their figures:\n"
    for part in parts:
        if len(text) + len(part) < MAX_EXPERIMENT_TAG_VAL_LENGTH:
            text += f"\n{part}"
    return text
