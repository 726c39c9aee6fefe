"""The stage `search`: train the rows' trials, select on validation, and refit the winner."""

import itertools
import shutil
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from disco_pipelines.engine.cluster import check_capacity, local_cluster
from disco_pipelines.engine.job import Job
from disco_pipelines.engine.launch import run_queue, run_shared
from disco_pipelines.engine.plan import Plan
from disco_pipelines.engine.project import Task, store_folder
from disco_pipelines.engine.queue import Queue
from disco_pipelines.engine.records import Sweep
from disco_pipelines.engine.store import Store
from disco_pipelines.engine.tracking import follow
from disco_pipelines.evidence.results import Results


def search(task: Task) -> None:
    store = Store(store_folder())
    plan = Plan(task, store)
    queue, sweep = Queue(plan.streams()), plan.sweep
    count, known = itertools.count(1), len(sweep.names)
    _announce(plan, store)

    with ExitStack() as stack:

        @cache
        def cluster() -> Path:
            scratch = stack.enter_context(local_cluster())
            refits = any(row.refit for row in plan.rows)
            check_capacity(task.resources, task.resources.refit_workers if refits else 1)
            return scratch

        def record() -> None:
            store.save_sweep(sweep)
            publish(sweep)

        def on_end(job: Job) -> None:
            nonlocal known
            print(f"[{next(count)}] {_outcome(job, sweep)}", flush=True)
            if len(sweep.names) > known:
                known = len(sweep.names)
                record()

        publish = stack.enter_context(follow(sweep, store))
        record()
        if not queue.finished:
            run_queue(queue, task.resources, cluster(), on_end)
        if (refit := plan.add_refit()) and not refit.is_done():
            record()
            print(f"Refitting on {task.resources.refit_workers} worker(s)", flush=True)
            run_shared(refit, cluster())
            print(f"Done with the {_outcome(refit, sweep)}", flush=True)
        plan.finish()
        record()
    _copy_out(sweep, store, Results(task.results))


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
    for trial in filter(None, map(store.trial, sweep.names)):
        trial.write(results.trial_path(trial.id))
    for trial_id in {trial_id for row in sweep.rows for trial_id in row.seeds}:
        shutil.copyfile(store.weights(trial_id), results.weights_path(trial_id))
    sweep.write(results.sweep_path)
