"""How the audit reads results of earlier releases, where an upgrade of their JSON is not enough.

`records/migrations.py` lists the versions. Each class here overrides what differed in one.
"""

from contextlib import suppress
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from disco.error_bars import BLOCK
from disco_pipelines.definition.rows import record_row
from disco_pipelines.evidence.checks import MISMATCH, Evidence
from disco_pipelines.evidence.findings import make_findings
from disco_pipelines.records.examples import Cell, Examples
from disco_pipelines.records.params import read_outline
from disco_pipelines.records.results import Findings, Results
from disco_pipelines.records.trials import REFIT


def evidence_class(results: Results) -> type[Evidence]:
    """Returns the class that suits the version in which these results were written."""
    return {0: _Version0, 1: _Version1}.get(results.summary.original_format, Evidence)


class _Version1(Evidence):
    def csv_numbers(self, metric: str, cell: Cell, examples: Examples) -> dict[str, float | None]:
        """Its errors took the examples as independent, or came from a method that is gone."""
        if BLOCK in examples.columns or metric == "mean_iou":
            return {"mean": cell.mean}
        return {"mean": cell.mean, "sem": cell.independent_sem}


class _Version0(_Version1):
    report_has_stamp = False

    @cached_property
    def findings(self) -> Findings:
        """It recorded none, so they are rebuilt if the installed code can."""
        with suppress(*MISMATCH):
            return self.rebuilt
        return replace(self.results.summary.findings, restricted=self.reporting.restricted)

    @cached_property
    def rebuilt(self) -> Findings:
        """Tables need each row's kind and plan, which it did not record."""
        results = Results(self.results.folder)  # A copy, so that no check takes those as recorded.
        planned = {row.name: record_row(row) for row in self.plan}
        for row in results.sweep.rows:
            if known := planned.get(row.name):
                row.kind, row.plan = known.kind, known.plan
            elif self.experiment:
                row.kind = REFIT
        return make_findings(results, self.reporting)

    def ignored_settings(self, params: Path) -> set[str]:
        """It let no profile set a key that is null in the experiment's own block."""
        block = (read_outline(params).model_extra or {}).get(self.results.sweep.experiment) or {}
        return {key for key, value in block.items() if value is None}
