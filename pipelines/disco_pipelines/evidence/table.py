"""What a table holds, whatever it is written as."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from disco_pipelines.engine.records import SweepRow
from disco_pipelines.engine.schema import DataKind
from disco_pipelines.evidence.examples import Cell
from disco_pipelines.evidence.results import Results


@dataclass(frozen=True)
class Metric:
    """A column. With `sem_decimals` None it is printed without its standard error."""

    name: str
    title: str
    decimals: int = 1
    sem_decimals: int | None = 3
    higher_is_better: bool = False


@dataclass(frozen=True)
class Line:
    """A row of a table. One without cells says why in its note.

    Attributes:
        quoted: Whether its values are a publication's, rather than computed here.
        trial: The id of the trial that it shows.
        setting: What selection chose, in words.
        seed_means: Each metric's mean over the `seeds` seeds of that setting.
    """

    name: str
    label: str
    subscript: str = ""
    cells: Mapping[str, Cell] = field(default_factory=dict)
    quoted: bool = False
    note: str = ""
    trial: str | None = None
    setting: str = ""
    seeds: int | None = None
    seed_means: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Block:
    """Lines that share their data, and so can be compared."""

    title: str
    data: DataKind
    lines: Sequence[Line]
    conditions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """`over_seeds` is the metric whose mean over seeds is printed too. The CSV has them all."""

    name: str
    caption: str
    metrics: Sequence[Metric]
    blocks: Sequence[Block]
    notes: Sequence[str] = ()
    over_seeds: Metric | None = None


def selected_line(results: Results, row: SweepRow, label: str, subscript: str) -> Line:
    """The test metrics of a row's selected trial, or the reason that it has none."""
    failures = [trial.error for trial in map(results.trial, row.trials) if trial.error]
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
        setting=f"C={settings['C']:g}, seed {settings['seed']}",
        seeds=len(by_seed),
        seed_means={name: fmean(each[name].mean for each in by_seed.values()) for name in cells},
    )
