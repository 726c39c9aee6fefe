"""Checks an experiment's results against its installed code.

What these find is damage only if that very code made the results. Otherwise the audit remarks on
it, so that a later release, with a new row or a new check, never condemns older results.
"""

from collections.abc import Iterator

import numpy as np

from disco_pipelines.definition.rows import record_row
from disco_pipelines.evidence.case import Case
from disco_pipelines.evidence.cells import compare_tables
from disco_pipelines.evidence.findings import recorded_settings
from disco_pipelines.evidence.selection import check_plan
from disco_pipelines.records.examples import Examples
from disco_pipelines.records.results import files_in

_SINGLE_PRECISION = 1e-4


def _plan(case: Case) -> Iterator[str]:
    assert case.experiment
    rows = case.experiment.planned_rows(recorded_settings(case.results, case.experiment))
    yield from check_plan(case.results, [record_row(row) for row in rows])


def _metrics(case: Case) -> Iterator[str]:
    results = case.results
    for path in (each for each in files_in(results.examples_folder) if each.suffix == ".parquet"):
        examples = Examples.read(path)
        for metric, values in case.reporting.recompute(examples.columns).items():
            stored = examples.columns[metric]
            close = np.isclose(stored, values, _SINGLE_PRECISION, _SINGLE_PRECISION, equal_nan=True)
            for at in np.flatnonzero(~close)[:1]:
                yield (
                    f"{results.name_of(path)}: {metric} of {examples.ids[at]} is "
                    f"{stored[at]:.6g}, but its stored prediction gives {values[at]:.6g}"
                )


def _tables(case: Case) -> Iterator[str]:
    yield from compare_tables(case, case.rebuilt.tables, every_word=case.has_same_code)


def _verdicts(case: Case) -> Iterator[str]:
    recorded = {each.claim: each.verdict for each in case.findings.verdicts}
    for each in (
        each for each in case.rebuilt.verdicts if recorded.get(each.claim) != each.verdict
    ):
        yield f"the claim {each.claim} has the verdict {each.verdict!r}, which is not on record"


OF_CODE = (_plan, _metrics, _tables, _verdicts)
