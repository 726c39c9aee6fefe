"""`disco fit`."""

import csv
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from disco.errors import InputError
from disco_pipelines.cli.outputs import check_output, say

if TYPE_CHECKING:
    from disco.generative.regressor import DiscoRegressor
    from disco.tables.labelled import Labelled

Missing = Annotated[
    list[str] | None, Option(help="A cell that stands for no value, such as -999. May be repeated.")
]
Decimal = Annotated[
    Literal[".", ","] | None, Option(help="The decimal mark, if the file leaves it open.")
]
Dates = Annotated[
    Literal["dmy", "mdy", "ymd"] | None,
    Option(help="The order of day, month and year, if the file leaves it open."),
]
Encoding = Annotated[str | None, Option(help="A CSV file's, such as cp1252. UTF-8 if unset.")]
Sheet = Annotated[str | None, Option(help="A workbook's, if several have the columns.")]
RandomSeed = Annotated[int, Option(min=0, max=2**32 - 1, help="Fixes all that is random.")]

_MOST_HELD_OUT, _SAMPLES = 5000, 200
_TITLES = {"prob_loss": "Energy score", "mae": "Median's error", "coverage90": "In 90% interval"}


def fit(
    table: Annotated[Path, Argument(help="A CSV file, a workbook or a Parquet file.")],
    target: Annotated[list[str], Option(help="The columns to predict, such as A,B.")],
    out: Annotated[Path, Option(help="The model's file, such as model.disco.")],
    categories: Annotated[
        list[str] | None, Option(help="Columns of labels that look like numbers.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(help="Columns that are no input.")] = None,
    missing: Missing = None,
    decimal: Decimal = None,
    gamma: Annotated[float, Option(help="γ. Below 0.5, intervals are too narrow.")] = 0.5,
    beta: Annotated[float, Option(help="β, the loss's exponent.")] = 1.0,
    weights: Annotated[str | None, Option(help="One for each target, such as 1,4.")] = None,
    max_steps: Annotated[int | None, Option(help="By default, 24 √rows and at least 700.")] = None,
    seed: RandomSeed = 0,
    keep: Annotated[
        list[str] | None, Option(help="Columns that are inputs, but look like identifiers.")
    ] = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
) -> None:
    """Learn the distribution of some columns of a table, given the others."""
    from disco.tables.cells import Hints
    from disco.tables.labelled import read_labelled

    check_output(out, "a model", table)
    hints = Hints(_names(categories), _names(ignore), missing or (), decimal, prefix="--")
    hints = replace(hints, keep=_names(keep), dates=dates, encoding=encoding, sheet=sheet)
    rows = read_labelled(table, _names(target), hints)

    from disco.generative.regressor import DiscoRegressor

    model = DiscoRegressor(gamma=gamma, beta=beta, max_steps=max_steps, random_state=seed)
    model.set_params(weights=numbers(weights, "--weights") if weights else None, verbose=True)
    say(rows.describe(), out)
    say(_try_out(model, rows, seed), out)
    print(f"Training on all {len(rows.targets):,} rows", file=sys.stderr)
    model.learn(rows.columns, rows.inputs, rows.targets)
    model.trained_on_ = f"{len(rows.targets):,} rows of {table.name}"
    model.save(out)
    say(f"Saved {out}. To use it: disco predict {out} INPUT --out FILE", out)


def numbers(text: str, option: str) -> list[float]:
    from disco.tables.numbers import parse_numbers

    values = parse_numbers(text.split(",")).tolist()
    if not all(map(math.isfinite, values)):
        raise InputError(f"{option} takes numbers with commas between, not {text!r}")
    return values


def _names(given: list[str] | None) -> list[str]:
    """As in a CSV file, a name with a comma is put in double quotes."""
    names = (name for record in csv.reader(given or (), skipinitialspace=True) for name in record)
    return [name.strip() for name in names if name.strip()]


def _try_out(model: "DiscoRegressor", rows: "Labelled", seed: int) -> str:
    import numpy as np
    import torch

    from disco.scoring import mean_and_sem
    from disco.tables.scores import score_baseline, score_rows

    held, kept = np.split(rows.shuffled(seed), [min(len(rows.targets) // 5, _MOST_HELD_OUT)])
    print(f"Training without {len(held):,} random rows, to score them", file=sys.stderr)
    inputs = rows.inputs.iloc[kept]
    model.learn(rows.columns.fitted_to(inputs), inputs, rows.targets.iloc[kept])
    known, truth = (torch.tensor(rows.targets.iloc[part].to_numpy()) for part in (kept, held))
    samples = model.sample(rows.inputs.iloc[held], _SAMPLES, random_state=seed)
    scores = {
        "DISCO": score_rows(torch.from_numpy(samples), truth),
        "Ignoring the inputs": score_baseline(known, truth, _SAMPLES),
    }
    lines = [[f"{len(held):,} held-out rows, ± SEM", *_TITLES.values()]]
    for name, values in scores.items():
        *errors, covered = (mean_and_sem(values[metric].numpy()) for metric in _TITLES)
        lines.append([name, *(f"{mean:.4g} ± {sem:.2g}" for mean, sem in errors)])
        lines[-1].append("{:.0f} ± {:.0f}%".format(*covered))
    padded = (f"{line[0]:<27}{line[1]:>20}{line[2]:>20}{line[3]:>17}" for line in lines)
    return "\n".join(["", *padded, ""])
