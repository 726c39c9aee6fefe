"""The commands for tables: `disco fit`, `disco evaluate`, and their part of `disco predict`."""

import csv
import math
import sys
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import Argument, Option

from disco.errors import InputError
from disco_pipelines.cli.outputs import check_output, say
from disco_pipelines.cli.trust import distrust

if TYPE_CHECKING:
    from disco.tabular.data.table import Table
    from disco.tabular.prediction import Point
    from disco.tabular.table_model import TableModel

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
    from disco.tabular.data.cells import ReadOptions
    from disco.tabular.data.table import read_table

    check_output(out, "a model", table)
    options = ReadOptions(
        categories=_names(categories),
        ignore=_names(ignore),
        keep=_names(keep),
        independent=independent,
        **reading_options(missing, decimal, dates, encoding, sheet),
        prefix="--",
    )
    roles = {"weight": weight, "group": group, "time": time}
    rows = read_table(table, _names(target), options, roles)

    # Only now, so that a mistake in the file is reported before scikit-learn loads.
    from disco.tabular.dependence import with_dependence
    from disco.tabular.estimators import DiscoRegressor, model_for
    from disco.tabular.evaluation import describe_holdout, fit_and_evaluate, holdout_split

    numeric = [name for name in rows.targets if name not in rows.classes]
    if conformal and rows.classes:
        raise InputError("--conformal is for targets that are all numbers")
    if not numeric and (weights or kind or (gamma, beta) != (0.5, 1)):
        raise InputError("--gamma, --beta, --weights and --kind are for targets that are numbers")
    kinds: dict[str, str] = {}
    for name, _, text in (given.rpartition("=") for given in kind or ()):
        kinds |= dict.fromkeys([name] if name else numeric, text)
    model = model_for(
        list(rows.targets),
        rows.classes,
        gamma=gamma,
        beta=beta,
        weights=numbers(weights, "--weights") if weights else None,
        target_kinds=kinds or None,
        max_steps=max_steps,
        random_state=seed,
        verbose=True,
    )
    model.given_kinds(rows)  # Checks them against all rows, before any training.
    rows = with_dependence(rows, options)
    say(rows.describe(), out)

    kept, held = holdout_split(rows, seed)
    which = describe_holdout(rows)
    print(f"Training without {len(held):,} rows, {which}, to score them", file=sys.stderr)
    say(f"\n{fit_and_evaluate(model, rows, kept, held, seed)}\n", out)
    scored = model.target_kinds_
    if conformal and isinstance(model, DiscoRegressor):
        model.calibrate_table(rows.take(held, model.columns_))
        say(_describe_guarantee(len(held), rows), out)
    else:
        print(f"Training on all {len(rows):,} rows", file=sys.stderr)
        model.fit_table(rows)
    for name, found in zip(model.target_names_, model.network_.target_kinds, strict=True):
        if not found.classes:
            say(f"The kind of {name!r} is {found.describe()}", out)
        if scored[name] != str(found):
            say(f"The scores above took it for {scored[name]}. To settle it, use --kind.", out)
    model.trained_on_ = f"{len(kept if conformal else rows):,} rows of {table.name}"
    model.save(out)
    say(f"Saved {out}. To use it: disco predict {out} INPUT --out FILE", out)


def evaluate(
    model: Annotated[Path, Argument(help="A table's model, as from `disco fit`.")],
    table: Annotated[Path, Argument(help="Rows with their targets, which the model has not seen.")],
    out: Annotated[
        Path | None, Option(help="The page; TABLE-evaluation.html in the current folder if unset.")
    ] = None,
    weight: Weight = None,
    group: Group = None,
    time: Time = None,
    missing: Missing = None,
    decimal: Decimal = None,
    dates: Dates = None,
    encoding: Encoding = None,
    sheet: Sheet = None,
    seed: RandomSeed = 0,
) -> None:
    """Score a model on held-out rows, and write a page that shows how honest its spread is."""
    distrust()
    from disco.loading import load_model
    from disco.tabular.data.cells import ReadOptions
    from disco.tabular.data.checks import list_notes
    from disco.tabular.data.table import read_table
    from disco.tabular.evaluation import evaluate_table
    from disco.tabular.table_model import TableModel

    loaded = load_model(model)
    if not isinstance(loaded, TableModel):
        raise InputError(f"{model} is not a table's model. For poses, use `disco score`.")
    out = out or Path(f"{table.name.partition('.')[0]}-evaluation.html")
    check_output(out, "an evaluation", model, table)
    options = ReadOptions(**reading_options(missing, decimal, dates, encoding, sheet), prefix="--")
    roles = {"weight": weight, "group": group, "time": time}
    classes = {name: own.tolist() for name, own in loaded.labels_.items()}
    rows = read_table(table, loaded.target_names_, options, roles, loaded.columns_, classes)
    result = evaluate_table(loaded, rows, seed, table.name)
    _print_notes(list_notes(result.notes))
    result.save_html(out, f"{model.name} on {table.name}")
    say(str(result), out)
    say(f"Wrote {out}, with each target's scores, and plots of how honest its spread is", out)


def predict_table(
    model: Any,
    source: Path,
    out: Path,
    reading: dict[str, Any],
    samples: int | None,
    point: "Point",
    levels: list[float],
    interval: float | None,
    joint: bool,
    seed: int,
) -> None:
    """Writes samples or predictions for a file's rows, a few at a time."""
    from disco.tabular.data.cells import ReadOptions
    from disco.tabular.data.checks import list_notes
    from disco.tabular.data.files import write_table
    from disco.tabular.data.table import read_inputs
    from disco.training.batches import as_batch

    inputs, notes = read_inputs(source, model.columns_, ReadOptions(**reading, prefix="--"))
    _print_notes(list_notes(notes))
    data = as_batch(model.columns_.encode(inputs))
    if interval is not None:
        if model.labels_:
            raise InputError("--interval is for targets that are all numbers")
        if model.calibration_ is None:
            raise InputError("--interval needs a model from `disco fit --conformal`")
        with warnings.catch_warnings(record=True) as caught:
            data = {**data, **as_batch({"ends": model.conformal_ends(data, interval, joint)})}
        _print_notes(warning.message for warning in caught)
    if samples:
        names = ["row_number", "sample_number", *model.target_names_]
        write_table(out, names, _one_line_a_sample(model, data, samples, seed))
    else:
        write_table(out, *model.summary_chunks(data, point, levels))
    say(f"Wrote {'samples' if samples else 'predictions'} for {len(inputs):,} row(s) to {out}", out)


def reading_options(
    missing: Missing, decimal: Decimal, dates: Dates, encoding: Encoding, sheet: Sheet
) -> dict[str, Any]:
    """Gathers the options with which all three commands read a file."""
    given = {"decimal": decimal, "dates": dates, "encoding": encoding, "sheet": sheet}
    return {"missing": missing or (), **given}


def numbers(text: str, option: str) -> list[float]:
    """Parses an option's list of numbers, such as 1,4."""
    from disco.parsing import parse_numbers

    values = parse_numbers(text.split(",")).tolist()
    if not all(map(math.isfinite, values)):
        raise InputError(f"{option} takes numbers with commas between, not {text!r}")
    return values


def _names(given: list[str] | None) -> list[str]:
    """Parses lists of columns. As in a CSV file, a name with a comma is put in double quotes."""
    names = (name for record in csv.reader(given or (), skipinitialspace=True) for name in record)
    return [name.strip() for name in names if name.strip()]


def _print_notes(notes: Iterable[object]) -> None:
    for note in notes:
        print(f"Note: {note}", file=sys.stderr)


def _one_line_a_sample(model: "TableModel", data: Any, count: int, seed: int) -> Iterator[list]:
    import numpy as np

    from disco.tabular.prediction import sample_chunks

    for rows, samples in sample_chunks(model.network_, data, count, seed):
        places, draws = np.indices(samples.shape[:2]).reshape(2, -1) + 1
        yield [int(rows[0]) + places, draws, *model.decode(samples.flatten(0, 1).numpy()).T]


def _describe_guarantee(count: int, rows: "Table") -> str:
    from disco.tabular.estimators import NO_GUARANTEE

    said = f"Those {count:,} rows calibrate the intervals of `disco predict --interval`. "
    if "weight" in rows.roles:
        said += "Each counts once, so the level is a share of rows, and not of their weight. "
    if "time" in rows.roles:
        return f"{said}{NO_GUARANTEE}."
    if "group" in rows.roles:
        return f"{said}Rows in groups are not exchangeable, so the level is only approximate."
    return f"{said}These reach their level on average, for new rows drawn as those were."
