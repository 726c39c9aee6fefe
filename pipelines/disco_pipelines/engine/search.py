"""The stage `search`: train the rows' trials, select on validation, and refit the winner."""

import itertools
import shutil
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from disco_pipelines.engine.capacity import Capacity
from disco_pipelines.engine.cluster import connected
from disco_pipelines.engine.code import reach
from disco_pipelines.engine.faults import Faults
from disco_pipelines.engine.group import run_alone
from disco_pipelines.engine.job import Job
from disco_pipelines.engine.launch import run_queue
from disco_pipelines.engine.mirror import Mirror
from disco_pipelines.engine.nodes import share
from disco_pipelines.engine.plan import Plan
from disco_pipelines.engine.project import Task, store_root
from disco_pipelines.engine.queue import Queue
from disco_pipelines.engine.quiet import cluster_address
from disco_pipelines.engine.records import Sweep
from disco_pipelines.engine.storage import copy
from disco_pipelines.engine.store import Store
from disco_pipelines.evidence.results import Results


def search(task: Task) -> None:
    store = Store(store_root())
    plan = Plan(task, store)
    queue, sweep = Queue(plan.streams()), plan.sweep
    count, known, faults = itertools.count(1), len(sweep.names), Faults(sweep.names)
    _announce(plan, store)

    with ExitStack() as stack:

        @cache
        def cluster() -> Path:
            if cluster_address():
                share(task.data, sweep.data, store)
            scratch = stack.enter_context(connected(_packages(task)))
            if not cluster_address() and any(row.refit for row in plan.rows):
                # A refit that cannot fit is refused now, not after all trials.
                Capacity(task.resources, "refit_workers").count_trials()
            return scratch

        def record() -> None:
            store.save_sweep(sweep)
            mirror.update(sweep)

        def on_end(job: Job) -> None:
            nonlocal known
            print(f"[{next(count)}] {_outcome(job, sweep)}", flush=True)
            mirror.note_end(job.id)
            if len(sweep.names) > known:
                known = len(sweep.names)
                record()

        mirror = stack.enter_context(Mirror(sweep, store, queue.running))
        record()
        if not queue.finished:
            run_queue(queue, task.resources, cluster(), faults, on_end)
        if (refit := plan.add_refit()) and not refit.is_done():
            record()
            queue.running.add(refit.id)
            print(f"Refitting on {task.resources.refit_workers} worker(s)", flush=True)
            run_alone(refit, "refit_workers", cluster(), faults)
            print(f"Done with the {_outcome(refit, sweep)}", flush=True)
        plan.finish()
        record()
    _copy_out(sweep, store, Results(task.results))


def _packages(task: Task) -> list[str]:
    """This project's, and those of the user's own experiment."""
    parts = filter(callable, vars(task.experiment).values())
    return sorted({name.partition(".")[0] for name in reach(search, *parts).modules})


def _announce(plan: Plan, store: Store) -> None:
    for row in (row for row in plan.rows if row.warning):
        print(f"Warning: {row.warning}", file=sys.stderr)
    stopped = {
        each.trials[0] for row in plan.sweep.rows for each in row.configurations if each.stopped_at
    }
    stored = sum(bool(each in stopped or store.ended(each)) for each in plan.jobs)
    total, unknown = len(plan.jobs), plan.count_unknown()
    more = f", then up to {unknown} that depend on these" if unknown else ""
    print(f"{total} trials: {stored} in the store, {total - stored} to train{more}", flush=True)


def _outcome(job: Job, sweep: Sweep) -> str:
    trial = job.store.trial(job.id)
    assert trial is not None
    if trial.error:
        return f"{sweep.names[job.id]}: FAILED, {trial.error}"
    words = [f"{trial.seconds:.0f} s"]
    if job.scorings:
        words.append(f"validation {job.criterion} {job.curve()[-1]:.4g}")
    if trial.status == "stopped":
        words.append(f"stopped early after epoch {len(trial.epochs)}")
    return f"{sweep.names[job.id]}: {', '.join(words)}"


def _copy_out(sweep: Sweep, store: Store, results: Results) -> None:
    """Every trial's record, and the weights that will meet the test split."""
    shutil.rmtree(results.sweep_path.parent, ignore_errors=True)
    tested = {trial_id for row in sweep.rows for trial_id in row.seeds}
    for trial in filter(None, map(store.trial, sweep.names)):
        trial.write(results.trial_path(trial.id))
        if trial.id in tested:
            copy(store.weights(trial.id, trial.weights), results.weights_path(trial.id))
    sweep.write(results.sweep_path)
