"""The stage `tables`: from per-example results to tables, figures, and DVC's metrics and plots."""

import json
import shutil
from pathlib import Path

from disco.files import atomic
from disco_pipelines.engine.project import Task
from disco_pipelines.evidence.layout import LAYOUTS, to_markdown, write_csv
from disco_pipelines.evidence.reporting import load_reporting, tables_code
from disco_pipelines.evidence.results import Results, Summary, mark_if_empty
from disco_pipelines.evidence.table import Table

_DPI = 130


def publish(task: Task) -> None:
    results, reporting = Results(task.results), load_reporting(task.experiment)
    figures, summary = results.figures_folder, results.summary_path.parent
    for folder in (figures, summary):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    written = []
    for table in reporting.tabulate(results):
        for suffix, layout in LAYOUTS.items():
            written.append(results.root / "tables" / f"{table.name}.{suffix}")
            _write(written[-1], layout(table))
        if table.headline:
            _write(summary / f"{table.name}.json", json.dumps(_metrics(table), indent=1))
            _write(summary / f"{table.name}.csv", write_csv(_points(table), ["row"]))
            print(to_markdown(table))
    for name, figure in reporting.draw(results):
        figure.savefig(figures / f"{name}.png", dpi=_DPI)
        figure.set_layout_engine("none")  # It is laid out, which is half of the work.
        figure.savefig(figures / f"{name}.pdf", dpi=_DPI, metadata={"CreationDate": None})
    Summary(
        code=tables_code(task.experiment),
        files=results.hash_files([*written, *figures.iterdir()]),
        evidence=results.hash_files([results.evaluation_path, *summary.iterdir()]),
    ).write(results.summary_path)
    mark_if_empty(figures)
    print(f"`disco show` prints all tables. The figures are in {figures}.")


def _metrics(table: Table) -> dict[str, dict[str, object]]:
    """For `dvc metrics show`."""
    return {
        line.name: {"data": block.data}
        | {m.name: line.cells[m.name].mean for m in table.metrics if m.name in line.cells}
        for block in table.blocks
        for line in block.lines
    }


def _points(table: Table) -> list[dict[str, object]]:
    """For `dvc plots`: one line a row, with the kind of data in its name."""
    return [
        {
            "row": f"{block.data}: {line.name}",
            **{
                m.name: line.cells[m.name].mean if m.name in line.cells else None
                for m in table.metrics
            },
        }
        for block in table.blocks
        for line in block.lines
    ]


def _write(path: Path, text: str) -> None:
    with atomic(path) as scratch:
        scratch.write_text(text, encoding="utf-8")
