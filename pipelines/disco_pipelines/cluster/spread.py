"""Spreads work that is not training over a cluster's workers."""

import uuid
from collections.abc import Mapping
from functools import cache
from pathlib import Path

from disco_pipelines.cluster.capacity import place_here
from disco_pipelines.cluster.connection import connected, packages_of
from disco_pipelines.cluster.faults import Faults
from disco_pipelines.cluster.ray_tune import run_queue
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.folders import store_root
from disco_pipelines.records.store import Store
from disco_pipelines.search.node_data import share_file
from disco_pipelines.search.queue import Queue
from disco_pipelines.search.remote import Compute, Receipt, RemoteWork


def spread(
    task: Task, parts: Mapping[str, tuple[Compute, Mapping[str, Path]]], out: Path
) -> list[Receipt]:
    """Runs each named part with its input files on a worker, and gathers their files in `out`."""
    store = Store(store_root())
    shared = cache(lambda path: share_file(path, store))
    works = {
        title: RemoteWork(
            uuid.uuid4().hex,
            compute,
            {name: shared(path) for name, path in inputs.items()},
            store,
            task.resources,
        )
        for title, (compute, inputs) in parts.items()
    }
    titles = {work.id: title for title, work in works.items()}

    def on_end(work: RemoteWork) -> None:
        print(titles[work.id], flush=True)

    try:
        with connected(packages_of(task)) as scratch:
            queue, workers = Queue([iter([list(works.values())])]), place_here(task).alone()
            run_queue(queue, workers, task.resources, scratch, Faults(titles), on_end)
        return [work.collect(out) for work in works.values()]
    finally:
        for work in works.values():
            work.tidy()
