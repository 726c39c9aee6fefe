"""What a publication prints and asserts, each with the rule that decides whether it holds."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Protocol

from disco_pipelines.definition.lines import Budget, budget_of
from disco_pipelines.definition.rows import is_baseline
from disco_pipelines.records.examples import Cell, differences, mean_cells
from disco_pipelines.records.results import Effect, Results, Verdict
from disco_pipelines.records.tables import Block, Line, Metric, Table
from disco_pipelines.records.trials import DataKind, SweepRow

NOT_RUN, INCONCLUSIVE = "not run", "inconclusive"
_ON_OTHER_DATA = {True: "holds on stand-in data", False: "fails on stand-in data"}
_VERDICTS: dict[DataKind, dict[bool, str]] = {
    "original": {True: "reproduced", False: "not reproduced"},
    "own": {True: "holds", False: "fails"},
    "substitute": _ON_OTHER_DATA,
    "synthetic": _ON_OTHER_DATA,
}
OUTCOMES: dict[str, bool | None] = {
    **{names[holds]: holds for holds in (True, False) for names in _VERDICTS.values()},
    INCONCLUSIVE: None,
}
"""Whether the claim holds, for each verdict on one that was run."""
_WORST_FIRST = (False, None, True)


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
        cause = self.cause(results) if self.cause and found.holds is False else ""
        return replace(
            self.unjudged(f"{found.text} {cause}".strip()),
            verdict=INCONCLUSIVE if found.holds is None else _VERDICTS[data][found.holds],
            unequal=list(found.unequal),
            effects=list(found.effects),
            cause=cause,
        )

    def unjudged(self, reason: str) -> Verdict:
        """Returns the verdict `not run`."""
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
        findings = [self._compare(results, *pair) for pair in self.pairs]
        return Finding(
            min((finding.holds for finding in findings), key=_WORST_FIRST.index, default=True),
            f"{'; '.join(finding.text for finding in findings)}.",
            unequal=[text for finding in findings for text in finding.unequal],
            effects=[effect for finding in findings for effect in finding.effects],
        )

    def _compare(self, results: Results, first: str, second: str) -> Finding:
        one, two = results.sweep.row(first), results.sweep.row(second)
        trained_apart = (one, two) if one and two and one.selected != two.selected else None
        sides = [results.shown_seeds(first), results.shown_seeds(second)]
        if trained_apart and all(map(_has_enough_seeds, trained_apart)):
            sides = [[results.examples(row.name, t) for t in row.seeds] for row in trained_apart]
        gap = baseline = None
        if all(sides):
            cells = [mean_cells(side).get(self.metric) for side in sides]
            for name, cell in zip((first, second), cells, strict=True):
                if cell and cell.failed:
                    raise NotRunError(f"The {self.metric} of {name} is {cell.note}.")
            gap, baseline = differences(*sides).get(self.metric), cells[1]
        if gap and gap.note:
            return Finding(None, f"{first} − {second}: {gap.mean:+.3g}, with {gap.note}")
        if not gap or not gap.interval or not baseline:
            raise NotRunError(f"{first} and {second} have no results on the same examples.")
        size, (low, high) = abs(baseline.mean) or 1, gap.interval
        holds = self.above < low / size and high / size < self.below
        fails = high / size <= self.above or self.below <= low / size
        doubt, unequal = "", list[str]()
        if trained_apart:
            doubt, unequal = self._fairness(results, *trained_apart, gap.mean, holds=holds)
        if not (holds or fails):
            doubt = "too close to tell"
        text = f"{first} − {second}: {gap.mean:+.3g} ({low:+.3g} to {high:+.3g})"
        effect = Effect(
            f"{self.metric}: {first} − {second}, in % of the second",
            100 * gap.mean / size,
            (100 * low / size, 100 * high / size),
            100 * self.above if self.above > -math.inf else None,
            100 * self.below,
        )
        text = f"{text}, {doubt}" if doubt else text
        return Finding(None if doubt else holds, text, unequal=unequal, effects=[effect])

    def _fairness(
        self, results: Results, one: SweepRow, two: SweepRow, gap: float, *, holds: bool
    ) -> tuple[str, list[str]]:
        """Returns any reason to withhold a verdict on two rows, and any difference of budgets."""
        first, second = budget_of(results, one), budget_of(results, two)
        if not first or not second:
            return "", []
        unequal = (
            [] if first.matches(second) else [f"{one.name} has {first}, and {two.name} {second}"]
        )
        if not (_has_enough_seeds(one) and _has_enough_seeds(two)):
            return "but one seed cannot show the spread over seeds", unequal
        if holds and self.below > 0:  # The rows are alike, so neither loses.
            return "", unequal
        if (gap > 0) == self.higher_is_better:  # So that the first is the loser.
            one, two, first, second = two, one, second, first
        return _why_unfair(one.name, first, second, _lead(one, two) if holds else None), unequal


def _has_enough_seeds(row: SweepRow) -> bool:
    return len(row.seeds) > 1 or (is_baseline(row) and bool(row.settings.get("deterministic")))


def _lead(behind: SweepRow, ahead: SweepRow) -> float:
    """Returns the share by which one row must lower its validation criterion to catch up."""
    if not (behind.loss and ahead.loss) or behind.criterion != ahead.criterion:
        return 0
    return (behind.loss - ahead.loss) / abs(behind.loss)


def _why_unfair(name: str, own: Budget, rival: Budget, lead: float | None) -> str:
    """Returns why the comparison is unfair to the losing model, or an empty string.

    `lead` is the share by which it trails on validation. It is None if the claim would fail: for
    that the losing model must have converged, however far it trails.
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
        """Returns one of its rows, as a quoted line for a table of ours."""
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
        """Yields a claim for each number: that our result agrees with it."""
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
    """The rule that our result agrees with a printed number."""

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
        found = [
            (block.data, line.cells[self.metric])
            for table in tables
            for block, line in table.computed()
            if line.name == self.row and self.metric in line.cells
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
