"""The stage `fingerprint`: hashes what DVC cannot see, into a small file for each stage."""

from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import Any

from disco.errors import InputError
from disco_pipelines.definition.imports import Code, reach
from disco_pipelines.definition.sources import Source, hash_source
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.documents import Document
from disco_pipelines.records.hashes import hash_file

FOLDER = Path(".disco", "fingerprints")

PARTS = {
    "prepare": ("sources", "prepare"),
    "search": ("rows", "score"),
    "evaluate": ("rows", "score", "extras", "export"),
    "tables": ("rows", "reporting"),
    "track": (),
}
"""The parts of an experiment that each stage calls. `fetch` shares the fingerprint of `prepare`."""


class Fingerprint(Document):
    definition: str
    settings: dict[str, Any]
    sources: dict[str, str]
    code: dict[str, str]
    libraries: dict[str, str]


def run(tasks: Collection[Task]) -> None:
    distributions = metadata.packages_distributions()

    def versions(code: Code) -> dict[str, str]:
        names = {name for library in code.libraries for name in distributions.get(library, [])}
        return {name: metadata.version(name) for name in sorted(names)}

    for task in tasks:
        settings = task.settings.model_dump(mode="json")
        searched = settings | {"resources.keep_trials": task.resources.keep_trials}
        read = {"prepare": {"data": settings["data"]}, "search": searched, "evaluate": settings}
        rows = task.experiment.planned_rows(task.settings)
        sources = {
            each.name: _hash_or_fault(each) for each in task.experiment.sources(task.settings.data)
        }
        for stage, names in PARTS.items():
            roots = [getattr(task.experiment, name) for name in names]
            if "rows" in names:  # A Grid's rows are of whatever trial its settings name.
                roots += dict.fromkeys(type(row.candidates[0]) for row in rows)
            code = reach(f"{__package__}.{stage}", *roots)
            Fingerprint(
                definition=task.definition,
                settings=read.get(stage, {}),
                sources=sources if stage == "prepare" else {},
                code=code.modules,
                libraries=versions(code),
            ).write(FOLDER / task.name / f"{stage}.json")
    parts = [part for task in tasks for part in (task.definition, task.experiment.reporting)]
    code = reach(f"{__package__}.report", *parts)
    templates = sorted(Path(__file__).parents[1].glob("evidence/*.jinja"))
    Fingerprint(
        definition="",
        settings={},
        sources={path.name: hash_file(path) for path in templates},
        code=code.modules,
        libraries=versions(code),
    ).write(FOLDER / "report.json")


def _hash_or_fault(source: Source) -> str:
    """A fault is left for `fetch` to report, so that other experiments can still run alone."""
    try:
        return hash_source(source)
    except InputError as error:
        return str(error)
