"""`disco audit --rescore`: computes the metrics again, from the stored weights and test data."""

import math
import random
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from disco.devices import set_up_torch
from disco.files import read_text
from disco.scoring.uncertainty import CONFUSION
from disco.training.batches import Data, batches_of, load_splits
from disco.training.noise import Noise
from disco_pipelines.definition import watch
from disco_pipelines.definition.scoring import load_model
from disco_pipelines.definition.selected import rows_of, trial_settings
from disco_pipelines.definition.tasks import Task
from disco_pipelines.evidence.audit import Audited
from disco_pipelines.evidence.case import UNFIT, Case
from disco_pipelines.evidence.cells import compare_cell, read_cells
from disco_pipelines.evidence.findings import recorded_settings
from disco_pipelines.evidence.render import to_csv
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.resources import Resources
from disco_pipelines.records.settings import Settings

TOLERANCES = {"cpu": 0.001, "gpu": 0.01}
"""For a metric's absolute differences, summed over the examples, as a share of its absolute sum.

Single examples are not held to it, since rounding can tip a decision such as a label.
"""


def rescore(audited: Audited, sample: int | None) -> bool:
    """Adds what it finds to an intact experiment's audit. Returns whether it could score."""
    case = audited.case
    assert case
    if not case.experiment or not case.data or case.lacks_examples:
        lacking = "its prepared data are" if case.experiment else "its code is"
        lacking = "its weights are" if case.lacks_examples else lacking
        audited.remarks.append(f"NOT rescored, since {lacking} not at hand")
        return False
    try:
        work = _Rescoring(case, case.data, _recorded_task(case), sample)
        with watch.ignoring(case.data):
            problems = [*work.test_rows(), *(() if sample else work.test_extras()), *_cells(case)]
    except (*UNFIT, RuntimeError) as error:
        audited.add_problems([f"the installed code cannot score the stored weights: {error}"])
    else:
        audited.add_problems(problems)
        audited.remarks.append(work.account())
        if problems and not case.has_same_code:
            audited.remarks.append(
                "other code made these results. If its metrics have changed since, that may be the "
                "cause: rescore with that code, which an archive holds"
            )
    return True


def _cells(case: Case) -> Iterator[str]:
    """The tables' means must follow from the rescored files, whichever code made them."""
    for table in case.rebuilt.tables:
        if (name := f"tables/{table.name}.csv") in case.sealed:
            stored = read_cells(read_text(case.results.root / name))
            for key, cell in read_cells(to_csv(table)).items():
                if key in stored:
                    yield from compare_cell(name, stored[key], {"mean": cell["mean"]})


def _recorded_task(case: Case) -> Task:
    sweep, experiment = case.results.sweep, case.experiment
    assert experiment
    settings = recorded_settings(case.results, experiment)
    return Task(
        sweep.experiment, sweep.profile, sweep.definition, experiment, settings, Resources()
    )


@dataclass
class _Rescoring:
    case: Case
    data: Path
    task: Task
    sample: int | None
    files: set[str] = field(default_factory=set)
    worst: float = 0.0

    def __post_init__(self) -> None:
        on_gpu = self.case.results.evaluation.machine.device != "cpu"
        self.tolerance = TOLERANCES["gpu" if on_gpu else "cpu"]
        set_up_torch(torch.get_num_threads())
        self.device = torch.device("cuda" if on_gpu and torch.cuda.is_available() else "cpu")
        # Whole batches, as the evaluation had. A sample is unseeded, so that none can foresee it.
        self.count, size = len(self.case.splits["test"].ids), self.task.experiment.scored_at_once
        self.batches = list(torch.arange(self.count).split(size))
        if self.sample:
            random.SystemRandom().shuffle(self.batches)
            enough = np.searchsorted(np.cumsum(list(map(len, self.batches))), self.sample) + 1
            self.batches = self.batches[:enough]

    def test_rows(self) -> Iterator[str]:
        results, planned = self.case.results, rows_of(self.task, self.case.results)
        test = load_splits([self.data / "test.h5"], self.task.resources.data_memory_bytes())
        for row in results.sweep.rows:
            for trial_id in row.seeds:
                found = self._score(self._model(row.name, trial_id), test, planned[row.name].test)
                rows = torch.cat(self.batches).numpy()
                yield from self._compare(results.examples(row.name, trial_id), found, rows)

    def test_extras(self) -> Iterator[str]:
        results = self.case.results
        selected = {row.name: row.selected for row in results.sweep.rows if row.selected}
        models = {row: self._model(row, trial_id) for row, trial_id in selected.items()}
        for name, found in self.task.experiment.extras(
            self.task.settings, self.data, models
        ).items():
            stored = results.shown(name)
            # A gallery's few examples are picked by their scores, where rounding may decide.
            if stored and stored.ids == found.ids:
                yield from self._compare(stored, found.columns, np.arange(len(found.ids)))

    def account(self) -> str:
        scored = sum(map(len, self.batches))
        text = (
            f"rescored {len(self.files)} file(s) on {scored:,} of {self.count:,} test examples; "
            f"the largest difference is {self.worst:.3%}, and {self.tolerance:.1%} is allowed"
        )
        tables = self.case.findings.tables
        cells = (cell for t in tables for _, line in t.computed() for cell in line.cells.values())
        if left := sorted(
            {path.as_posix() for cell in cells for path in cell.sources} - self.files
        ):
            text += f"; NOT rescored: {', '.join(Path(name).stem for name in left)}"
        return text

    def _model(self, row: str, trial_id: str) -> nn.Module:
        settings = trial_settings(self.task, self.case.results, row, trial_id)
        return load_model(settings, self.case.results.weights_path(trial_id), self.device)

    @torch.no_grad()
    def _score(self, model: nn.Module, test: Data, scoring: Settings) -> dict[str, NDArray]:
        parts = []
        for rows, batch in batches_of(test, self.batches, self.device):
            values = self.task.experiment.score(model, batch, Noise(rows, "test"), scoring)
            parts.append({k: v.cpu().numpy() for k, v in values.items() if _is_metric(k, v.ndim)})
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _compare(
        self, stored: Examples, found: Mapping[str, NDArray], rows: NDArray
    ) -> Iterator[str]:
        assert stored.source
        self.files.add(file := self.case.results.name_of(stored.source))
        for name in (name for name, each in stored.columns.items() if _is_metric(name, each.ndim)):
            then, now = stored.columns[name][rows].astype(float), found.get(name)
            if now is None or now.shape != then.shape:
                yield f"{file}: the installed code does not compute its {name}"
                continue
            self.worst = max(self.worst, share := _difference(then, now.astype(float)))
            if share > self.tolerance:
                yield (
                    f"{file}: its {name} differs by {share:.2%} from what the weights give, "
                    f"with a mean of {then.mean():.6g} against {now.mean():.6g}"
                )


def _is_metric(name: str, axes: int) -> bool:
    return axes == 1 or name == CONFUSION


def _difference(then: NDArray, now: NDArray) -> float:
    finite = np.isfinite(now) & np.isfinite(then)
    if not np.array_equal(then[~finite], now[~finite], equal_nan=True):
        return math.inf
    gaps = abs(then[finite] - now[finite]).sum()
    return float(gaps and gaps / max(abs(then[finite]).sum(), abs(now[finite]).sum()))
