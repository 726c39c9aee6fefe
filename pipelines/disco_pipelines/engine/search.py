"""The stage `search`: train the grid, select on validation, and refit the winner."""

import shutil
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from disco_pipelines.engine.cluster import check_capacity, local_cluster
from disco_pipelines.engine.launch import run_grid, run_shared
from disco_pipelines.engine.plan import Plan
from disco_pipelines.engine.project import Task, store_folder
from disco_pipelines.engine.records import Sweep
from disco_pipelines.engine.store import Store
from disco_pipelines.engine.tracking import follow
from disco_pipelines.evidence.results import Results


def search(task: Task) -> None:
    store = Store(store_folder())
    plan = Plan(task, store)
    sweep = plan.sweep
    pending = {trial_id: job for trial_id, job in plan.jobs.items() if not job.is_done()}
    untrained = sum(store.ended(trial_id) is None for trial_id in pending)
    total = len(plan.jobs)
    print(f"{total} trials: {total - untrained} in the store, {untrained} to train", flush=True)

    with ExitStack() as stack:

        @cache
        def cluster() -> Path:
            scratch = stack.enter_context(local_cluster())
            check_capacity(
                task.resources, task.resources.refit_workers if plan.wants_refit() else 1
            )
            return scratch

        publish = stack.enter_context(follow(sweep, store))
        store.save_sweep(sweep)
        if pending:
            counts = iter([f"[{count + 1}/{len(pending)}]" for count in range(len(pending))])
            run_grid(pending, cluster(), lambda ended: _report(next(counts), ended, sweep, store))
        plan.select()
        if (refit := plan.add_refit()) and not refit.is_done():
            publish(sweep)
            print(f"Refitting on {task.resources.refit_workers} worker(s)", flush=True)
            run_shared(refit, cluster())
            _report("Done with the", refit.id, sweep, store)
        plan.finish()
        store.save_sweep(sweep)
        publish(sweep)
    _copy_out(sweep, store, Results(task.results))


def _report(lead: str, trial_id: str, sweep: Sweep, store: Store) -> None:
    trial = store.trial(trial_id)
    assert trial is not None
    outcome = f"FAILED, {trial.error}" if trial.error else f"{trial.seconds:.0f} s"
    if not trial.error and (loss := trial.epochs[-1].get("validation", {}).get(sweep.criterion)):
        outcome += f", validation {sweep.criterion} {loss:.4g}"
    print(f"{lead} {sweep.names[trial_id]}: {outcome}", flush=True)


def _copy_out(sweep: Sweep, store: Store, results: Results) -> None:
    """Every trial's record, and the weights that will meet the test split."""
    shutil.rmtree(results.sweep_path.parent, ignore_errors=True)
    for trial in filter(None, map(store.trial, sweep.names)):
        trial.write(results.trial_path(trial.id))
    for trial_id in {trial_id for row in sweep.rows for trial_id in row.seeds}:
        shutil.copyfile(store.weights(trial_id), results.weights_path(trial_id))
    sweep.write(results.sweep_path)
