"""Our own parsers on arbitrary text: a result or a message, and no row lost in silence.

`DISCO_EXAMPLES=20000` runs them at length.
"""

import csv
import io
import os
import re
import tempfile
from contextlib import suppress
from datetime import datetime
from pathlib import Path

import numpy as np
import pandas as pd
from hypothesis import given, settings
from hypothesis import strategies as st

from disco.errors import InputError
from disco.hands.pose_files import read_rows
from disco.structured import read_uai
from disco.tabular.data.cells import ReadOptions
from disco.tabular.data.dates import parse_dates
from disco.tabular.data.table import read_inputs, read_table
from disco_pipelines.records.params import parse_yaml

often = settings(max_examples=int(os.environ.get("DISCO_EXAMPLES", 60)))
PIECES = [
    *"0129.,;-/:\" '\n\r\t%$€()eE+#[]{}\0é٣",
    "12",
    "2020",
    "jan",
    "pm",
    "kg",
    "NA",
    "Total",
    "1e999",
]
junk = st.lists(st.sampled_from(PIECES), max_size=7).map("".join)
cell = junk | st.sampled_from(
    ["1", "2.5", "$3", "1/2/2020", "13/2/2020", "2020-01-02", "10:30", "a", ""]
)
columns = st.lists(st.lists(cell, min_size=1, max_size=25), min_size=1, max_size=3)
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), junk), max_size=3)
HINTS = ReadOptions(prefix="--")


def edited(text, changes):
    for share, removed, inserted in changes:
        at = int(share * len(text))
        text = text[:at] + inserted + text[at + removed :]
    return text


def parsed(parse, text):
    """None if it is refused."""
    with tempfile.TemporaryDirectory() as folder, suppress(InputError):
        (path := Path(folder, "file")).write_bytes(text.encode())
        return parse(path)
    return None


def read_twice(path):
    table = read_table(path, ["y"], HINTS)
    with suppress(InputError):  # A row that was left out may not be fit to predict for.
        again = read_inputs(path, table.columns, HINTS)[0].loc[table.inputs.index]
        np.testing.assert_equal(table.columns.encode(again), table.columns.encode(table.inputs))
    return table, table.describe()


@often
@given(columns, st.sampled_from(",;\t"))
def test_any_cells_are_refused_or_read_the_same_again_with_every_row(cells, delimiter):
    writer = csv.writer(text := io.StringIO(), delimiter=delimiter)
    writer.writerow(["y", *"abc"[: len(cells)]])
    writer.writerows([row, *(each[row % len(each)] for each in cells)] for row in range(25))
    if found := parsed(read_twice, text.getvalue()):
        assert len(found[0].targets) + len(re.findall(r"line \d+ is left out", found[1])) == 25


@often
@given(edits)
def test_damage_to_a_file_takes_no_untouched_row_in_silence(changes):
    rows = [f"{row}.5,town {row % 3},{1000 + row}" for row in range(30)]
    text = edited("\n".join(["a,b,y", *rows, ""]), changes)
    if found := parsed(read_twice, text):
        untouched = {1000 + at for at, row in enumerate(rows) if f"\n{row}\n" in text}
        assert untouched <= set(found[0].targets.iloc[:, 0]) or "several lines" in found[1]


@often
@given(st.datetimes(datetime(1700, 1, 1), datetime(2200, 1, 1)))
def test_a_date_comes_back_from_its_text(moment):
    forms = {"%d/%m/%Y %H:%M:%S": "dmy", "%b %d %Y %I:%M:%S %p": "ymd", "%m-%d-%Y %H.%M.%S": "mdy"}
    seconds = (moment.replace(microsecond=0) - datetime(1970, 1, 1)).total_seconds()
    for form, order in forms.items():
        assert parse_dates(pd.Series([moment.strftime(form).lower()]))[order] == [seconds]


@often
@given(edits)
def test_damage_to_a_pose_file_takes_no_untouched_line(changes):
    rows = [f"{row}.5 20.25 700.5 9.5" for row in range(10)]
    text = edited("\n".join(["", *rows, ""]), changes)
    if (found := parsed(lambda path: read_rows(path, 4), text)) is not None:
        assert {at + 0.5 for at, row in enumerate(rows) if f"\n{row}\n" in text} <= set(found[:, 0])


@often
@given(edits)
def test_damaged_settings_and_graphs_are_read_or_refused(changes):
    yaml = edited("profile: quick\nhand:\n  grid: {C: [0.1, 1], seed: [0,1]}\n", changes)
    assert isinstance(parsed(lambda path: parse_yaml(yaml, path), "") or {}, dict)
    if found := parsed(read_uai, edited("MARKOV\n2\n2 2\n1\n2 0 1\n\n4\n1 2 3 4\n", changes)):
        assert not any(table.isnan().any() for table in found[1].values())
