"""`disco compare`."""

import re
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from pydantic_core import to_json
from typer import Argument, Exit, Option

from disco_pipelines.cli.trust import distrust

if TYPE_CHECKING:
    from disco_pipelines.evidence.compare import Changes, Comparison, Differences, Move, Moves

_MOST_NAMED = 8
_LEGEND = (
    "Each cell is A → B, then B − A with its 95% interval, paired over the test examples.\n"
    "* marks an interval that excludes zero. It does not cover the seed of training."
)


def compare(
    a: Annotated[Path, Argument(metavar="A", help="A profile's results, or their archive.")],
    b: Annotated[Path, Argument(metavar="B", help="Those to compare with them.")],
    only: Annotated[str | None, Option(help="One experiment alone.")] = None,
    every_table: Annotated[
        bool, Option("--all", help="Print the cells of all tables, not just the main ones.")
    ] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with every cell.")] = False,
    check: Annotated[
        bool,
        Option("--check", help="Exit 1 if a cell of B is missing, or beyond its interval in A."),
    ] = False,
) -> None:
    """Say how two runs differ in settings, code and data, and which rows moved."""
    distrust()
    from disco_pipelines.evidence import compare as comparing
    from disco_pipelines.evidence.archive import opened

    with opened(a) as first, opened(b) as second:
        found = comparing.compare(first, second, only)
    departures = list(found.departures())
    if as_json:
        document = {"format": 1, "differ": bool(found), "departures": departures, **asdict(found)}
        print(to_json(document, indent=1, inf_nan_mode="null").decode())
    else:
        print(f"A: {a}\nB: {b}")
        _print(found, every_table)
        if check:
            print("\n".join(f"CHECK: {each}" for each in departures) or "The check passes.")
    raise Exit(check and bool(departures))


def _print(found: "Comparison", every_table: bool) -> None:
    for name, each in found.different.items():
        print(f"\n{name}", *_describe(name, each, every_table), sep="\n  ")
    print()
    lists = {"Only in A": found.only_in_a, "Only in B": found.only_in_b, "The same": found.same}
    for title in (title for title, names in lists.items() if names and found):
        print(f"{title}: {', '.join(lists[title])}")
    if any(moves.cells for each in found.different.values() for moves in each.tables.values()):
        print(_LEGEND)
    if not found:
        print(f"No differences, in {', '.join(found.same)}.")


def _describe(name: str, found: "Differences", every_table: bool) -> Iterator[str]:
    from disco_pipelines.evidence.render import aligned

    yield from _changes("setting", found.settings)
    yield from _changes("data", found.data)
    yield from _changes("code", found.code)
    if found.definitions:
        yield f"code that differs: {_some(found.definitions)}"
    yield from _changes("machine", found.machine)
    for table, moves in found.tables.items():
        yield f"table {table}: {_gist(moves)}"
        if every_table or table == name:
            yield from _changes("  selected in", moves.selected)
            yield from aligned([_row(each) for each in moves.cells]) if moves.cells else ()
    if not found.tables:
        yield "No cell moved."
    yield from _changes("claim", found.verdicts)


def _changes(kind: str, changes: "Changes") -> Iterator[str]:
    for key, pair in changes.items():
        was, now = ("absent" if each is None else each for each in pair)
        yield re.sub(r"\b([0-9a-f]{12})[0-9a-f]{28,}", r"\1", f"{kind} {key}: {was} → {now}")


def _gist(moves: "Moves") -> str:
    lists = {
        "only in A": moves.only_in_a + moves.lost,
        "only in B": moves.only_in_b,
        "moved": list({each.row: None for each in moves.cells} | moves.selected),
    }
    return "; ".join(f"{title}: {_some(rows)}" for title, rows in lists.items() if rows)


def _some(names: list[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + (f" and {more} more" if more > 0 else "")


def _row(move: "Move") -> list[str]:
    digits, reach = move.decimals + 1, "unpaired "
    if move.interval:
        low, high = move.interval
        reach = f"({low:+z.{digits}f} to {high:+z.{digits}f}){'*' if low * high > 0 else ' '}"
    means = f"{move.a:.{digits}f} → {move.b:.{digits}f}"
    return [move.row, move.metric, means, f"{move.b - move.a:+z.{digits}f}", reach]
