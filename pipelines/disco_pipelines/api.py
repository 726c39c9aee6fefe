"""What a user's own experiment is written with. `docs/experiments.md` has an example."""

from disco.datasets.store import read_split, write_split
from disco.training.noise import Noise
from disco.training.recipe import Recipe
from disco_pipelines.engine.experiment import Experiment, Row
from disco_pipelines.engine.fit import Descent
from disco_pipelines.engine.records import Dataset
from disco_pipelines.engine.schema import Axes, Axis, Document, Settings
from disco_pipelines.engine.sources import Download, Source, hub_file, own_file, own_folder
from disco_pipelines.evidence.examples import Examples
from disco_pipelines.evidence.reporting import Reporting
from disco_pipelines.evidence.results import Results
from disco_pipelines.evidence.table import (
    Block,
    Metric,
    Table,
    describe_gap,
    paired_difference,
    selected_line,
)

__all__ = [
    "Axes",
    "Axis",
    "Block",
    "Dataset",
    "Descent",
    "Document",
    "Download",
    "Examples",
    "Experiment",
    "Metric",
    "Noise",
    "Recipe",
    "Reporting",
    "Results",
    "Row",
    "Settings",
    "Source",
    "Table",
    "describe_gap",
    "hub_file",
    "own_file",
    "own_folder",
    "paired_difference",
    "read_split",
    "selected_line",
    "write_split",
]
