"""Train a trial of each family on two workers, on the cluster at RAY_ADDRESS."""

import json

from disco.training.checkpoints import Checkpoints
from disco_pipelines.cluster.connection import connected
from disco_pipelines.cluster.faults import Faults
from disco_pipelines.cluster.ray_train import run_alone
from disco_pipelines.cluster.ray_tune import run_queue
from disco_pipelines.definition.tasks import load_task
from disco_pipelines.records.folders import store_root
from disco_pipelines.records.store import Store
from disco_pipelines.search.node_data import share
from disco_pipelines.search.placement import Workers
from disco_pipelines.search.planner import Planner
from disco_pipelines.search.queue import Queue

# The trial's test has Ray Train refit a DISCO and a structured model, outside Tune.
IN_TUNE = [("hand", "disco_gamma0.5"), ("words", "layers1_order2_joint")]
ALONE = [("hand", "cgan"), ("segmentation", "joint_pretrained")]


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
    plan = Planner(task, store)
    share(task.data, plan.sweep.data, store)
    (row,) = [row for row in plan.rows if row.name == name]
    return plan._add(row, None, row.candidates[0])


if __name__ == "__main__":
    store = Watched(store_root())
    tuned, alone = ([first_runner(*each, store) for each in rows] for rows in (IN_TUNE, ALONE))
    faults = Faults({runner.id: runner.id for runner in tuned + alone})
    workers = Workers(count=2, cpus=1, gpus=0)
    with connected(["disco", "disco_pipelines"]) as scratch:
        run_queue(Queue([iter([tuned])]), workers, tuned[0].resources, scratch, faults, print)
        for runner in alone:
            run_alone(runner, lambda: workers, scratch, faults)
