"""`disco evaluate`."""

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from disco.errors import InputError
from disco_pipelines.cli.fit import (
    SAMPLES,
    Dates,
    Decimal,
    Encoding,
    Group,
    Missing,
    RandomSeed,
    Sheet,
    Time,
    Weight,
)
from disco_pipelines.cli.outputs import check_output, say
from disco_pipelines.cli.score_table import score_table
from disco_pipelines.cli.trust import distrust

if TYPE_CHECKING:
    from disco.generative.tabular.estimator import TableModel
    from disco.tables.labelled import Labelled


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
    from disco.generative.tabular.estimator import TableModel
    from disco.loading import load_model
    from disco.tables.cells import Hints
    from disco.tables.labelled import read_labelled
    from disco.tables.survey import listed
    from disco_pipelines.cli.evaluation_page import examine, write_page

    if not isinstance(loaded := load_model(model), TableModel):
        raise InputError(f"{model} is not a table's model. For poses, use `disco score`.")
    out = out or Path(f"{table.name.partition('.')[0]}-evaluation.html")
    check_output(out, "an evaluation", model, table)
    hints = Hints((), (), missing or (), decimal, "--", dates=dates, encoding=encoding, sheet=sheet)
    roles = {"weight": weight, "group": group, "time": time}
    classes = {name: each.tolist() for name, each in loaded.labels_.items()}
    rows = read_labelled(table, loaded.target_names_, hints, roles, loaded.columns_, classes)
    if loaded.in_time_ and not time:
        rows = _in_time(rows)
    notes = [*_about_training_rows(loaded, rows, table), *rows.notes]
    if rows.dropped:
        notes.append(f"{rows.dropped:,} row(s) lack a target, and are left out")
    for note in (notes := list(listed(list(dict.fromkeys(notes))))):
        print(f"Note: {note}", file=sys.stderr)
    scores, details = examine(loaded, rows, SAMPLES, seed)
    write_page(out, loaded, f"{model.name} on {table.name}", scores, details, notes)
    say(f"{len(rows.targets):,} rows of {table.name}:\n{score_table({'DISCO': scores})}", out)
    say(f"Wrote {out}, with each target's scores, and plots of how honest its spread is", out)


def _in_time(rows: "Labelled") -> "Labelled":
    """With the times of its first column that has any, or else in the file's order."""
    import numpy as np

    from disco.tables.orderings import possible_times

    name, times = next(possible_times(rows), ("", np.arange(len(rows.targets), dtype=float)))
    order = f"by {name!r}" if name else "as they stand in the file"
    note = (
        f"the model's rows were in time order, so the ± takes these {order}. Change it with --time"
    )
    return replace(rows, roles=rows.roles | {"time": times}, notes=[*rows.notes, note])


def _about_training_rows(model: "TableModel", rows: "Labelled", table: Path) -> Iterator[str]:
    from disco.training.batches import as_batch

    count, seen = len(rows.targets), model.network_.seen
    if seen and (share := seen.share(as_batch(rows.arrays()))):
        many = "all" if share == 1 else f"about {share * count:,.0f} of the"
        yield f"the model has seen {many} {count:,} rows in training, so these scores flatter it"
    elif not seen and model.trained_on_.endswith(f" rows of {table.name}"):
        yield "the model was trained on a file of this name. If it is this one, it flatters"
