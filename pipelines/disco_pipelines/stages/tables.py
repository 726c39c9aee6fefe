"""The stage `tables`: makes the tables, figures and verdicts from the per-example results."""

import itertools
import shutil
from contextlib import suppress

from disco.errors import InputError
from disco.files import write_whole
from disco_pipelines.definition.reporting import load_reporting, search_figures
from disco_pipelines.definition.tasks import Task
from disco_pipelines.evidence.findings import find, findings_code, with_plans
from disco_pipelines.evidence.render import renderer_code, table_files, to_brief
from disco_pipelines.evidence.report import report_code
from disco_pipelines.records.results import REPORT, Results, Summary, mark_if_empty

_DPI = 130


def run(task: Task) -> None:
    results = with_plans(Results(task.results), task.experiment)
    reporting = load_reporting(task.experiment.reporting)
    findings = find(results, reporting)
    figures, summary = results.figures_folder, results.summary_path.parent
    _remove_earlier_tables(results)
    for folder in (figures, summary):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    texts = table_files(results, findings.tables)
    for path, text in texts.items():
        write_whole(path, text.encode())
    if (own := findings.table(task.name)) and own.computed():
        print(to_brief(own))
    for name, figure in itertools.chain(search_figures(results), reporting.draw(results)):
        figure.savefig(figures / f"{name}.png", dpi=_DPI)
        figure.set_layout_engine("none")  # It is laid out, which is half of the work.
        figure.savefig(figures / f"{name}.pdf", dpi=_DPI, metadata={"CreationDate": None})
    Summary(
        code=findings_code(task.experiment),
        files=results.hash_files([*(p for p in texts if p.parent != summary), *figures.iterdir()]),
        evidence=results.hash_files([results.evaluation_path, *summary.iterdir()]),
        findings=findings,
        renderer=renderer_code(),
        reporter=report_code(),
    ).write(results.summary_path)
    mark_if_empty(figures)
    print(f"`disco show {task.name}` prints its tables in full. The figures are in {figures}.")


def _remove_earlier_tables(results: Results) -> None:
    """DVC removes only the experiment's own. Other outdated files would mislead."""
    (results.root / REPORT).unlink(missing_ok=True)
    with suppress(InputError):
        written = Summary.read(results.summary_path).files
        for path in (results.root / "tables").glob("*"):
            if results.name_of(path) in written:
                path.unlink()
