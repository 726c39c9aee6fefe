"""Whether `disco fit` prints the coverage that new rows get, on made-up tables. About 25 minutes.

.venv/bin/python benchmarks/dependence.py [--first-seed 0] [--seeds 10] [TABLE ...]

Each table has 800 rows to learn from and 200 new ones: of other groups, later, or just others.
`fit` is told nothing. Its score is compared with that of `--independent`, which splits at random.
"""

import argparse
import io
import re
import tempfile
import warnings
from collections.abc import Callable
from contextlib import redirect_stderr, redirect_stdout
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.random import Generator

import disco
from disco_pipelines.cli.tables import fit

ROWS, KNOWN = 1000, 800
DAYS = pd.date_range("2020-01-01", periods=ROWS)


def plain(rng: Generator) -> pd.DataFrame:
    a, b, c = rng.uniform(-1, 1, (3, ROWS))
    y = 2 * a + np.sin(3 * b) + a * c + rng.normal(0, 0.3 + 0.2 * abs(c))
    return pd.DataFrame({"a": a, "b": b, "c": c, "y": y})


def patients(rng: Generator, size: int, effect: float, name: str = "{}") -> pd.DataFrame:
    group, rows = np.arange(ROWS) // size, plain(rng)
    age, own = rng.normal(size=(2, ROWS))[:, group]
    rows = rows.assign(patient=map_names(name, group), age=age, y=rows.y + age + effect * own)
    return pd.concat([rows[:KNOWN].sample(frac=1, random_state=rng), rows[KNOWN:]])


def map_names(name: str, group: np.ndarray) -> list[str]:
    return [name.format(code) for code in group]


def walk(rng: Generator) -> pd.DataFrame:
    rows = plain(rng)
    return rows.assign(date=DAYS, y=rows.y + rng.normal(0, 0.1, ROWS).cumsum())


def curve(rng: Generator) -> pd.DataFrame:
    rows = plain(rng)
    return rows.assign(date=DAYS, y=rows.y + 4 * np.linspace(0, 1, ROWS) ** 2)


def weather(rng: Generator) -> pd.DataFrame:
    """A level that wanders, but returns to its mean within months."""
    rows, level = (
        plain(rng),
        np.convolve(rng.normal(size=ROWS + 199), 0.97 ** np.arange(200), "valid"),
    )
    return rows.assign(date=DAYS, y=rows.y + 0.3 * level)


def shops(rng: Generator) -> pd.DataFrame:
    rows, levels = plain(rng), rng.normal(0, 0.3, (ROWS // 20, 20)).cumsum(0)
    names = map_names("S{}", np.arange(ROWS) % 20)
    return rows.assign(date=DAYS[np.arange(ROWS) // 20], shop_id=names, y=rows.y + levels.ravel())


def dated(rng: Generator, seasons: float = 0) -> pd.DataFrame:
    rows, days = plain(rng), rng.choice(DAYS, ROWS)
    season = np.sin(2 * np.pi * pd.DatetimeIndex(days).day_of_year / 365)
    return rows.assign(date=days, y=rows.y + seasons * season)


TABLES: dict[str, Callable[[Generator], pd.DataFrame]] = {
    "Groups of 8": partial(patients, size=8, effect=1.5),
    "Groups of 2, as text": partial(patients, size=2, effect=1.5, name="P{:04}"),
    "Groups of 25, weak": partial(patients, size=25, effect=0.3),
    "Random walk": walk,
    "Rising curve": curve,
    "Wandering level": weather,
    "Shops by day": shops,
    "Independent": plain,
    "Independent, dated": dated,
    "Independent, seasonal": partial(dated, seasons=1),
    "Independent, with an id": lambda rng: plain(rng).assign(user_id=rng.integers(150, size=ROWS)),
}


def measure(table: pd.DataFrame, seed: int, independent: bool) -> tuple[bool, float, float, float]:
    """Whether it split by a column, its printed coverage, and the new rows' coverage and score."""
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "table.csv"), Path(folder, "model.disco")
        table[:KNOWN].to_csv(path, index=False)
        with redirect_stdout(said := io.StringIO()), redirect_stderr(io.StringIO()):
            fit(path, ["y"], out, seed=seed, independent=independent)
        with warnings.catch_warnings(action="ignore"):
            samples = disco.load_model(out).sample(table[KNOWN:], 200, random_state=seed)
    truth = table[KNOWN:][["y"]].to_numpy(copy=True)
    printed = float(re.findall(r"DISCO.* (\d+) ± [\d.]+%", said.getvalue())[0])
    covered = 100 * disco.scoring.coverage(samples, truth, 0.9).mean().item()
    score = disco.energy_score(samples, truth).mean().item()
    return "chosen at random" not in said.getvalue(), printed, covered, score


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=list(TABLES))
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--seeds", type=int, default=10)
    given = parser.parse_args()
    print(f"{'':<25}Found Printed  On new   Score | --independent: printed, on new, score")
    for name in given.tables:
        found = []
        for seed in range(given.first_seed, given.first_seed + given.seeds):
            table = TABLES[name](np.random.default_rng(seed))
            ours = measure(table, seed, independent=False)
            # Where nothing was found, the two are the same fit.
            found.append(
                [*ours, *(measure(table, seed, independent=True) if ours[0] else ours)[1:]]
            )
        line = "{:5.0%}{:8.1f}{:8.1f}{:8.4f} |{:8.1f}{:8.1f}{:8.4f}".format(*np.mean(found, axis=0))
        print(f"{name:<25}{line}", flush=True)
