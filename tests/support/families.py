"""Train a trial of each family on two workers, on the cluster at RAY_ADDRESS."""

import json

from disco.training.checkpoints import Checkpoints
from disco_pipelines.engine.cluster import connected
from disco_pipelines.engine.faults import Faults
from disco_pipelines.engine.group import run_alone
from disco_pipelines.engine.launch import run_queue
from disco_pipelines.engine.nodes import share
from disco_pipelines.engine.plan import Plan
from disco_pipelines.engine.project import load_task, store_root
from disco_pipelines.engine.queue import Queue
from disco_pipelines.engine.store import Store

# The job's test has Ray Train refit a DISCO and a structured model, outside Tune.
IN_TUNE = [("hand", "disco_gamma0.5"), ("words", "layers1_order2_joint")]
ALONE = [("hand", "cgan"), ("segmentation", "joint_pretrained")]


class Watched(Store):
    """Keeps the last checkpoint's losses, before the trial's end removes it."""

    def save_end(self, trial, weights):
        losses = Checkpoints(self.checkpoints(trial.id)).latest()["losses"].tolist()
        (self.root / f"{trial.id}.json").write_bytes(json.dumps(losses).encode())
        return super().save_end(trial, weights)

    def losses(self, job):
        return json.loads((self.root / f"{job.id}.json").read_bytes())


def first_job(experiment, name, store):
    """From random weights, whatever its row starts from."""
    task = load_task(experiment)
    plan = Plan(task, store)
    share(task.data, plan.sweep.data, store)
    (row,) = [row for row in plan.rows if row.name == name]
    return plan._add(row, None, row.candidates[0])


if __name__ == "__main__":
    store = Watched(store_root())
    tuned, alone = ([first_job(*each, store) for each in rows] for rows in (IN_TUNE, ALONE))
    faults = Faults({job.id: job.id for job in tuned + alone})
    with connected(["disco", "disco_pipelines"]) as scratch:
        run_queue(Queue([iter([tuned])]), tuned[0].resources, scratch, faults, print)
        for job in alone:
            run_alone(job, "workers", scratch, faults)
