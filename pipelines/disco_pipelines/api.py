"""What a user's own experiment is written with. `docs/experiments.md` has an example."""

from disco.datasets.store import read_split, write_split
from disco.training.noise import Noise
from disco.training.recipe import Recipe
from disco_pipelines.engine.experiment import Experiment, Row
from disco_pipelines.engine.fit import Descent
from disco_pipelines.engine.records import Dataset
from disco_pipelines.engine.schema import Settings
from disco_pipelines.engine.sources import own_file
from disco_pipelines.evidence.examples import Examples
from disco_pipelines.evidence.reporting import Reporting
from disco_pipelines.evidence.table import Block, Metric, Table, selected_line

__all__ = [
    "Block",
    "Dataset",
    "Descent",
    "Examples",
    "Experiment",
    "Metric",
    "Noise",
    "Recipe",
    "Reporting",
    "Row",
    "Settings",
    "Table",
    "own_file",
    "read_split",
    "selected_line",
    "write_split",
]
