"""`disco plan`: what a run will train, download and store, and about how long it will take."""

import itertools
import math
import os
import shutil
import time
from collections.abc import Mapping
from dataclasses import dataclass

import torch
from torch import nn

from disco.training.batches import Batch
from disco_pipelines.definition.rows import Row
from disco_pipelines.definition.sources import to_download
from disco_pipelines.definition.tasks import Task
from disco_pipelines.definition.trial import Descent, TrialSettings, fit
from disco_pipelines.records.folders import home
from disco_pipelines.records.settings import flatten
from disco_pipelines.search.machine import device_here

_STEPS = 4
_SLOW_SECONDS = 2
"""A step on one example that takes longer has little cost that a batch would share."""


@dataclass(frozen=True)
class _Cost:
    """The time and disk space of one trial."""

    seconds: float
    weight_bytes: int


def print_plan(tasks: list[Task]) -> None:
    resources = tasks[0].resources
    device = device_here(resources)
    torch.set_num_threads(max(1, int(resources.cpus_per_worker)))
    seconds, disk = (sum(part) for part in zip(*map(_plan_task, tasks), strict=True))
    if device.type == "cuda":
        at_once = torch.cuda.device_count()  # Trials that share a GPU share its time.
        hardware = f"{at_once} × {torch.cuda.get_device_name()}"
    else:
        at_once = max(1, int((os.cpu_count() or 1) // resources.cpus_per_worker))
        hardware = f"this machine's CPU, {at_once} trial(s) at once"
    free = shutil.disk_usage(home()).free
    print(
        f"Disk: about {_size(disk)}, {'BUT ONLY' if disk > free else 'and'} {_size(free)} is free."
    )
    print(f"Time to train and validate: about {_duration(seconds / at_once)} on {hardware}.")
    if resources.gpus_per_worker and device.type != "cuda":
        print("This profile asks for a GPU, and there is none here. Plan on that machine instead.")
    print(
        "The time comes from a few measured steps of each model. It counts in full the trials "
        "that are in the store already, and those that will be stopped early."
    )


def _plan_task(task: Task) -> tuple[float, int]:
    """Prints its part. Returns the seconds on one worker, and the bytes."""
    if not task.experiment.stand_in:
        trials = sum(row.size for row in task.experiment.rows(task.settings))
        print(f"{task.name} ({task.profile}): {trials} trials, not timed: it has no `stand_in`")
        return 0, _plan_downloads(task)
    examples, counts = task.experiment.stand_in(task.settings.data)
    sizes = " / ".join(f"{count:,}" for count in counts.values())
    print(f"{task.name} ({task.profile}): {sizes} examples for {' / '.join(counts)}")
    seen: set[str] = set()
    seconds, trials, disk = 0.0, 0, 0
    refit: _Cost | None = None
    for row in task.experiment.rows(task.settings):
        keys = {f"{row.starts_from}{each!r}" for each in row.candidates}
        new = row.size if row.adaptive else len(keys - seen)
        if not new:
            print(f"  {row.name:<18} the same trials, scored anew")
            continue
        seen |= set() if row.adaptive else keys
        cost = _measure(task, row, examples, counts)
        print(f"  {row.name:<18}{new:>4} × {_duration(cost.seconds):>9}  {_axes(row)}", flush=True)
        seeds = len(row.adaptive.seed if row.adaptive else {each.seed for each in row.candidates})
        # The selected seeds' weights are also in the results, and in DVC's cache.
        disk += cost.weight_bytes * (new + 2 * seeds)
        seconds, trials = seconds + new * cost.seconds, trials + new
        refit = cost if row.refit else refit
    if refit:
        more = refit.seconds * (1 + counts["validation"] / counts["train"])
        print(f"  {'refit':<18}{1:>4} × {_duration(more):>9}  the winner, on both splits")
        seconds, trials, disk = seconds + more, trials + 1, disk + 3 * refit.weight_bytes
    data = sum(counts.values()) * sum(values[0].nbytes for values in examples.values())
    print(f"  {trials} trials, {_size(disk)} of weights; 2 × {_size(data)} of prepared data")
    return seconds, disk + 2 * data + _plan_downloads(task)


def _plan_downloads(task: Task) -> int:
    disk = 0
    for source in task.experiment.sources(task.settings.data):
        missing = to_download(source)
        print(f"  {source.name}: " + (f"{_size(missing)} to download" if missing else "at hand"))
        disk += missing
    print()
    return disk


def _measure(task: Task, row: Row, examples: Batch, counts: Mapping[str, int]) -> _Cost:
    """Times a few steps on one batch, or on a single example if a batch would take long."""
    settings, scored = row.candidates[0], task.experiment.scored_at_once
    if isinstance(settings, Descent):
        epochs, size = settings.training.epochs, min(counts["train"], settings.training.batch_size)
        model, step = _step_time(task, settings, _repeated(examples, 1), steps=2)
        if step > _SLOW_SECONDS:
            size = scored = 1
        else:
            model, step = _step_time(task, settings, _repeated(examples, size), steps=_STEPS)
    else:
        settings, epochs = settings.first_epoch(size := counts["train"])
        model, step = _step_time(task, settings, _repeated(examples, size), steps=1)
    scoring = _scoring_time(task, row, model, _repeated(examples, scored)) / scored
    epoch = step * counts["train"] / size + scoring * counts["validation"]
    return _Cost(epochs * epoch, sum(each.nbytes for each in model.state_dict().values()))


def _step_time(
    task: Task, settings: TrialSettings, batch: Batch, *, steps: int
) -> tuple[nn.Module, float]:
    """The fastest step counts, as the first ones warm up."""
    if isinstance(settings, Descent):
        # A rate at which nothing can diverge takes just as long.
        settings = settings.changed({"training.epochs": steps, "training.learning_rate": 1e-9})
    marks = [0.0]
    model, _ = fit(
        settings,
        batch,
        device=device_here(task.resources),
        after_epoch=lambda _, history: marks.append(history.seconds),
    )
    return model, min(later - earlier for earlier, later in itertools.pairwise(marks))


def _scoring_time(task: Task, row: Row, model: nn.Module, batch: Batch) -> float:
    times = []
    for _ in range(2):
        began = time.monotonic()
        task.experiment.scorer.values(model, batch, row.validation, "validation")
        times.append(time.monotonic() - began)
    return min(times)


def _repeated(examples: Batch, count: int) -> Batch:
    return {name: values[torch.arange(count) % len(values)] for name, values in examples.items()}


def _axes(row: Row) -> str:
    if adaptive := row.adaptive:
        searched = ", ".join(adaptive.dimensions)
        return (
            f"{adaptive.configurations} configurations of {searched} × {len(adaptive.seed)} seeds"
        )
    flat = [flatten(each.model_dump()) for each in row.candidates]
    values = {key: list(dict.fromkeys(str(each[key]) for each in flat)) for key in flat[0]}
    varied = {key: ",".join(each) for key, each in values.items() if len(each) > 1}
    return " × ".join(f"{key.rpartition('.')[2]}={each}" for key, each in varied.items())


def _size(count: float) -> str:
    return f"{count / 1e9:,.1f} GB" if count >= 1e9 else f"{math.ceil(count / 1e6)} MB"


def _duration(seconds: float) -> str:
    for unit, length in {"days": 86400, "h": 3600, "min": 60}.items():
        if seconds >= 2 * length:
            return f"{seconds / length:.1f} {unit}"
    return f"{math.ceil(seconds)} s"
