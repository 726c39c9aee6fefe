"""The stage `search`: train the rows' trials, select on validation, and refit the winner."""

import itertools
import shutil
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any

from disco_pipelines.cluster.capacity import Capacity
from disco_pipelines.cluster.connection import connected
from disco_pipelines.cluster.faults import Faults
from disco_pipelines.cluster.ray_train import run_alone
from disco_pipelines.cluster.ray_tune import run_queue
from disco_pipelines.definition.imports import reach
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.folders import store_root
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.records.results import Results
from disco_pipelines.records.storage import copy
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Sweep
from disco_pipelines.search.node_data import share
from disco_pipelines.search.planner import Planner
from disco_pipelines.search.queue import Queue
from disco_pipelines.search.runner import Runner
from disco_pipelines.tracking.live import Mirror


def run(task: Task) -> None:
    store = Store(store_root())
    planner = Planner(task, store)
    queue, sweep = Queue(planner.streams()), planner.sweep
    count, known, faults = itertools.count(1), len(sweep.names), Faults(sweep.names)
    _announce(planner, store)

    with ExitStack() as stack:

        @cache
        def cluster() -> Path:
            if cluster_address():
                share(task.data, sweep.data, store)
            scratch = stack.enter_context(connected(_packages(task)))
            if not cluster_address() and any(row.refit for row in planner.rows):
                # A refit that cannot fit is refused now, not after all trials.
                Capacity(task.resources, "refit_workers").count_trials()
            return scratch

        def record() -> None:
            store.save_sweep(sweep)
            mirror.update(sweep)
            for line in planner.earlier.announcements():
                print(line, flush=True)

        def on_end(runner: Runner) -> None:
            nonlocal known
            print(f"[{next(count)}] {_outcome(runner, sweep)}", flush=True)
            mirror.note_end(runner.id)
            if len(sweep.names) > known:
                known = len(sweep.names)
                record()

        mirror = stack.enter_context(Mirror(sweep, store, queue.running))
        record()
        if not queue.finished:
            run_queue(queue, task.resources, cluster(), faults, on_end)
        if (refit := planner.add_refit()) and not refit.is_done():
            record()
            queue.running.add(refit.id)
            print(f"Refitting on {task.resources.refit_workers} worker(s)", flush=True)
            run_alone(refit, "refit_workers", cluster(), faults)
            print(f"Done with the {_outcome(refit, sweep)}", flush=True)
        planner.finish()
        record()
    copy_out(sweep, store, Results(task.results))


def _packages(task: Task) -> list[str]:
    """The packages that a cluster's nodes need: this project's, and the user's own."""
    parts: list[Any] = [*filter(callable, vars(task.experiment).values()), task.definition]
    return sorted({name.partition(".")[0] for name in reach(run, *parts).modules})


def _announce(planner: Planner, store: Store) -> None:
    for row in (row for row in planner.rows if row.warning):
        print(f"Warning: {row.warning}", file=sys.stderr)
    stopped = {
        each.trials[0]
        for row in planner.sweep.rows
        for each in row.configurations
        if each.stopped_at
    }
    stored = sum(bool(each in stopped or store.ended(each)) for each in planner.runners)
    total, unknown = len(planner.runners), planner.count_unknown()
    more = f", then up to {unknown} that depend on these" if unknown else ""
    print(f"{total} trials: {stored} in the store, {total - stored} to train{more}", flush=True)
    if kept := len(planner.sweep.kept):
        print(f"{kept} of those in the store are kept from other code, by resources.keep_trials.")


def _outcome(runner: Runner, sweep: Sweep) -> str:
    trial = runner.store.trial(runner.id)
    assert trial is not None
    if trial.error:
        return f"{sweep.names[runner.id]}: FAILED, {trial.error}"
    words = [f"{trial.seconds:.0f} s"]
    if runner.scorings:
        words.append(f"validation {runner.criterion} {runner.curve()[-1]:.4g}")
    if trial.status == "stopped":
        words.append(f"stopped early after epoch {len(trial.epochs)}")
    return f"{sweep.names[runner.id]}: {', '.join(words)}"


def copy_out(sweep: Sweep, store: Store, results: Results) -> None:
    """Copies every trial's record into the results, and the weights that will be tested."""
    shutil.rmtree(results.sweep_path.parent, ignore_errors=True)
    tested = {trial_id for row in sweep.rows for trial_id in row.seeds}
    for trial in filter(None, map(store.trial, sweep.names)):
        trial.write(results.trial_path(trial.id))
        if trial.id in tested:
            copy(store.weights(trial.id, trial.weights), results.weights_path(trial.id))
    sweep.write(results.sweep_path)
