"""What the pipeline itself costs for a trial: `python benchmarks/sweep.py [TRIALS]`.

It runs the stage `run` over trials of a single step, and prints the time and the driver's memory
as it goes. RAY_ADDRESS, DISCO_STORE and MLFLOW_TRACKING_URI apply as in any run.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil
import torch
from torch import Tensor, nn

from disco.training.batches import Batch
from disco.training.noise import Noise
from disco.training.recipe import Recipe
from disco_pipelines.api import Axes, Descent, Experiment, Row, Settings
from disco_pipelines.experiments.toy.data import MixtureSettings, prepare, stand_in
from disco_pipelines.records.project import store_root
from disco_pipelines.records.store import Store


class Trivial(Settings):
    data: MixtureSettings
    trials: int


class Centre(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.centre = nn.Parameter(torch.randn(2))

    def forward(self, batch: Batch, _: Noise) -> Tensor:
        return (batch["point"] - self.centre).norm(dim=1)


class CentreTrial(Descent):
    def build(self) -> Centre:
        return Centre()


def rows(settings: Trivial) -> list[Row]:
    trial = CentreTrial(seed=0, C=0, training=Recipe(epochs=1))
    return [Row.of("centre", trial, Axes(C=list(range(settings.trials))))]


def score(model: Centre, batch: Batch, noise: Noise, _: Settings) -> Batch:
    return {"prob_loss": model(batch, noise)}


EXPERIMENT = Experiment(Trivial, prepare=prepare, score=score, stand_in=stand_in, rows=rows)


def measure(trials: int, folder: Path) -> None:
    data = {
        "components": [{"weight": 1, "mean": [0, 0], "std": [1, 1]}],
        "points": {"train": 8, "validation": 8, "test": 8},
        "seed": time.time_ns(),  # So that a shared store has none of these trials.
    }
    params = {
        "profile": "benchmark",
        "profiles": {"benchmark": None},
        "experiments": {"trivial": "sweep:EXPERIMENT"},
        "trivial": {"data": data, "trials": trials},
    }
    (folder / "params.yaml").write_text(json.dumps(params))
    env = os.environ | {"PYTHONPATH": str(Path(__file__).resolve().parent)}
    subprocess.run(["disco", "stage", "data", "trivial"], cwd=folder, env=env, check=True)
    os.chdir(folder)
    store, began, marks = Store(store_root()), time.time(), []
    with subprocess.Popen(["disco", "stage", "run"], env=env, stdout=subprocess.DEVNULL) as driver:
        while driver.poll() is None:
            megabytes = psutil.Process(driver.pid).memory_info().rss / 2**20
            time.sleep(1)
            statuses = [status for status in store.statuses(1) if status.started > began]
            count = statuses[0].count("done") if statuses else 0
            if count and (not marks or count - marks[-1][1] >= trials / 10):
                marks.append((statuses[0].updated, count))
                if len(marks) > 1:
                    pace = (marks[-1][0] - marks[-2][0]) / (count - marks[-2][1])
                    print(f"{count:>6} trials{1000 * pace:7.0f} ms each{megabytes:7.0f} MB")
    print(
        f"{time.time() - began:.0f} s in all. The first trial ended by {marks[0][0] - began:.0f} s"
    )
    sys.exit(driver.returncode)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(int(sys.argv[1]) if sys.argv[1:] else 1000, Path(scratch))
