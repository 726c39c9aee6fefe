"""`disco compare`: how two runs differ in settings, code and data, and which cells moved."""

import json
import math
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from disco.errors import InputError
from disco_pipelines.evidence.audit import find_results, open_case
from disco_pipelines.evidence.case import UNFIT, Case
from disco_pipelines.evidence.findings import recorded_settings
from disco_pipelines.records.examples import Cell, Examples, differences
from disco_pipelines.records.settings import flatten
from disco_pipelines.records.tables import Line, Table

Changes = dict[str, tuple[str | None, str | None]]
"""For each thing that differs, what it is in A and in B. None means that the run lacks it."""

_ROUNDING = 1e-9


@dataclass(frozen=True)
class Move:
    """A cell that differs.

    Attributes:
        interval: The 95% one of B − A, if the examples can be paired.
        beyond: Whether B lies outside the 95% interval that the cell has in A.
    """

    row: str
    metric: str
    a: float
    b: float
    interval: tuple[float, float] | None
    decimals: int
    beyond: bool


@dataclass
class Moves:
    """How a table differs. `selected` has the rows with another setting, `lost` A's other cells."""

    only_in_a: list[str]
    only_in_b: list[str]
    selected: Changes = field(default_factory=dict)
    cells: list[Move] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class Differences:
    """How an experiment differs. `definitions` names the training code that is in one run alone."""

    settings: Changes
    data: Changes
    code: Changes
    definitions: list[str]
    machine: Changes
    tables: dict[str, Moves]
    verdicts: Changes

    def __bool__(self) -> bool:
        return any(vars(self).values())


@dataclass(frozen=True)
class Comparison:
    only_in_a: list[str]
    only_in_b: list[str]
    same: list[str]
    different: dict[str, Differences]

    def __bool__(self) -> bool:
        return bool(self.only_in_a or self.only_in_b or self.different)

    def departures(self) -> Iterator[str]:
        """The results of A that B lacks, or has beyond their intervals."""
        yield from (f"B lacks {name}" for name in self.only_in_a)
        for found in self.different.values():
            for table, moves in found.tables.items():
                yield from (f"{table}: B lacks {row}" for row in moves.only_in_a + moves.lost)
                for move in moves.cells:
                    if move.beyond:
                        yield f"{table}: {move.row} {move.metric} moved beyond its interval in A"


def compare(a: Path, b: Path, only: str | None = None) -> Comparison:
    """Takes two profiles' folders of results. It trusts their records: the audit checks those."""
    ours, theirs = find_results(a), find_results(b)
    if only:
        if only not in ours or only not in theirs:
            both = ", ".join(name for name in ours if name in theirs) or "none"
            raise InputError(f"{only!r} is not an experiment of both runs, which share {both}")
        ours, theirs = {only: ours[only]}, {only: theirs[only]}
    found = {
        name: _differences(open_case(ours[name]), open_case(theirs[name]))
        for name in ours
        if name in theirs
    }
    return Comparison(
        *_apart(ours, theirs),
        same=[name for name, each in found.items() if not each],
        different={name: each for name, each in found.items() if each},
    )


def _differences(a: Case, b: Case) -> Differences:
    first, second = ({table.name: table for table in case.findings.tables} for case in (a, b))
    moves = {name: _moves(a, b, first.get(name), second.get(name)) for name in first | second}
    return Differences(
        settings=_changes(_settings(a), _settings(b)),
        data=_changes(_data(a), _data(b)),
        code=_changes(_code(a), _code(b)),
        definitions=_changed_definitions(a, b),
        machine=_changes(_machine(a), _machine(b)),
        tables={name: each for name, each in moves.items() if each},
        verdicts=_changes(*({v.claim: v.verdict for v in c.findings.verdicts} for c in (a, b))),
    )


def _changes(a: Mapping[str, str], b: Mapping[str, str]) -> Changes:
    return {key: (a.get(key), b.get(key)) for key in {**a, **b} if a.get(key) != b.get(key)}


def _apart(a: Mapping[str, Any], b: Mapping[str, Any]) -> tuple[list[str], list[str]]:
    return [name for name in a if name not in b], [name for name in b if name not in a]


def _settings(case: Case) -> dict[str, str]:
    """A key that an earlier release lacked counts as its default."""
    settings = case.results.sweep.settings
    with suppress(*UNFIT):
        if case.experiment:
            settings = recorded_settings(case.results, case.experiment).model_dump(mode="json")
    return {key: json.dumps(value, ensure_ascii=False) for key, value in flatten(settings).items()}


def _data(case: Case) -> dict[str, str]:
    sweep = case.results.sweep
    hashes = {f"source {name}": each for name, each in sweep.dataset.sources.items()}
    hashes |= sweep.data | case.results.evaluation.data
    about = {"kind": sweep.dataset.kind, "description": sweep.dataset.description}
    return about | sweep.dataset.conditions | hashes


def _code(case: Case) -> dict[str, str]:
    results = case.results
    trained = {results.trial(each).identity.code[:12] for each in results.sweep.names}
    return {
        "experiment": results.sweep.definition,
        "commit": str(results.sweep.revision),
        "training": ", ".join(sorted(trained)),
        "tables": results.summary.code,
    }


def _changed_definitions(a: Case, b: Case) -> list[str]:
    """By their content, so that a definition which only moved does not count."""
    first, second = (
        {part: name for parts in case.results.sweep.code.values() for name, part in parts.items()}
        for case in (a, b)
    )
    names = first | second
    return (
        sorted({names[part] for part in first.keys() ^ second.keys()}) if first and second else []
    )


def _machine(case: Case) -> dict[str, str]:
    found: dict[str, set[str]] = {}
    trials = map(case.results.trial, case.results.sweep.names)
    for machine in (case.results.evaluation.machine, *(trial.machine for trial in trials)):
        for key, value in ({"hardware": machine.hardware} | machine.libraries).items():
            found.setdefault(key, set()).add(value)
    return {key: ", ".join(sorted(values)) for key, values in found.items()}


def _moves(a: Case, b: Case, first: Table | None, second: Table | None) -> Moves:
    ours, theirs = (
        {line.name: line for _, line in table.computed() if line.cells} if table else {}
        for table in (first, second)
    )
    moves = Moves(*_apart(ours, theirs))
    for one, other in ((ours[name], theirs[name]) for name in ours if name in theirs):
        assert first
        moves.selected |= _changes({one.name: _chosen(one)}, {one.name: _chosen(other)})
        checked = (name for name, cell in one.cells.items() if cell.interval or cell.note)
        moves.lost += (f"{one.name} {name}" for name in checked if name not in other.cells)
        moves.cells += _moved_cells(a, b, first, one, other)
    return moves


def _chosen(line: Line) -> str:
    return f"{line.subscript} {line.setting}".strip()


def _moved_cells(a: Case, b: Case, table: Table, one: Line, other: Line) -> Iterator[Move]:
    @cache
    def paired(first: tuple[Path, ...], second: tuple[Path, ...]) -> dict[str, Cell]:
        if a.results.evaluation.data["test"] != b.results.evaluation.data["test"]:
            return {}  # Ids such as test/0 may be equal all the same.
        if a.lacks_examples or b.lacks_examples:
            return {}
        return differences(
            [Examples.read(b.results.root / path) for path in second],
            [Examples.read(a.results.root / path) for path in first],
        )

    for metric in (m for m in table.metrics if m.name in one.cells and m.name in other.cells):
        was, now = one.cells[metric.name], other.cells[metric.name]
        both_nan = math.isnan(was.mean) and math.isnan(now.mean)
        if not both_nan and not math.isclose(was.mean, now.mean, rel_tol=_ROUNDING):
            gap = was.sources and now.sources and paired(was.sources, now.sources).get(metric.name)
            interval = gap.interval if gap else None
            beyond = bool(was.interval and not was.interval[0] <= now.mean <= was.interval[1])
            beyond = beyond or (now.failed and not was.failed)
            yield Move(one.name, metric.name, was.mean, now.mean, interval, metric.decimals, beyond)
