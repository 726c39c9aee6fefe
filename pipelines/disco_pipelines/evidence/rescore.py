"""`disco audit --rescore`: computes the metrics again, from the stored weights and test data."""

import math
import random
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from disco.devices import set_up_torch
from disco.error_bars import CONFUSION
from disco.training.batches import Data, batches_of, load_splits
from disco.training.noise import Noise, derive_seed, seeded
from disco_pipelines.definition.experiment import Experiment
from disco_pipelines.definition.selected import load_trial, planned_rows
from disco_pipelines.evidence.audit import ExperimentAudit
from disco_pipelines.evidence.checks import MISMATCH, Evidence, check_means
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.resources import Resources
from disco_pipelines.records.settings import Settings
from disco_pipelines.reuse import watch

TOLERANCES = {"cpu": 0.001, "gpu": 0.01}
"""For a metric's absolute differences, summed over the examples, as a share of its absolute sum.

Single examples are not held to it, since rounding can tip a decision such as a label.
"""


def rescore(audited: ExperimentAudit, sample: int | None) -> bool:
    """Adds what it finds to an intact experiment's audit. Returns whether it could score.

    With `sample`, it scores about so many test examples, and leaves out the extra results.
    """
    evidence = audited.evidence
    assert evidence
    if not evidence.experiment or not evidence.data or evidence.lacks_examples:
        lacking = "its prepared data are" if evidence.experiment else "its code is"
        lacking = "its weights are" if evidence.lacks_examples else lacking
        audited.remarks.append(f"NOT rescored, since {lacking} not at hand")
        return False
    try:
        work = _Rescoring(evidence, evidence.experiment, evidence.data, sample)
        with watch.ignoring(evidence.data):
            problems = list(work.check_rows())
            if not sample:
                problems += work.check_extras()
            problems += check_means(evidence)
    except (*MISMATCH, RuntimeError) as error:
        audited.add_problems([f"the installed code cannot score the stored weights: {error}"])
        return True
    audited.add_problems(problems)
    audited.remarks.append(work.describe())
    if problems and not evidence.has_same_code:
        audited.remarks.append(
            "other code made these results. If its metrics have changed since, that may be the "
            "cause: rescore with that code, which an archive holds"
        )
    return True


class _Rescoring:
    """Scores one experiment's models again, and keeps track of the files and differences."""

    def __init__(
        self, evidence: Evidence, experiment: Experiment, data: Path, sample: int | None
    ) -> None:
        self.evidence, self.experiment, self.data = evidence, experiment, data
        self.results = evidence.results
        self.rows = planned_rows(experiment, evidence.settings, self.results.sweep)
        self.files: set[str] = set()
        self.worst = 0.0
        on_gpu = self.results.evaluation.machine.device != "cpu"
        self.tolerance = TOLERANCES["gpu" if on_gpu else "cpu"]
        set_up_torch(torch.get_num_threads())
        self.device = torch.device("cuda" if on_gpu and torch.cuda.is_available() else "cpu")
        # Whole batches, as the evaluation had. A sample is unseeded, so that none can foresee it.
        self.count = len(evidence.splits["test"].ids)
        self.batches = list(torch.arange(self.count).split(experiment.scored_at_once))
        if sample:
            random.SystemRandom().shuffle(self.batches)
            enough = np.searchsorted(np.cumsum(list(map(len, self.batches))), sample) + 1
            self.batches = self.batches[:enough]

    def check_rows(self) -> Iterator[str]:
        test = load_splits([self.data / "test.h5"], Resources().data_memory_bytes())
        indices = torch.cat(self.batches).numpy()
        for row in self.results.sweep.rows:
            for trial_id in row.seeds:
                model = self._model(row.name, trial_id)
                scores = self._score(model, test, self.rows[row.name].test)
                yield from self._compare(self.results.examples(row.name, trial_id), scores, indices)

    def check_extras(self) -> Iterator[str]:
        rows = self.results.sweep.rows
        models = {row.name: self._model(row.name, row.selected) for row in rows if row.selected}
        with seeded(0, self.device):  # As the evaluation does.
            extras = self.experiment.extras(self.evidence.settings, self.data, models)
        for name, examples in extras.items():
            stored = self.results.shown(name)
            # A gallery's few examples are picked by their scores, where rounding may decide.
            if stored and stored.ids == examples.ids:
                yield from self._compare(stored, examples.columns, np.arange(len(examples.ids)))

    def describe(self) -> str:
        """Says what was rescored, and which of the tables' files were not."""
        scored = sum(map(len, self.batches))
        text = (
            f"rescored {len(self.files)} file(s) on {scored:,} of {self.count:,} test examples; "
            f"the largest difference is {self.worst:.3%}, and {self.tolerance:.1%} is allowed"
        )
        tables = self.evidence.findings.tables
        cells = (cell for t in tables for _, line in t.computed() for cell in line.cells.values())
        files = {path.as_posix() for cell in cells for path in cell.sources}
        if left := sorted(files - self.files):
            text += f"; NOT rescored: {', '.join(Path(name).stem for name in left)}"
        return text

    def _model(self, row: str, trial_id: str) -> nn.Module:
        return load_trial(self.results, self.rows, row, trial_id, self.device)

    @torch.no_grad()
    def _score(self, model: nn.Module, test: Data, scoring: Settings) -> dict[str, NDArray]:
        parts = []
        with seeded(derive_seed("test"), self.device):  # As `Scorer.values` does.
            for indices, batch in batches_of(test, self.batches, self.device):
                values = self.experiment.score(model, batch, Noise(indices, "test"), scoring)
                parts.append(
                    {k: v.cpu().numpy() for k, v in values.items() if _is_metric(k, v.ndim)}
                )
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def _compare(
        self, stored: Examples, scores: Mapping[str, NDArray], indices: NDArray
    ) -> Iterator[str]:
        assert stored.source
        file = self.results.name_of(stored.source)
        self.files.add(file)
        for name, column in stored.columns.items():
            if not _is_metric(name, column.ndim):
                continue
            then, now = column[indices].astype(float), scores.get(name)
            if now is None or now.shape != then.shape:
                yield f"{file}: the installed code does not compute its {name}"
                continue
            share = _difference(then, now.astype(float))
            self.worst = max(self.worst, share)
            if share > self.tolerance:
                yield (
                    f"{file}: its {name} differs by {share:.2%} from what the weights give, "
                    f"with a mean of {then.mean():.6g} against {now.mean():.6g}"
                )


def _is_metric(name: str, axes: int) -> bool:
    return axes == 1 or name == CONFUSION


def _difference(then: NDArray, now: NDArray) -> float:
    """Returns the summed absolute difference, as a share of the larger absolute sum."""
    finite = np.isfinite(now) & np.isfinite(then)
    if not np.array_equal(then[~finite], now[~finite], equal_nan=True):
        return math.inf
    gaps = abs(then[finite] - now[finite]).sum()
    return float(gaps and gaps / max(abs(then[finite]).sum(), abs(now[finite]).sum()))
