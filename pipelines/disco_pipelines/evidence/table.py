"""What a table holds, whatever it is written as."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from disco.scoring.bootstrap import interval, value_and_error
from disco.scoring.uncertainty import WEIGHT, mean_and_sem, resample
from disco_pipelines.engine.records import SweepRow
from disco_pipelines.engine.schema import DataKind, describe
from disco_pipelines.evidence.examples import Cell
from disco_pipelines.evidence.results import Results


@dataclass(frozen=True)
class Metric:
    """A column.

    Attributes:
        sem_decimals: With None it is printed without its standard error.
        best: Which mean of a block is bold, if any.
    """

    name: str
    title: str
    decimals: int = 1
    sem_decimals: int | None = 3
    best: Callable[[Sequence[float]], float] | None = min


@dataclass(frozen=True)
class Line:
    """A row of a table. One without cells says why in its note.

    Attributes:
        quoted: Whether its values are a publication's, rather than computed here.
        trial: The id of the trial that it shows.
        setting: What selection chose, in words.
        trials: The trial of each seed of that setting.
        over_seeds: Each metric's mean over those seeds, with its standard error.
    """

    name: str
    label: str
    subscript: str = ""
    cells: Mapping[str, Cell] = field(default_factory=dict)
    quoted: bool = False
    note: str = ""
    trial: str | None = None
    setting: str = ""
    trials: Sequence[str] = ()
    over_seeds: Mapping[str, Cell] = field(default_factory=dict)

    @property
    def title(self) -> str:
        return f"{self.label} {self.subscript}".strip()


@dataclass(frozen=True)
class Block:
    """Lines that share their data, and so can be compared."""

    title: str
    data: DataKind
    lines: Sequence[Line]
    conditions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """Blocks without lines are left out.

    Attributes:
        over_seeds: The metric whose mean over seeds is printed too. The CSV has them all.
        headline: Whether its stage prints it, and gives it to DVC's metrics and plots.
    """

    name: str
    caption: str
    metrics: Sequence[Metric]
    blocks: Sequence[Block]
    notes: Sequence[str] = ()
    over_seeds: Metric | None = None
    headline: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", [block for block in self.blocks if block.lines])
        if not self.blocks:
            object.__setattr__(self, "notes", ["params.yaml calls for none of its rows."])


def paired_difference(results: Results, first: str, second: str, metric: str) -> Cell | None:
    """One row's selected trial minus another's, if both have results on the same examples."""
    one, other = results.shown(first), results.shown(second)
    if not one or not other or (one.ids, one.data) != (other.ids, other.data):
        return None
    blocks = one.blocks()
    gaps = resample(one.columns, blocks)[metric] - resample(other.columns, blocks)[metric]
    mean, sem = value_and_error(gaps)
    if metric in one.columns:
        differences = one.columns[metric] - other.columns[metric]
        mean, sem = mean_and_sem(differences, one.columns.get(WEIGHT + metric))
    return Cell(mean, sem, len(blocks), interval(gaps, blocks))


def describe_gap(gap: Cell, decimals: int = 2) -> str:
    text = f"{gap.mean:+z.{decimals}f}"
    if gap.interval:
        low, high = (f"{end:+z.{decimals}f}" for end in gap.interval)
        text += f", with a 95% interval of {low} to {high}"
    return text


def selected_line(results: Results, row: SweepRow, label: str, subscript: str = "") -> Line:
    """The test metrics of a row's selected trial, or the reason that it has none."""
    failures = [trial.error for trial in map(results.trial, row.trials) if trial.error]
    if not row.trials:
        return Line(row.name, label, subscript, note="the trials that it starts from failed")
    if row.selected is None:
        cause = failures[0] if failures else "not finite on validation"
        count = "its trial" if len(row.trials) == 1 else f"all {len(row.trials)} trials"
        return Line(row.name, label, subscript, note=f"{count} failed ({cause})")
    by_seed = {trial_id: results.examples(row.name, trial_id).cells() for trial_id in row.seeds}
    cells, settings = by_seed[row.selected], results.trial(row.selected).identity.settings
    return Line(
        row.name,
        label,
        subscript,
        cells,
        note=f"{len(failures)} of {len(row.trials)} trials failed ({failures[0]})"
        if failures
        else "",
        trial=row.selected,
        setting=", ".join(describe(settings, [*row.varied, "seed"])),
        trials=row.seeds,
        over_seeds={
            name: Cell(*mean_and_sem([each[name].mean for each in by_seed.values()]), len(by_seed))
            for name in cells
        },
    )
