"""The stage `fingerprint`: what DVC cannot see, as one small file for each other stage."""

from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from disco.errors import InputError
from disco_pipelines.engine.code import reach
from disco_pipelines.engine.project import Task
from disco_pipelines.engine.schema import Document
from disco_pipelines.engine.sources import Source, hash_source

FOLDER = Path(".disco", "fingerprints")

STAGES = {
    "prepare": ("engine.prepare", "sources", "prepare"),
    "search": ("engine.search", "rows", "score"),
    "evaluate": ("engine.evaluate", "rows", "score", "examine"),
    "tables": ("evidence.publish", "tabulate"),
    "track": ("engine.tracking",),
}
"""Each stage's module, then the parts of an experiment that it calls. `fetch` shares the first."""


class Fingerprint(Document):
    settings: dict[str, Any]
    sources: dict[str, str]
    code: dict[str, str]
    libraries: dict[str, str]


def write_fingerprints(tasks: Iterable[Task]) -> None:
    distributions = metadata.packages_distributions()
    for task in tasks:
        settings = task.settings.model_dump(mode="json")
        read = {"prepare": settings["data"], "search": settings, "evaluate": settings}
        sources = {
            each.name: _hash_or_fault(each) for each in task.experiment.sources(task.settings.data)
        }
        for stage, (module, *parts) in STAGES.items():
            code = reach(f"disco_pipelines.{module}", *(getattr(task.experiment, p) for p in parts))
            names = {name for library in code.libraries for name in distributions.get(library, [])}
            Fingerprint(
                settings=read.get(stage, {}),
                sources=sources if stage == "prepare" else {},
                code=code.modules,
                libraries={name: metadata.version(name) for name in sorted(names)},
            ).write(FOLDER / task.name / f"{stage}.json")


def _hash_or_fault(source: Source) -> str:
    """A fault is left for `fetch` to report, so that other experiments can still run alone."""
    try:
        return hash_source(source)
    except InputError as error:
        return str(error)
