"""Compares the stored files of tables with what they should hold."""

import csv
import io
import math
from collections.abc import Iterator, Mapping, Sequence

from disco.files import read_text
from disco_pipelines.evidence.case import Case
from disco_pipelines.evidence.render import to_csv, to_latex, to_markdown
from disco_pipelines.records.tables import Table

_ROUNDING = 1e-9
_NUMBERS = ("mean", "sem", "n", "data", "trial")
_NO_NUMBER = {"", "nan", "inf", "-inf"}


def compare_tables(case: Case, tables: Sequence[Table], *, every_word: bool) -> Iterator[str]:
    """Without `every_word`, only the numbers are compared."""
    root = case.results.root
    for table in tables:
        if (name := f"tables/{table.name}.csv") not in case.sealed:
            yield f"{name} is not among these results"
            continue
        stored, wanted = read_cells(read_text(root / name)), read_cells(to_csv(table))
        for row in sorted({row for row, _ in stored.keys() ^ wanted.keys()}):
            yield f"{name}: the row {row} has other cells than the per-example files give"
        for key, cell in ((key, cell) for key, cell in wanted.items() if key in stored):
            columns = cell if every_word else {column: cell[column] for column in _NUMBERS}
            yield from compare_cell(name, stored[key], columns)
        for suffix, layout in {"md": to_markdown, "tex": to_latex}.items() if every_word else ():
            if read_text(root / (name := f"tables/{table.name}.{suffix}")) != layout(table):
                yield f"{name} is not the table that the per-example files give"


def compare_cell(name: str, stored: Mapping[str, str], wanted: Mapping[str, str]) -> Iterator[str]:
    for column, value in wanted.items():
        if not _agree(stored.get(column), value):
            yield (
                f"{name}: the {column} of {stored['row']}, {stored['metric']} is "
                f"{stored.get(column)}, but the per-example files give {value}"
            )


def read_cells(text: str) -> dict[tuple[str, str], dict[str, str]]:
    return {(each["row"], each["metric"]): each for each in csv.DictReader(io.StringIO(text))}


def _agree(found: str | None, wanted: str) -> bool:
    if {found, wanted} <= _NO_NUMBER:
        return True
    try:
        return found == wanted or math.isclose(
            float(found or ""), float(wanted), rel_tol=_ROUNDING, abs_tol=_ROUNDING
        )
    except ValueError:
        return False
