"""A day's temperatures from those of the two days before, beside ridge regression.

DISCO_DATA=… .venv/bin/python benchmarks/forecast.py
"""

import os
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from sklearn.linear_model import Ridge

import disco

PAST, FUTURE, SAMPLES = 48, 24, 100


def ridge(x: NDArray, y: NDArray, _: NDArray, new: NDArray) -> NDArray:
    model = Ridge().fit(x, y)
    errors = np.random.default_rng(0).choice(y - model.predict(x), (len(new), SAMPLES))
    return model.predict(new)[:, None] + errors


def ours(x: NDArray, y: NDArray, hours: NDArray, new: NDArray) -> NDArray:
    model = disco.DiscoRegressor(random_state=0).fit(x, y, time=hours)
    return model.sample(new, SAMPLES, random_state=0)


if __name__ == "__main__":
    path = Path(os.environ["DISCO_DATA"], "as-saved/air-quality.csv")
    series = pd.read_csv(path, sep=";", decimal=",")["T"].dropna().replace(-200, np.nan)
    windows = np.lib.stride_tricks.sliding_window_view(series, PAST + FUTURE)
    hours = np.flatnonzero(~np.isnan(windows).any(1))
    windows, cut = windows[hours], int(0.8 * len(hours))
    for title, rows in {"As given": windows, "Centred": windows - windows[:, [PAST - 1]]}.items():
        x, y = rows[:, :PAST], rows[:, PAST:]
        for method in (ridge, ours):
            samples = method(x[:cut], y[:cut], hours[:cut], x[cut:])
            score = disco.energy_score(samples, y[cut:]).mean()
            covered = disco.scoring.coverage(samples, y[cut:], 0.9).mean()
            print(f"{title:<10}{method.__name__:<7}{score:.2f}  {covered:.1%}", flush=True)
