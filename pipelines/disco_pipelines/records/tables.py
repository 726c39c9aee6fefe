"""What a table holds, and how its rows and metrics are named in files and in MLflow.

A `Line` is a row as a table shows it: most come from a `SweepRow`, and some from a publication.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated

from pydantic import PlainSerializer

from disco_pipelines.records.documents import digest
from disco_pipelines.records.examples import Cell
from disco_pipelines.records.trials import DataKind

PAPERS_SEM = "paper_sem_over_frames"
"""The key of the standard error that takes frames as independent, as the hand paper's does."""

_NOT_STORED = PlainSerializer(lambda _: None)
_WORDS = {"@": "at", "%": "percent", "<": "below", ">": "above", "+": "plus", "±": "plus minus"}
_LONGEST_NAME_BYTES = 120


@dataclass(frozen=True)
class Metric:
    """A column of a table.

    Attributes:
        name: The metric's name in the results, such as `prob_loss`.
        title: The column's heading.
        sem_decimals: The decimals of its standard error. None leaves that out.
        best: Picks the mean that is printed in bold: `min`, `max`, or None for no bold.
    """

    name: str
    title: str
    decimals: int = 1
    sem_decimals: int | None = 3
    best: Annotated[Callable[[Sequence[float]], float] | None, _NOT_STORED] = min


@dataclass(frozen=True)
class Line:
    """A line of a table. One without cells says why in its note.

    Attributes:
        quoted: Whether its values are a publication's, rather than computed here.
        trial: The id of its selected trial.
        setting: What selection chose, in words.
        trials: The trial of each seed of that setting.
        over_seeds: Each metric's mean over those seeds, with its standard error over them alone.
        bold: The metrics in which it is the best of its block. The `Table` fills this in.
        budget: Its row's trials and steps, in words.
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
    bold: Sequence[str] = ()
    budget: str = ""

    @property
    def title(self) -> str:
        return f"{self.label} {self.subscript}".strip()

    @property
    def averaged(self) -> int:
        """How many seeds its cells are the mean of."""
        return max((cell.seeds for cell in self.cells.values()), default=1)


@dataclass(frozen=True)
class Block:
    """A part of a table, whose lines come from the same data and so can be compared."""

    title: str
    data: DataKind
    lines: Sequence[Line]
    conditions: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Table:
    """A table of results. The pipeline writes it as CSV, Markdown and LaTeX, and in the report.

    Attributes:
        name: The stem of its files.
        blocks: Those without lines are left out.
        over_seeds: A metric whose interval is printed too, with each row's seeds. The CSV has all.
        headline: Whether DVC's metrics and plots get it, as they do the experiment's own.
        featured: The lines that the report's summary quotes, such as a method and its rival.
            By default it quotes the one in bold, and the first of the others.
        papers_sem: Whether its CSV and MLflow also get the standard error that a paper prints,
            which takes frames as independent.
    """

    name: str
    caption: str
    metrics: Sequence[Metric]
    blocks: Sequence[Block]
    notes: Sequence[str] = ()
    over_seeds: Metric | None = None
    headline: bool = False
    featured: Sequence[str] = ()
    papers_sem: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "blocks", [self._with_bold(b) for b in self.blocks if b.lines])
        if not self.blocks:
            object.__setattr__(self, "notes", ["params.yaml calls for none of its rows."])

    def lines(self) -> list[tuple[Block, Line]]:
        """Returns all its lines, each with its block."""
        return [(block, line) for block in self.blocks for line in block.lines]

    def computed(self) -> list[tuple[Block, Line]]:
        """As `lines`, without those that are quoted from a publication."""
        return [(block, line) for block, line in self.lines() if not line.quoted]

    def _with_bold(self, block: Block) -> Block:
        def is_best(line: Line, metric: Metric) -> bool:
            if not metric.best or metric.name not in line.cells:
                return metric.name in line.bold  # A stored table has `bold`, but no `best`.
            cells = (other.cells.get(metric.name) for other in block.lines)
            means = [cell.mean for cell in cells if cell and not cell.failed]
            return len(means) > 1 and line.cells[metric.name].mean == metric.best(means)

        lines = [
            replace(line, bold=[metric.name for metric in self.metrics if is_best(line, metric)])
            for line in block.lines
        ]
        return replace(block, lines=lines)


def file_name(name: str) -> str:
    """Returns the name if a file may have it, and otherwise a readable one that no other shares."""
    is_plain = re.fullmatch(r"[\w+-]([\w.+ -]*[\w+-])?", name)
    return name if is_plain and len(name.encode()) <= _LONGEST_NAME_BYTES else _escaped(name)


def mlflow_key(name: str) -> str:
    """As `file_name`, for a metric in MLflow: `recall@5` becomes `recall at 5`."""
    key = _in_words(name).strip()
    is_plain = all(re.fullmatch(r"[\w-][\w. :-]*", part) for part in key.split("/"))
    return key if is_plain and len(key.encode()) <= _LONGEST_NAME_BYTES else _escaped(name)


def _in_words(name: str) -> str:
    return "".join(f" {_WORDS[char]} " if char in _WORDS else char for char in name)


def _escaped(name: str) -> str:
    """Joins the name's words, and adds a hash for whatever they leave out."""
    words = "_".join(re.findall(r"\w+(?:\.\w+)*", _in_words(name))) or "name"
    start = words.encode()[: _LONGEST_NAME_BYTES - 7].decode(errors="ignore")
    return f"{start}-{digest(name)[:6]}"
