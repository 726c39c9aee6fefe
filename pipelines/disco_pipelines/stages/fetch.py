"""The stage `fetch`: finds or downloads an experiment's raw data, and verifies it."""

from pathlib import Path

from disco_pipelines.definition.sources import fetch, hash_content
from disco_pipelines.definition.tasks import Task
from disco_pipelines.records.documents import Document


class Fetched(Document):
    sources: dict[str, str]


def run(task: Task) -> None:
    folders, hashes = fetch_all(task)
    for name, folder in folders.items():
        print(f"{name}: {folder}")
    Fetched(sources=hashes).write(task.data.with_suffix(".sources.json"))


def fetch_all(task: Task) -> tuple[dict[str, Path], dict[str, str]]:
    """Each source's folder, and the hash of its content."""
    sources = task.experiment.sources(task.settings.data)
    folders = {source.name: fetch(source) for source in sources}
    return folders, {each.name: hash_content(each, folders[each.name]) for each in sources}
