"""The stages `fetch` and `prepare`."""

from pathlib import Path

from disco_pipelines.engine.project import Task
from disco_pipelines.engine.schema import Document
from disco_pipelines.engine.sources import fetch, hash_content


class Fetched(Document):
    sources: dict[str, str]


def fetch_sources(task: Task) -> None:
    folders, hashes = _fetch_all(task)
    for name, folder in folders.items():
        print(f"{name}: {folder}")
    Fetched(sources=hashes).write(task.data.with_suffix(".sources.json"))


def prepare(task: Task) -> None:
    folders, hashes = _fetch_all(task)
    # This file is written last, so that it vouches for the splits beside it.
    description = task.data / "dataset.json"
    description.unlink(missing_ok=True)
    for leftover in (
        *task.data.glob("*.h5"),
        *task.data.glob("*.pt"),
        *task.data.glob(".*.partial"),
    ):
        leftover.unlink()
    dataset = task.experiment.prepare(task.settings.data, folders, task.data)
    dataset.model_copy(update={"sources": hashes}).write(description)
    print(f"Prepared {dataset}")


def _fetch_all(task: Task) -> tuple[dict[str, Path], dict[str, str]]:
    sources = task.experiment.sources(task.settings.data)
    folders = {source.name: fetch(source) for source in sources}
    return folders, {each.name: hash_content(each, folders[each.name]) for each in sources}
