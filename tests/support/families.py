"""Train a trial of each family on two workers, on the cluster at RAY_ADDRESS."""

import json

from disco.training.checkpoints import Checkpoints
from disco_pipelines.cluster.executor import run_on_ray
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.execution.executor import Dispatcher
from disco_pipelines.execution.node_data import share
from disco_pipelines.execution.queue import Queue
from disco_pipelines.records.project import store_root
from disco_pipelines.records.store import Store
from disco_pipelines.search.planner import Planner

ROWS = {
    "hand": ["disco_gamma0.5", "cgan"],
    "words": ["layers1_order2_joint"],
    "segmentation": ["joint_pretrained"],
}


class Watched(Store):
    """Keeps the last checkpoint's losses, before the trial's end removes it."""

    def save_end(self, trial, weights):
        losses = Checkpoints(self.checkpoints(trial.id)).latest()["losses"].tolist()
        (self.root / f"{trial.id}.json").write_bytes(json.dumps(losses).encode())
        return super().save_end(trial, weights)

    def losses(self, runner):
        return json.loads((self.root / f"{runner.id}.json").read_bytes())


def first_runner(experiment, name, store):
    """From random weights, whatever its row starts from."""
    task = load_task(experiment)
    plan = Planner.of(task, store)
    share(task.data, plan.sweep.data, store)
    (row,) = [row for row in plan.rows if row.name == name]
    return plan._add(row, None, row.candidates[0])


if __name__ == "__main__":
    store, queue = Watched(store_root()), Queue(lambda _: None)
    for name, rows in ROWS.items():
        queue.add(load_task(name), [iter([[first_runner(name, row, store) for row in rows]])])
    run_on_ray(Dispatcher(queue, store, "families"))
    assert queue.failures == {}, queue.failures
