"""The stage `tables`: from per-example results to tables, figures, and DVC's metrics and plots."""

import json
import pkgutil
import shutil
from pathlib import Path

from disco.files import atomic
from disco_pipelines.engine.project import Task
from disco_pipelines.engine.schema import hash_file
from disco_pipelines.evidence.layout import to_csv, to_latex, to_markdown, write_csv
from disco_pipelines.evidence.results import Results, Summary, mark_if_empty
from disco_pipelines.evidence.table import Table


def publish(task: Task) -> None:
    results, profile = Results(task.results), task.results.parent
    figures, summary = profile / "figures" / task.name, results.summary_path.parent
    for folder in (figures, summary):
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
    written = []
    for table in pkgutil.resolve_name(task.experiment.tabulate)(results, figures):
        for suffix, layout in {"csv": to_csv, "md": to_markdown, "tex": to_latex}.items():
            written.append(profile / "tables" / f"{table.name}.{suffix}")
            _write(written[-1], layout(table))
        if table.headline:
            _write(summary / f"{table.name}.json", json.dumps(_metrics(table), indent=1))
            _write(summary / f"{table.name}.csv", write_csv(_points(table), ["row"]))
            print(to_markdown(table))
    written += sorted(figures.iterdir())
    mark_if_empty(figures)
    print(f"`disco show` prints all tables. The figures are in {figures}.")
    files = {path.relative_to(profile).as_posix(): hash_file(path) for path in written}
    Summary(files=files).write(results.summary_path)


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
