"""The user's table, or a generated one, and its splits."""

import math
import textwrap
from collections.abc import Mapping
from dataclasses import fields, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from pydantic import BeforeValidator, Field, model_validator

from disco.parsing import Mark
from disco.tabular.data.cells import Order, ReadOptions
from disco.tabular.data.columns import Columns
from disco.tabular.data.table import Table, read_table
from disco.tabular.dependence import with_dependence
from disco.training.batches import Batch, as_batch
from disco.training.split_files import write_split
from disco_pipelines.api import Dataset, Document, Settings, Source, own_file

COLUMNS = "columns.json"


def _as_text(value: object) -> object:
    """Turns a number back into text, as YAML reads a column called 2024 as a number."""
    return str(value) if type(value) in (int, float) else value


def _as_texts(value: object) -> object:
    return list(map(_as_text, value if isinstance(value, list) else [value]))


Names = Annotated[list[str], BeforeValidator(_as_texts)]
Name = Annotated[str | None, BeforeValidator(_as_text)]
Share = Annotated[float, Field(gt=0, le=0.25)]


class TableData(Settings):
    path: str | None = Field(min_length=1)
    targets: Names
    categories: Names
    ignore: Names
    missing: Names
    decimal: Mark | None
    keep: Names = Field([])
    dates: Order | None = None
    encoding: str | None = None
    sheet: Name = None
    weight: Name = None
    group: Name = None
    time: Name = None
    independent: bool = False
    validation: Share
    test: Share
    seed: int = Field(ge=0)
    generated_rows: int = Field(ge=20, le=10**7)

    @model_validator(mode="after")
    def _check_both(self) -> Self:
        if bool(self.path) != bool(self.targets):
            raise ValueError("give both path and targets, or neither")
        return self


class Header(Document):
    """What the prepared arrays' columns and codes stand for."""

    columns: Columns
    targets: list[str]
    classes: dict[str, list[str]] = Field({})


def sources(data: TableData) -> list[Source]:
    return [own_file("table", data.path)] if data.path else []


def prepare(data: TableData, _: Mapping[str, Path], out: Path) -> Dataset:
    table = _read(data)
    print(textwrap.indent(table.describe(), "tabular: "))
    splits = _split(data, table)
    columns = table.take(splits["train"]).columns
    for name, rows in splits.items():
        ids = [f"{table.inputs.index.name}/{place}" for place in table.inputs.index[rows]]
        write_split(out / f"{name}.h5", ids, [_arrays(replace(table, columns=columns), rows)])
    Header(columns=columns, targets=list(table.targets), classes=table.classes).write(out / COLUMNS)
    origin = Path(data.path).name if data.path else "A generated table"
    counts = " / ".join(f"{len(rows):,}" for rows in splits.values())
    return Dataset(
        kind="own" if data.path else "synthetic",
        description=f"{origin}: {', '.join(table.targets)} from {len(columns.inputs)} columns; "
        f"{counts} rows for training / validation / test",
    )


def stand_in(data: TableData) -> tuple[Batch, dict[str, int]]:
    table = _read(data)
    splits = _split(data, table)
    some = splits["train"][:: math.ceil(len(splits["train"]) / 1000)]
    return as_batch(_arrays(table, some)), {name: len(rows) for name, rows in splits.items()}


def _read(data: TableData) -> Table:
    if not (path := next((source.file for source in sources(data)), None)):
        return _generate(data.generated_rows, data.seed)
    names = {field.name for field in fields(ReadOptions)}
    options = ReadOptions(prefix="params.yaml's data.", **{k: v for k, v in data if k in names})
    roles = {"weight": data.weight, "group": data.group, "time": data.time}
    return with_dependence(read_table(path, data.targets, options, roles), options)


def _split(data: TableData, table: Table) -> dict[str, NDArray]:
    sizes = [max(2, round(share * len(table))) for share in (data.test, data.validation)]
    test, validation, train = map(np.sort, table.split(data.seed, sizes))
    return {"train": train, "validation": validation, "test": test}


def _arrays(table: Table, rows: NDArray) -> dict[str, NDArray]:
    """Encodes rows. A trial sees only arrays, so each row repeats any labels' counts of classes."""
    counts = [len(table.classes.get(name, ())) for name in table.targets]
    arrays = table.arrays(rows)
    if any(counts):
        arrays["classes"] = np.tile(np.array(counts, np.int16), (len(rows), 1))
    return arrays


def _generate(count: int, seed: int) -> Table:
    """Makes two targets that share a hidden sign, so that p(y | x) has two modes."""
    rng = np.random.default_rng((seed, 1))
    a, b, idle = rng.uniform(-1, 1, (3, count))
    group, sign = rng.integers(3, size=count), rng.choice([-1, 1], count)
    targets = {
        "y1": np.sin(3 * a) + sign * (1 + b) / 2 + rng.normal(0, 0.1, count),
        "y2": group + sign * a + rng.normal(0, 0.1 + 0.2 * abs(b)),
    }
    inputs = {
        "a": a,
        "b": np.where(rng.random(count) < 0.05, np.nan, b),
        "idle": idle,
        "group": pd.Categorical.from_codes(group, ["low", "middle", "high"]),
    }
    index = pd.RangeIndex(1, count + 1, name="row")
    frame = pd.DataFrame(inputs, index)
    columns = Columns(list(inputs), {"group": []}, []).fitted_to(frame)
    return Table(frame, pd.DataFrame(targets, index), columns)
