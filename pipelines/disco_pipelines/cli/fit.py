"""`disco fit`."""

import csv
import math
import sys
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from disco.errors import InputError
from disco_pipelines.cli.outputs import check_output, say
from disco_pipelines.cli.score_table import score_table

if TYPE_CHECKING:
    from disco.generative.tabular.estimator import TableModel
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
Weight = Annotated[str | None, Option(help="A column that says how much each row counts.")]
Group = Annotated[
    str | None, Option(help="A column, such as the patient, whose rows belong together.")
]
Time = Annotated[
    str | None, Option(help="A column of dates or numbers that puts the rows in time order.")
]

SAMPLES = 200
_MOST_HELD_OUT = 5000
_HELD_OUT = {
    (False, False): "chosen at random",
    (False, True): "the latest",
    (True, False): "whole groups",
    (True, True): "whole groups, the latest by their mean time",
}
"""By whether the rows have groups, and times."""


def fit(
    table: Annotated[Path, Argument(help="A CSV file, a workbook or a Parquet file.")],
    target: Annotated[list[str], Option(help="The columns to predict, such as A,B.")],
    out: Annotated[Path, Option(help="The model's file, such as model.disco.")],
    categories: Annotated[
        list[str] | None, Option(help="Inputs or targets that are labels, but look like numbers.")
    ] = None,
    ignore: Annotated[list[str] | None, Option(help="Columns that are no input.")] = None,
    missing: Missing = None,
    decimal: Decimal = None,
    gamma: Annotated[float, Option(help="γ. Below 0.5, intervals are too narrow.")] = 0.5,
    beta: Annotated[float, Option(help="β, the loss's exponent.")] = 1.0,
    weights: Annotated[
        str | None, Option(help="For targets, such as 1,4. For rows, see --weight.")
    ] = None,
    max_steps: Annotated[int | None, Option(help="By default, 24 √rows and at least 700.")] = None,
    seed: RandomSeed = 0,
    keep: Annotated[
        list[str] | None,
        Option(
            help="Columns to take as they stand, though they seem to hold identifiers or codes."
        ),
    ] = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    weight: Weight = None,
    group: Group = None,
    time: Time = None,
    kind: Annotated[
        list[str] | None,
        Option(
            help="Overrules the kind found for a target, as in stars=whole+1..5. The kinds are "
            "real, positive, count, whole, halves, zeros, heavy and ranges. May be repeated."
        ),
    ] = None,
    conformal: Annotated[
        bool,
        Option(help="Keep the held-out rows from training, to guarantee predict's --interval."),
    ] = False,
    independent: Annotated[
        bool,
        Option("--independent", help="Hold rows out at random, and look for no groups or times."),
    ] = False,
) -> None:
    """Learn the distribution of some columns of a table, given the others."""
    from disco.tables.cells import Hints
    from disco.tables.labelled import read_labelled

    check_output(out, "a model", table)
    hints = Hints(_names(categories), _names(ignore), missing or (), decimal, prefix="--")
    hints = replace(hints, keep=_names(keep), dates=dates, encoding=encoding, sheet=sheet)
    hints = replace(hints, independent=independent)
    roles = {"weight": weight, "group": group, "time": time}
    rows = read_labelled(table, _names(target), hints, roles)

    from disco.generative.regressor import DiscoRegressor
    from disco.generative.table_models import model_for
    from disco.generative.tabular.dependence import with_dependence

    if conformal and rows.classes:
        raise InputError("--conformal is for targets that are all numbers")
    if len(rows.classes) == len(rows.target_names) and (
        weights or kind or (gamma, beta) != (0.5, 1)
    ):
        raise InputError("--gamma, --beta, --weights and --kind are for targets that are numbers")
    model = model_for(
        rows.target_names,
        rows.classes,
        gamma=gamma,
        beta=beta,
        weights=numbers(weights, "--weights") if weights else None,
        target_kinds=_kinds(kind or [], rows),
        max_steps=max_steps,
        random_state=seed,
        verbose=True,
    )
    rows = with_dependence(rows, hints)
    say(rows.describe(), out)
    held, kept = rows.split(seed, [min(len(rows.targets) // 5, _MOST_HELD_OUT)])
    which = _HELD_OUT["group" in rows.roles, "time" in rows.roles]
    print(f"Training without {len(held):,} rows, {which}, to score them", file=sys.stderr)
    say(_try_out(model, rows, kept, held, seed, which), out)
    scored = model.target_kinds_
    if conformal and isinstance(model, DiscoRegressor):
        model.calibrate(rows.inputs.iloc[held], rows.target[held])
        say(_promise(len(held), rows), out)
    else:
        print(f"Training on all {len(rows.targets):,} rows", file=sys.stderr)
        model.learn(rows)
    for name, support in zip(model.target_names_, model.network_.supports, strict=True):
        if not support.classes:
            say(f"The kind of {name!r} is {support.describe()}", out)
        if scored[name] != str(support):
            say(f"The scores above took it for {scored[name]}. To settle it, use --kind.", out)
    model.trained_on_ = f"{len(kept if conformal else rows.targets):,} rows of {table.name}"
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


def _kinds(given: list[str], rows: "Labelled") -> dict[str, str] | None:
    """A kind without a name is that of every target. All rows are checked before any training."""
    from disco.generative.tabular.estimator import target_kinds

    kinds: dict[str, str] = {}
    numeric = [name for name in rows.target_names if name not in rows.classes]
    for name, _, kind in (each.rpartition("=") for each in given):
        kinds |= dict.fromkeys([name] if name else numeric, kind)
    target_kinds(kinds, rows.target_names, rows.classes, rows.target)
    return kinds or None


def _try_out(
    model: "TableModel", rows: "Labelled", kept: Any, held: Any, seed: int, which: str
) -> str:
    """Trains the model on the rows that are kept, and compares it with two baselines."""
    import torch

    from disco.generative.tabular.ridge import linear_baseline
    from disco.tables.scores import ignoring_inputs, score_chunks
    from disco.training.batches import as_batch

    model.learn(rows.take(kept))
    coded = replace(rows, columns=model.columns_)
    known, new = (as_batch(coded.arrays(part)) for part in (kept, held))
    samples = {
        "DISCO": map(torch.tensor, model.coded_samples(rows.inputs.iloc[held], SAMPLES, seed)),
        "Linear, with its errors": linear_baseline(known, new, SAMPLES, seed),
        "Ignoring the inputs": ignoring_inputs(known, new, SAMPLES),
    }
    if rows.classes:
        del samples["Linear, with its errors"]
    classes = model.network_.classes
    scores = {name: score_chunks(each, new, classes) for name, each in samples.items()}
    return f"\n{len(held):,} held-out rows, {which}:\n{score_table(scores)}\n"


def _promise(count: int, rows: "Labelled") -> str:
    from disco.generative.regressor import NO_GUARANTEE

    said = f"Those {count:,} rows calibrate the intervals of `disco predict --interval`. "
    if "weight" in rows.roles:
        said += "Each counts once, so the level is a share of rows, and not of their weight. "
    if "time" in rows.roles:
        return f"{said}{NO_GUARANTEE}."
    if "group" in rows.roles:
        return f"{said}Rows in groups are not exchangeable, so the level is only approximate."
    return f"{said}These reach their level on average, for new rows drawn as those were."
