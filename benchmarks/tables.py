"""DiscoRegressor beside engression, and then its time and memory on large tables.

make bench-install; DISCO_DATA=… .venv/peers/bin/python benchmarks/tables.py
"""

import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from engression import engression

import disco

TARGETS = {"enb": ["Y1", "Y2"], "jura": ["Cd", "Co", "Cu"], "concrete": ["strength"]}
SAMPLES, SEEDS = 200, range(3)

# A child's peak would start at this process's size, so a small one goes between.
WATCH = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""

Method = Callable[[np.ndarray, np.ndarray, np.ndarray, int], np.ndarray]


def ours(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int) -> np.ndarray:
    return disco.DiscoRegressor(random_state=seed).fit(x, y).sample(new, SAMPLES, random_state=seed)


def theirs(x: np.ndarray, y: np.ndarray, new: np.ndarray, seed: int, **tuned: float) -> np.ndarray:
    torch.manual_seed(seed)
    x, y, new = (torch.tensor(each).float() for each in (x, y, new))
    return engression(x, y, verbose=False, **tuned).sample(new, SAMPLES).mT.numpy()


METHODS: dict[str, Method] = {
    "DiscoRegressor": ours,
    "engression": theirs,
    "engression, tuned": partial(theirs, lr=1e-2, num_epochs=1000, num_layer=3),
}


def compare(name: str) -> None:
    table = pd.read_csv(Path(os.environ["DISCO_DATA"], "tables", f"{name}.csv"))
    x, y = table.drop(columns=TARGETS[name]).to_numpy(), table[TARGETS[name]].to_numpy()
    held, found = table.index % 5 == 4, {method: [] for method in METHODS}
    for seed in SEEDS:
        for method, sample in METHODS.items():
            began = time.perf_counter()
            samples = sample(x[~held], y[~held], x[held], seed)
            seconds = time.perf_counter() - began
            covered = 100 * disco.scoring.coverage(samples, y[held], 0.9).mean()
            found[method].append([disco.energy_score(samples, y[held]).mean(), covered, seconds])
    for method, values in found.items():
        cells = (
            "{:.3g} ({:.3g} to {:.3g})".format(*np.percentile(each, [50, 0, 100]))
            for each in np.transpose(values)
        )
        print(f"{name:<10}{method:<20}", *(f"{cell:>24}" for cell in cells), flush=True)


def scale(rows: int, folder: Path) -> None:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 10)).round(6)).add_prefix("x")
    table["shop"] = rng.choice(list("abcdefgh"), rows)
    table["y"] = (table.x0 * table.x1 + (table.shop == "a") + rng.normal(size=rows) / 4).round(6)
    table.to_csv(path := folder / "table.csv", index=False)
    print(f"{rows:,} rows, {path.stat().st_size / 1e6:.0f} MB of CSV")
    for command in (
        "fit table.csv --target y --out model",
        "predict model table.csv --out out.csv",
    ):
        began, quiet = time.perf_counter(), subprocess.DEVNULL
        program = [
            sys.executable,
            "-c",
            "from disco_pipelines.cli import main; main()",
            *command.split(),
        ]
        printed = subprocess.check_output(
            [sys.executable, "-c", WATCH, *program], cwd=folder, stderr=quiet
        )
        seconds, peak = time.perf_counter() - began, int(printed.split()[-1]) / 1024
        print(f"  {command.split()[0]:<8}{seconds:6.0f} s{peak:7.0f} MB", flush=True)


if __name__ == "__main__":
    print("Median (range) over seeds of the energy score, 90% coverage, and seconds")
    for name in TARGETS:
        compare(name)
    for rows in (10**4, 10**5, 10**6):
        with tempfile.TemporaryDirectory() as folder:
            scale(rows, Path(folder))
