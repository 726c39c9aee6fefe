"""The `quick` hand sweep through Ray and MLflow, beside the same trials in a bare pool."""

import atexit
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import FIRST_COMPLETED, ProcessPoolExecutor, wait
from multiprocessing import get_context
from pathlib import Path

import torch
from disco_pipelines.stages.prepare import run as prepare
from harness import Pair

from disco_pipelines.cli.scaffold import create_project
from disco_pipelines.cluster.connection import KEEP_MEMORY
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.folders import store_root
from disco_pipelines.records.store import Store
from disco_pipelines.search.planner import Planner
from disco_pipelines.search.queue import Queue


def sweep(_: int) -> Pair:
    """Each side starts its own processes, has an empty store, and refits on one worker."""
    folder, stores = Path(tempfile.mkdtemp(prefix="disco-bench-")), itertools.count()
    atexit.register(shutil.rmtree, folder)
    create_project(folder)
    os.chdir(folder)
    params = Path("params.yaml")
    params.write_text(params.read_text().replace("refit_workers: null", "refit_workers: 1"))
    prepare(load_task("hand"))

    def run(*command: str, **variables: str) -> dict[str, str | None]:
        store = folder / f"store{next(stores)}"
        variables |= {"DISCO_STORE": str(store), "MLFLOW_TRACKING_URI": f"sqlite:///{store}.db"}
        quiet = subprocess.DEVNULL
        subprocess.run(
            [sys.executable, *command], env=os.environ | variables, stdout=quiet, check=True
        )
        trials = map(Store(store).trial, (path.name for path in store.glob("trials/*")))
        return {t.id: t.weights for t in trials if t}

    def check(found: dict[str, str | None], wanted: dict[str, str | None]) -> None:
        assert found
        assert found == wanted, "the trials or their weights differ"

    stage = "from disco_pipelines.cli import main; main()"
    return Pair(
        "a bare pool of two",
        1 / 1.10,
        lambda: run("-c", stage, "stage", "search", "hand"),
        lambda: run(__file__, **KEEP_MEMORY),
        check,
        repeats=0,
    )


def bare() -> None:
    plan, cpu = Planner(load_task("hand"), Store(store_root())), torch.device("cpu")
    queue, running = Queue(plan.streams()), {}
    with ProcessPoolExecutor(2, get_context("spawn")) as pool:
        while not queue.finished:
            while len(running) < 2 and (runner := queue.take()):
                running[pool.submit(runner.run, cpu)] = runner
            for ended in wait(running, return_when=FIRST_COMPLETED).done:
                ended.result()
                queue.end(running.pop(ended).id)
        if refit := plan.add_refit():
            pool.submit(refit.run, cpu).result()


if __name__ == "__main__":
    bare()
