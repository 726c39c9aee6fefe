"""The stage `prepare`: has an experiment write its three splits."""

from disco.errors import InputError
from disco_pipelines.definition.tasks import Task
from disco_pipelines.evidence.splits import SPLITS, list_split, shared_content, shared_ids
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
    splits = {name: list_split(task.data / f"{name}.h5", dataset.kind) for name in SPLITS}
    if overlaps := list(shared_ids(splits)):
        raise InputError(
            f"The splits of {task.name} overlap, which would flatter its results: "
            f"{'; '.join(overlaps)}. Give each example one split, and an id of its own."
        )
    for twins in shared_content(splits):
        print(f"Note: {twins}.")
    dataset.model_copy(update={"sources": hashes}).write(description)
    print(f"Prepared {dataset}")
