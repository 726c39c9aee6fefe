"""An experiment's table in MLflow: a run for each row, a saved view of them, and a description.

The rows have an MLflow experiment of their own, since a trial may serve several, and a baseline
has none.
"""

import json
import tempfile
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from urllib.parse import urlencode

from mlflow import MlflowClient
from mlflow.utils.validation import MAX_EXPERIMENT_TAG_VAL_LENGTH, MAX_TAG_VAL_LENGTH
from PIL import Image

from disco_pipelines.evidence.render import AVERAGED, to_note
from disco_pipelines.records.hashes import hash_file
from disco_pipelines.records.names import mlflow_key
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import flatten
from disco_pipelines.records.tables import Table
from disco_pipelines.tracking.run import Experiment, provenance, with_errors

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


def log_table(client: MlflowClient, results: Results, trials: Experiment) -> None:
    sweep, findings = results.sweep, results.summary.findings
    table = findings and findings.table(sweep.experiment)
    if not (findings and table and table.metrics and table.computed()):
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
        run.describe(chosen, provenance(sweep, sweep.revision) | tags)
        metrics = with_errors(line.cells, papers_sem=table.papers_sem)
        run.update({f"test/{key}": value for key, value in metrics.items()}, 0)
        scored = any(not cell.failed for cell in line.cells.values())
        run.set_status("FINISHED" if scored else "FAILED", now)
        shown.update(chosen)
    view = _view(table, version, [key for key in keys if key in shown], now)
    client.set_experiment_tag(rows.id, VIEW_TAG, view)
    others = [each for each in findings.tables if each.headline and each.name != table.name]
    tables = [to_note(each) for each in (table, *others) if each.blocks]
    note = _description([*tables, *_previews(client, results, trials[sweep.id].id)])
    for experiment in (rows, trials):
        client.set_experiment_tag(experiment.id, _NOTE_TAG, note)


def _view(table: Table, version: str, settings: Sequence[str], now: float) -> str:
    """The rows of these results, in the form in which the interface saves a view."""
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
        with Image.open(path) as image, tempfile.TemporaryDirectory() as scratch:
            image.thumbnail(_PREVIEW_PIXELS)
            image.save(preview := Path(scratch, path.name))
            client.log_artifact(run_id, str(preview), "previews")
        small, full = (
            "get-artifact?" + urlencode({"path": f"{folder}/{path.name}", "run_uuid": run_id})
            for folder in ("previews", "figures")
        )
        yield f"[![]({small})]({full})\n"


def _description(parts: Iterable[str]) -> str:
    """As many of the parts as fit."""
    text = "Unfold this, with the arrow on the right, for the table with its SEM and the figures.\n"
    for part in parts:
        if len(text) + len(part) < MAX_EXPERIMENT_TAG_VAL_LENGTH:
            text += f"\n{part}"
    return text
