"""The time and memory of `disco fit` and `disco predict` on large tables.

.venv/bin/python benchmarks/table_sizes.py [ROWS ...]
"""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

# A child's peak would start at this process's size, so a small one goes between.
WATCH = """import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"""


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
    for rows in [*map(int, sys.argv[1:])] or (10**4, 10**5, 10**6):
        with tempfile.TemporaryDirectory() as folder:
            scale(rows, Path(folder))
