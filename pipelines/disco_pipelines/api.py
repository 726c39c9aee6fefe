"""Everything that an experiment is written with, ours too. `docs/experiments.md` is the guide."""

from disco.training.batches import Batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History
from disco.training.model import Model
from disco.training.noise import Noise
from disco.training.recipe import Recipe
from disco.training.split_files import read_split, write_split
from disco_pipelines.definition.claims import (
    Claim,
    Finding,
    Gap,
    Measured,
    NotRunError,
    Published,
    Within,
)
from disco_pipelines.definition.experiment import Experiment, Grid, grid_rows
from disco_pipelines.definition.lines import (
    CONVERGED,
    Budget,
    budget_of,
    describe_gap,
    paired_difference,
    selected_line,
)
from disco_pipelines.definition.reporting import (
    Columns,
    Drawn,
    Reporting,
    plain_figures,
    plain_tables,
    plot_search,
    search_table,
)
from disco_pipelines.definition.rows import Adaptive, Axes, Row, Search, Searchable
from disco_pipelines.definition.selected import keeps_spread, load_selected
from disco_pipelines.definition.trial import Baseline, Descent, Scoring, TrialSettings
from disco_pipelines.records.documents import Document
from disco_pipelines.records.examples import Cell, Examples, mean_cells
from disco_pipelines.records.results import Effect, Results
from disco_pipelines.records.settings import Axis, Settings, number
from disco_pipelines.records.tables import Block, Line, Metric, Table
from disco_pipelines.records.trials import (
    PRETRAINED,
    REFIT,
    DataKind,
    Dataset,
    Sweep,
    SweepRow,
    Trial,
)
from disco_pipelines.sources import Download, Source, hub_file, own_file, own_folder

__all__ = [
    "CONVERGED",
    "PRETRAINED",
    "REFIT",
    "Adaptive",
    "Axes",
    "Axis",
    "Baseline",
    "Batch",
    "Block",
    "Budget",
    "Cell",
    "Checkpoints",
    "Claim",
    "Columns",
    "DataKind",
    "Dataset",
    "Descent",
    "Document",
    "Download",
    "Drawn",
    "Effect",
    "Examples",
    "Experiment",
    "Finding",
    "Gap",
    "Grid",
    "History",
    "Line",
    "Measured",
    "Metric",
    "Model",
    "Noise",
    "NotRunError",
    "Published",
    "Recipe",
    "Reporting",
    "Results",
    "Row",
    "Scoring",
    "Search",
    "Searchable",
    "Settings",
    "Source",
    "Sweep",
    "SweepRow",
    "Table",
    "Trial",
    "TrialSettings",
    "Within",
    "budget_of",
    "describe_gap",
    "grid_rows",
    "hub_file",
    "keeps_spread",
    "load_selected",
    "mean_cells",
    "number",
    "own_file",
    "own_folder",
    "paired_difference",
    "plain_figures",
    "plain_tables",
    "plot_search",
    "read_split",
    "search_table",
    "selected_line",
    "write_split",
]
