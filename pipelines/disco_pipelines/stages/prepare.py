"""The stage `prepare`: has an experiment write its three splits."""

from disco_pipelines.definition.tasks import Task
from disco_pipelines.stages.fetch import fetch_all


def run(task: Task) -> None:
    folders, hashes = fetch_all(task)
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
