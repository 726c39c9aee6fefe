"""The stage `fingerprint`: what DVC cannot see, as one small file for each other stage."""

from collections.abc import Collection
from importlib import metadata
from pathlib import Path
from typing import Any

from disco.errors import InputError
from disco_pipelines.engine.code import Code, reach
from disco_pipelines.engine.project import Task
from disco_pipelines.engine.schema import Document, hash_file
from disco_pipelines.engine.sources import Source, hash_source

FOLDER = Path(".disco", "fingerprints")

STAGES = {
    "prepare": ("engine.prepare", "sources", "prepare"),
    "search": ("engine.search", "rows", "score"),
    "evaluate": ("engine.evaluate", "rows", "score", "examine", "export"),
    "tables": ("evidence.publish", "reporting"),
    "track": ("engine.tracking",),
}
"""Each stage's module, then the parts of an experiment that it calls. `fetch` shares the first."""


class Fingerprint(Document):
    definition: str
    settings: dict[str, Any]
    sources: dict[str, str]
    code: dict[str, str]
    libraries: dict[str, str]


def write_fingerprints(tasks: Collection[Task]) -> None:
    distributions = metadata.packages_distributions()

    def versions(code: Code) -> dict[str, str]:
        names = {name for library in code.libraries for name in distributions.get(library, [])}
        return {name: metadata.version(name) for name in sorted(names)}

    for task in tasks:
        settings = task.settings.model_dump(mode="json")
        read = {"prepare": {"data": settings["data"]}, "search": settings, "evaluate": settings}
        sources = {
            each.name: _hash_or_fault(each) for each in task.experiment.sources(task.settings.data)
        }
        for stage, (module, *parts) in STAGES.items():
            code = reach(f"disco_pipelines.{module}", *(getattr(task.experiment, p) for p in parts))
            Fingerprint(
                definition=task.definition,
                settings=read.get(stage, {}),
                sources=sources if stage == "prepare" else {},
                code=code.modules,
                libraries=versions(code),
            ).write(FOLDER / task.name / f"{stage}.json")
    parts = [part for task in tasks for part in (task.definition, task.experiment.reporting)]
    code = reach("disco_pipelines.engine.conclude", *parts)
    template = Path(__file__).parents[1] / "evidence" / "report.html.jinja"
    Fingerprint(
        definition="",
        settings={},
        sources={template.name: hash_file(template)},
        code=code.modules,
        libraries=versions(code),
    ).write(FOLDER / "report.json")


def _hash_or_fault(source: Source) -> str:
    """A fault is left for `fetch` to report, so that other experiments can still run alone."""
    try:
        return hash_source(source)
    except InputError as error:
        return str(error)
