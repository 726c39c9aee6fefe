"""What an experiment supplies to its tables, its audit and the report."""

import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import PurePath

from matplotlib.figure import Figure
from numpy.typing import NDArray

from disco_pipelines.engine.code import hash_code
from disco_pipelines.engine.experiment import Experiment
from disco_pipelines.evidence.claims import Claim, Published
from disco_pipelines.evidence.examples import Examples
from disco_pipelines.evidence.layout import to_csv
from disco_pipelines.evidence.results import Results
from disco_pipelines.evidence.table import Table

Columns = Mapping[str, NDArray]
Drawn = Iterable[tuple[str, Figure]]


@dataclass(frozen=True)
class Reporting:
    """All of these read the results alone.

    Attributes:
        draw: The figures, each with the stem of its files.
        recompute: From a per-example file's predictions and labels, the metrics that follow.
            It should share no code with the scoring that it checks.
        export: A per-example file's predictions and labels as text, by the ends of file names.
        departures: Where the experiment differs from its source, whatever the settings.
        restricted: The stems of the per-example files and figures that show inputs. If those come
            from a raw source, an archive leaves them out.
    """

    tabulate: Callable[[Results], Sequence[Table]]
    draw: Callable[[Results], Drawn] = lambda _: ()
    recompute: Callable[[Columns], Columns] = lambda _: {}
    export: Callable[[Examples], Mapping[str, str]] = lambda _: {}
    published: Sequence[Published] = ()
    claims: Sequence[Claim] = ()
    departures: Sequence[str] = ()
    restricted: Sequence[str] = ()

    def withholds(self, results: Results, name: str) -> bool:
        return bool(results.sweep.dataset.sources) and PurePath(name).stem in self.restricted


def load_reporting(experiment: Experiment) -> Reporting:
    return pkgutil.resolve_name(experiment.reporting)


def tables_code(experiment: Experiment) -> str:
    return hash_code(to_csv, experiment.reporting)
