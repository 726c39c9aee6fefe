"""What a publication prints and asserts, each with the rule that decides whether it holds."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Protocol

from disco_pipelines.definition.baseline import is_baseline
from disco_pipelines.definition.budgets import Budget, budget_of
from disco_pipelines.records.examples import Cell, differences, mean_cells
from disco_pipelines.records.results import Effect, Results, Verdict
from disco_pipelines.records.tables import Block, Line, Metric, Table
from disco_pipelines.records.trials import DataKind, SweepRow

NOT_RUN = "not run"
_ON_ORIGINAL = {True: "reproduced", False: "not reproduced", None: "inconclusive"}
_ON_STAND_IN: dict[bool | None, str] = {
    True: "holds on stand-in data",
    False: "fails on stand-in data",
}
_ON_OWN: dict[bool | None, str] = {True: "holds", False: "fails"}
OUTCOMES = {
    names[holds]: holds
    for holds in (True, False, None)
    for names in (_ON_ORIGINAL, _ON_OWN, _ON_STAND_IN)
    if holds in names
}
"""Whether the claim holds, for each verdict on one that was run."""


class NotRunError(Exception):
    """Raise this from a rule if the results lack what it needs, with a message that says what."""


@dataclass(frozen=True)
class Finding:
    """What a rule found. `holds` is None if the data cannot tell, and `text` gives the figures.

    The report plots its `effects`.
    """

    holds: bool | None
    text: str
    data: DataKind | None = None
    unequal: Sequence[str] = ()
    effects: Sequence[Effect] = ()


class Rule(Protocol):
    @property
    def text(self) -> str: ...
    def apply(self, results: Results, tables: Sequence[Table]) -> Finding: ...


@dataclass(frozen=True)
class Claim:
    """A statement that the results should bear out. The audit and the report give its verdict.

    Attributes:
        name: A short identifier.
        source: Who makes the claim, such as a paper and its section.
        statement: The claim, as a sentence.
        rule: What decides it: a `Gap`, or a `Measured` function of your own.
        cause: If it fails, `cause(results)` returns a sentence on why, for the report.
    """

    name: str
    source: str
    statement: str
    rule: Rule
    cause: Callable[[Results], str] | None = None

    def judge(self, results: Results, tables: Sequence[Table]) -> Verdict:
        try:
            found = self.rule.apply(results, tables)
        except NotRunError as reason:
            return self.unjudged(str(reason))
        data = found.data or results.sweep.dataset.kind
        verdicts = _ON_ORIGINAL | {"original": {}, "own": _ON_OWN}.get(data, _ON_STAND_IN)
        cause = self.cause(results) if self.cause and found.holds is False else ""
        return replace(
            self.unjudged(f"{found.text} {cause}".strip()),
            verdict=verdicts[found.holds],
            unequal=list(found.unequal),
            effects=list(found.effects),
            cause=cause,
        )

    def unjudged(self, reason: str) -> Verdict:
        return Verdict(self.name, self.source, self.statement, self.rule.text, NOT_RUN, reason)


@dataclass(frozen=True)
class Measured:
    """A rule of your own: `text` states it, and `measure(results)` applies it."""

    text: str
    measure: Callable[[Results], Finding]

    def apply(self, results: Results, _: Sequence[Table]) -> Finding:
        return self.measure(results)


@dataclass(frozen=True)
class Gap:
    """A rule on paired differences. By default, the first row of each pair must be the lower.

    Two rows that were trained apart are compared by their means over two seeds or more. No verdict
    goes against a row that had a smaller budget, or that more steps might have saved. A `Baseline`
    has no budget to compare, and needs only one seed if it is deterministic.

    Attributes:
        pairs: Names of rows, or of extra results.
        below: The 95% interval of first minus second must lie below this share of the second.
        above: And above this share. So `below=0.05, above=-0.05` says that the two are alike.
        higher_is_better: Whether the metric is such as an accuracy. The first row of a pair is then
            the one that is claimed to be worse.
    """

    metric: str
    pairs: Sequence[tuple[str, str]]
    below: float = 0.0
    above: float = -math.inf
    higher_is_better: bool = False

    @property
    def text(self) -> str:
        bounds = f"below {self.below:.0%} of the second" if self.below else "below zero"
        if self.above > -math.inf:
            bounds = f"within {self.above:+.0%} and {self.below:+.0%} of the second"
        return (
            f"The 95% interval of each paired difference in {self.metric}, over examples and any "
            f"seeds, lies {bounds}."
        )

    def apply(self, results: Results, _: Sequence[Table]) -> Finding:
        found = [self._compare(results, *pair) for pair in self.pairs]
        outcomes = [each.holds for each in found]
        return Finding(
            False if False in outcomes else None if None in outcomes else True,
            f"{'; '.join(each.text for each in found)}.",
            unequal=[text for each in found for text in each.unequal],
            effects=[effect for each in found for effect in each.effects],
        )

    def _compare(self, results: Results, first: str, second: str) -> Finding:
        one, two = map(results.sweep.row, (first, second))
        apart = one and two and one.selected != two.selected
        seeded = one and two and _has_enough_seeds(one) and _has_enough_seeds(two)
        sides = [results.shown_seeds(name) for name in (first, second)]
        if one and two and apart and seeded:
            sides = [[results.examples(row.name, t) for t in row.seeds] for row in (one, two)]
        cells = [mean_cells(side).get(self.metric) for side in sides if side]
        for name, cell in zip((first, second), cells if all(sides) else (), strict=False):
            if cell and cell.failed:
                raise NotRunError(f"The {self.metric} of {name} is {cell.note}.")
        gap = differences(*sides).get(self.metric) if all(sides) else None
        if gap and gap.note:
            return Finding(None, f"{first} − {second}: {gap.mean:+.3g}, with {gap.note}")
        if not gap or not gap.interval or not cells[1]:
            raise NotRunError(f"{first} and {second} have no results on the same examples.")
        size, (low, high) = abs(cells[1].mean) or 1, gap.interval
        inside = self.above < low / size and high / size < self.below
        outside = high / size <= self.above or self.below <= low / size
        doubt, unequal = "" if inside or outside else "too close to tell", []
        if apart and (mine := budget_of(results, one)) and (theirs := budget_of(results, two)):
            if not mine.matches(theirs):
                unequal = [f"{first} has {mine}, and {second} {theirs}"]
            worse = (gap.mean > 0) != self.higher_is_better
            loser, own, rival = (first, mine, theirs) if worse else (second, theirs, mine)
            lead = _lead(*((one, two) if worse else (two, one))) if inside else None
            alike = inside and self.below > 0
            doubt = doubt or ("" if seeded else "but one seed cannot show the spread over seeds")
            doubt = doubt or ("" if alike else _handicap(loser, own, rival, lead))
        text = f"{first} − {second}: {gap.mean:+.3g} ({low:+.3g} to {high:+.3g})"
        effect = Effect(
            f"{self.metric}: {first} − {second}, in % of the second",
            100 * gap.mean / size,
            (100 * low / size, 100 * high / size),
            100 * self.above if self.above > -math.inf else None,
            100 * self.below,
        )
        text = f"{text}, {doubt}" if doubt else text
        return Finding(None if doubt else inside, text, unequal=unequal, effects=[effect])


def _has_enough_seeds(row: SweepRow) -> bool:
    return len(row.seeds) > 1 or (is_baseline(row) and bool(row.settings.get("deterministic")))


def _lead(behind: SweepRow | None, ahead: SweepRow | None) -> float:
    """The share by which one row must lower its validation criterion to catch up with another."""
    if not (behind and ahead and behind.loss and ahead.loss) or behind.criterion != ahead.criterion:
        return 0
    return (behind.loss - ahead.loss) / abs(behind.loss)


def _handicap(name: str, own: Budget, rival: Budget, lead: float | None) -> str:
    """Returns why the comparison is unfair to the losing model, or an empty string.

    `lead` is None if the claim would fail, which takes convergence, however far behind the row is.
    """
    if not own.tuned:
        return ""
    if own.gain is not None and not own.converged and own.gain >= (lead or 0):
        return f"but {name} was still improving: {own.test}"
    if own.gain is None and own.steps > 1 and lead is None:
        return f"but {name} was not tested for convergence"
    if own.trials < rival.trials:
        return f"but {name} had fewer trials"
    if own.has_fewer_steps(rival) and not own.converged:
        return f"but {name} had fewer steps"
    return ""


@dataclass(frozen=True)
class Within:
    """How near a published number ours must be. With no tolerance, every digit must agree."""

    share: float = 0.0
    points: float = 0.0


@dataclass(frozen=True)
class Published:
    """A table from a paper, whose numbers become claims.

    Attributes:
        tolerances: By metric, in the order of the columns.
        rows: By the row that stands for it here: `label | subscript | cell | cell …`.
        examples: The size of its test set, if it is known.
    """

    source: str
    tolerances: Mapping[str, Within]
    rows: Mapping[str, str]
    examples: int | None = None

    def line(self, row: str, name: str = "") -> Line:
        """One of its rows, as a quoted line for a table of ours."""
        label, subscript, *texts = self._parts(row)
        printed = zip(self.tolerances, texts, strict=True)
        cells = {metric: replace(_cell(text), n=self.examples) for metric, text in printed}
        return Line(name or row, label, subscript, cells, quoted=True)

    def table(self, metrics: Sequence[Metric]) -> Table:
        """Lays it out as a table, with the column titles of `metrics` and the paper's digits."""
        columns, known = [], {metric.name: metric for metric in metrics}
        for name, text in zip(self.tolerances, self._parts(next(iter(self.rows)))[2:], strict=True):
            mean, *sem = map(_decimals, text.split(" ± "))
            columns.append(replace(known[name], decimals=mean, sem_decimals=max(sem, default=None)))
        lines = [replace(self.line(row), quoted=False) for row in self.rows]
        return Table("", self.source, columns, [Block("As published", "original", lines)])

    def claims(self) -> Iterator[Claim]:
        """A claim for each number: that our result agrees with it."""
        for row in self.rows:
            label, subscript, *texts = self._parts(row)
            for (metric, within), text in zip(self.tolerances.items(), texts, strict=True):
                statement = f"{f'{label} {subscript}'.strip()} has {metric} {text}."
                rule = _Number(row, metric, text, within)
                yield Claim(f"{row}.{metric}", self.source, statement, rule)

    def _parts(self, row: str) -> list[str]:
        return [part.strip() for part in self.rows[row].split("|")]


@dataclass(frozen=True)
class _Number:
    row: str
    metric: str
    printed: str
    within: Within

    @property
    def tolerance(self) -> float:
        return self.within.points + self.within.share * _cell(self.printed).mean

    @property
    def text(self) -> str:
        if not self.tolerance:
            return "The same in every printed digit."
        return (
            f"Within {self.tolerance:.3g}; inconclusive if only the 95% interval comes that near."
        )

    def apply(self, _: Results, tables: Sequence[Table]) -> Finding:
        blocks = (block for table in tables for block in table.blocks)
        found = [
            (block.data, line.cells[self.metric])
            for block in blocks
            for line in block.lines
            if line.name == self.row and self.metric in line.cells and not line.quoted
        ]
        if not found:
            raise NotRunError("Nothing here computes it.")
        data, cell = found[0]
        if cell.failed:
            raise NotRunError(f"Ours is {cell.note}.")
        # By the paper's own formula, which takes the examples as independent.
        parts = zip((cell.mean, cell.independent_sem or 0), self.printed.split(" ± "), strict=False)
        ours = " ± ".join(f"{value:.{_decimals(text)}f}" for value, text in parts)
        if data != "original":
            raise NotRunError(f"A number belongs to its data. These are {data} data.")
        if not self.tolerance:
            return Finding(ours == self.printed, f"{ours}.", data)
        wanted, (low, high) = _cell(self.printed).mean, cell.interval or (cell.mean, cell.mean)
        reached = low - self.tolerance <= wanted <= high + self.tolerance
        holds = abs(cell.mean - wanted) <= self.tolerance or (None if reached else False)
        if cell.note:
            return Finding(holds or None, f"{ours}, with {cell.note}.", data)
        gaps = cell.mean - wanted, cell.interval and (low - wanted, high - wanted)
        effect = Effect("Ours minus the printed number", *gaps, -self.tolerance, self.tolerance)
        text = f"{ours}, with an interval of {low:.4g} to {high:.4g}."
        return Finding(holds, text, data, effects=[effect])


def _cell(text: str) -> Cell:
    mean, _, sem = text.partition(" ± ")
    error = float(sem) if sem else None
    return Cell(float(mean), error, independent_sem=error)


def _decimals(text: str) -> int:
    return -int(Decimal(text).as_tuple().exponent)
