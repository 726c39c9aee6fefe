"""What the pipeline itself costs for a trial: `python benchmarks/sweep.py [TRIALS]`.

It runs the stage `search` over trials of a single step, and prints the time and the driver's memory
for each tenth. RAY_ADDRESS, DISCO_STORE and MLFLOW_TRACKING_URI apply as in any run.
"""

import json
import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from disco.training.batches import Batch
from disco.training.noise import Noise
from disco.training.recipe import Recipe
from disco_pipelines.api import Descent, Experiment, Row, Settings
from disco_pipelines.experiments.toy.data import MixtureSettings, prepare, sources, stand_in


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
    return [Row("centre", trial.varied({"C": range(settings.trials)}), Settings(), Settings())]


def score(model: Centre, batch: Batch, noise: Noise, _: Settings) -> Batch:
    return {"prob_loss": model(batch, noise)}


def extras(*_: Any) -> dict[str, Any]:
    return {}


EXPERIMENT = Experiment(Trivial, sources, prepare, stand_in, rows, score, extras, reporting="")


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
    subprocess.run(["disco", "stage", "prepare", "trivial"], cwd=folder, env=env, check=True)
    began = last = time.monotonic()
    command, tenth = ["disco", "stage", "search", "trivial"], trials // 10
    with subprocess.Popen(
        command, cwd=folder, env=env, stdout=subprocess.PIPE, text=True
    ) as driver:
        ends = (line for line in driver.stdout or () if line.startswith("["))
        for count, _ in enumerate(ends, start=1):
            if count == 1:
                last = time.monotonic()
                print(f"The first trial ended after {last - began:.0f} s")
            if count % tenth == 0:
                each, last = (time.monotonic() - last) / tenth, time.monotonic()
                status = Path(f"/proc/{driver.pid}/status").read_text()
                megabytes = int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024
                print(f"{count:>6} trials{1000 * each:7.0f} ms each{megabytes:7.0f} MB", flush=True)
    ended = time.monotonic()
    print(f"{ended - began:.0f} s in all, {ended - last:.0f} of them after the last trial")
    sys.exit(driver.returncode)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        measure(int(sys.argv[1]) if sys.argv[1:] else 1000, Path(scratch))
