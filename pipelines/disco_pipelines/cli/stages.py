"""`disco stage`: the commands in `dvc.yaml`."""

import json
import os
import sys
from typing import Annotated, Any

import typer

from disco.errors import InputError

ONLY, OVERRIDES = "DISCO_ONLY", "DISCO_OVERRIDES"
"""The variables that carry `--only`, and `--set` as JSON, through DVC to its stages."""
INTERRUPTED = "DISCO_INTERRUPTED"
"""Set for a stage that DVC was about to start at a Ctrl-C, and that has so missed the signal."""

app = typer.Typer(help="The stages that `dvc repro` runs.", no_args_is_help=True)


@app.callback()
def _unless_interrupted() -> None:
    if os.environ.get(INTERRUPTED):
        raise typer.Exit(130)


@app.command()
def fingerprint() -> None:
    """Check params.yaml and the resources, and hash each stage's settings, code and sources."""
    from disco_pipelines.stages import fingerprint, links

    links.allow_linked_outputs()
    fingerprint.run(_only(), _overrides())


@app.command()
def data(experiment: Annotated[str, typer.Argument(help="Its name in params.yaml.")]) -> None:
    """Find or download an experiment's raw data, and write its splits as HDF5."""
    # Beside another stage, torch's threads would spin, and take several times as long.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    from disco_pipelines.definition.tasks import load_task
    from disco_pipelines.records.messages import explain_fully
    from disco_pipelines.stages import data

    own = {key: value for key, value in _overrides().items() if key.startswith(f"{experiment}.")}
    task = load_task(experiment, overrides=own)
    try:
        data.run(task)
    except Exception as error:
        raise InputError(explain_fully(error)) from error


@app.command()
def run() -> None:
    """Train and score what the store lacks, then write the tables, MLflow's runs and the report."""
    from disco_pipelines.cli.terminal import Terminal
    from disco_pipelines.definition.tasks import load_tasks
    from disco_pipelines.evidence.overview import describe_ending
    from disco_pipelines.records.folders import PARAMS, results_folder, state_folder, store_root
    from disco_pipelines.records.messages import explain
    from disco_pipelines.records.params import selected_profile
    from disco_pipelines.records.store import Store
    from disco_pipelines.search.events import Events
    from disco_pipelines.search.progress import Progress
    from disco_pipelines.stages import report, run
    from disco_pipelines.tracking.live import Mirror

    os.environ.setdefault("MPLBACKEND", "agg")  # Figures are drawn in a thread.
    tasks, profile = load_tasks(only=_only(), overrides=_overrides()), selected_profile(PARAMS)
    store, events, folder = Store(store_root()), Events(), results_folder(profile)
    progress, mirror = Progress(store, profile, list(tasks), _overrides()), Mirror(store, events)
    log = state_folder() / "logs" / f"{progress.id}.log"
    print(f"Running {', '.join(tasks)} under the profile {profile}. The log is {log}", flush=True)
    with progress, Terminal(progress, log) as terminal, mirror:
        events.listeners += [progress, terminal, mirror]
        failures = run.run(tasks.values(), store, progress.id, events)
        done = [name for name, each in progress.status().experiments.items() if each.published]
        digest = report.write(profile) if done else None
    if any(store.logs(progress.id).glob("*")):
        print(f"What the models printed, with any traceback, is in {store.logs(progress.id)}")
    if done:
        print(*describe_ending(folder, done), sep="\n\n", flush=True)
    if digest and not mirror.error:
        report.log(profile, digest)
    for name, reason in failures.items():
        print(f"Error: {name}: {reason}", file=sys.stderr)
    if mirror.error:
        raise InputError(explain(mirror.error))
    if failures:
        print("Fix that, and run it again. No finished trial is repeated.", file=sys.stderr)
        raise typer.Exit(2)


@app.command()
def report() -> None:
    """Audit the results, and write the HTML report again."""
    from disco_pipelines.records.folders import PARAMS, results_folder
    from disco_pipelines.records.params import selected_profile
    from disco_pipelines.records.results import REPORT
    from disco_pipelines.stages import report

    profile = selected_profile(PARAMS)
    digest = report.write(profile)
    print(f"The report is {(results_folder(profile) / REPORT).resolve()}", flush=True)
    report.log(profile, digest)


def _only() -> str | None:
    return os.environ.get(ONLY) or None


def _overrides() -> dict[str, Any]:
    return json.loads(os.environ.get(OVERRIDES) or "{}")
