"""The stage `search`: train the rows' trials, select on validation, and refit the winner."""

import shutil
import sys
from contextlib import ExitStack
from functools import cache
from pathlib import Path

from disco_pipelines.cluster.capacity import live_nodes, place_here
from disco_pipelines.cluster.connection import connected, packages_of
from disco_pipelines.cluster.faults import Faults
from disco_pipelines.cluster.ray_train import run_alone
from disco_pipelines.cluster.ray_tune import run_queue
from disco_pipelines.cluster.requests import check_requests
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.folders import store_root
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.records.results import Results
from disco_pipelines.records.storage import copy
from disco_pipelines.records.store import Store
from disco_pipelines.records.trials import Sweep
from disco_pipelines.search.node_data import share
from disco_pipelines.search.placement import Workers, place_refit
from disco_pipelines.search.planner import Planner
from disco_pipelines.search.queue import Queue, Stream
from disco_pipelines.search.runner import Runner
from disco_pipelines.tracking.live import Mirror


def run(task: Task) -> None:
    store = Store(store_root())
    planner = Planner(task, store)
    sweep, faults = planner.sweep, Faults(planner.sweep.names)
    ended: set[str] = set()
    recorded = 0

    with ExitStack() as stack:

        @cache
        def cluster() -> tuple[Path, Workers]:
            if cluster_address():
                share(task.data, sweep.data, store)
            else:  # A refit that cannot fit is refused now, not after all trials.
                check_requests([task])
            scratch, workers = stack.enter_context(connected(packages_of(task))), place_here(task)
            at_once = workers.count_trials(live_nodes())
            print(f"A trial has {workers.count} worker(s) of {workers}; {at_once} fit at once.")
            return scratch, workers

        refit = cache(planner.add_refit)

        def refit_workers() -> Workers:
            usual = cluster()[1]
            return place_refit(task, usual, live_nodes())

        def refit_among_the_trials() -> Stream:
            """With workers like theirs, it need not wait for new processes."""
            while not planner.decided:
                yield ()
            if (last := refit()) and not last.is_done() and refit_workers() == cluster()[1]:
                yield [last]

        def record() -> None:
            nonlocal recorded
            recorded = len(sweep.names)
            store.save_sweep(sweep)
            mirror.update(sweep)
            for line in planner.earlier.announcements():
                print(line, flush=True)

        def on_end(runner: Runner) -> None:
            ended.add(runner.id)
            left = len(planner.runners.keys() - stored - ended) + planner.count_unknown()
            print(f"[{len(ended)}/{len(ended) + left}] {_outcome(runner, sweep)}", flush=True)
            mirror.note_end(runner.id)
            if len(sweep.names) > recorded:
                record()

        queue = Queue([*planner.streams(), refit_among_the_trials()])
        stored = _announce(planner, store)
        mirror = stack.enter_context(Mirror(sweep, store, queue.running))
        record()
        if not queue.finished:
            scratch, workers = cluster()
            run_queue(queue, workers, task.resources, scratch, faults, on_end)
        if (last := refit()) and not last.is_done():
            record()
            queue.running.add(last.id)
            print(f"Refitting on {refit_workers().count} worker(s)", flush=True)
            run_alone(last, refit_workers, cluster()[0], faults)
            print(f"Done with the {_outcome(last, sweep)}", flush=True)
        planner.finish()
        record()
    copy_out(sweep, store, Results(task.results))


def _announce(planner: Planner, store: Store) -> set[str]:
    """Returns the trials that are in the store."""
    for row in (row for row in planner.rows if row.warning):
        print(f"Warning: {row.warning}", file=sys.stderr)
    stopped = {
        each.trials[0]
        for row in planner.sweep.parts()
        for each in row.configurations
        if each.stopped_at
    }
    stored = {each for each in planner.runners if each in stopped or store.ended(each)}
    total, done, unknown = len(planner.runners), len(stored), planner.count_unknown()
    more = f", then up to {unknown} that depend on these" if unknown else ""
    print(f"{total} trials: {done} in the store, {total - done} to train{more}", flush=True)
    if kept := len(planner.sweep.kept):
        print(f"{kept} of those in the store are kept from other code, by resources.keep_trials.")
    return stored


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
