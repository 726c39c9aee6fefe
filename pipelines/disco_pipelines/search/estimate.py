"""`disco plan`: what a run will train, download and store, and about how long it will take."""

import itertools
import math
import shutil
import timeit
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial

import joblib
import torch
from torch import nn

from disco.training.batches import Batch
from disco_pipelines.definition.rows import Row
from disco_pipelines.definition.sources import to_download
from disco_pipelines.definition.tasks import Task
from disco_pipelines.definition.trial import Descent, TrialSettings, fit
from disco_pipelines.records.estimates import Estimate, duration, estimate_path
from disco_pipelines.records.folders import home
from disco_pipelines.records.resources import cluster_address
from disco_pipelines.records.results import Results
from disco_pipelines.records.settings import Settings, flatten
from disco_pipelines.records.trials import Sweep
from disco_pipelines.search.placement import (
    Nodes,
    Workers,
    count_slots,
    device_here,
    place,
    place_refit,
    total,
)

_WORK = {"prepare": "prepare", "search": "train and validate", "evaluate": "evaluate"}
_STEPS = 4
_SLOW_SECONDS = 2
"""A step on one example that takes longer has little cost that a batch would share."""


@dataclass(frozen=True)
class _Cost:
    """The seconds to train one trial and to test it, and its disk space."""

    training: float
    testing: float
    weight_bytes: int


def print_plan(tasks: list[Task], nodes: Nodes) -> None:
    seconds: Counter[str] = Counter()
    disk = sum(_plan_task(task, nodes, seconds) for task in tasks)
    free = shutil.disk_usage(home()).free
    print(
        f"Disk: about {_size(disk)}, {'BUT ONLY' if disk > free else 'and'} {_size(free)} is free."
    )
    where = f"the cluster's {len(nodes)} node(s)" if cluster_address() else "this machine"
    print(
        f"Time in all: about {duration(seconds.total())} on {where}, "
        f"with {total('CPU', nodes):g} CPU(s) and {total('GPU', nodes):g} GPU(s)."
    )
    timed = {device_here(task).type for task in tasks if place(task, nodes).gpus}
    if "cpu" in timed:
        print("Work for the GPUs was timed on a CPU, and will be faster. Plan on a GPU's machine.")
    elif timed:
        print(f"Work for the GPUs was timed on {torch.cuda.get_device_name()}.")
    print(f"  {_stages(seconds)}")
    print(
        "The times come from a few measured steps of each model, and leave out downloads. They "
        "count in full the trials that are in the store already, and those that will stop early."
    )


def save_estimate(task: Task, nodes: Nodes) -> None:
    """Measures the experiment, unless an earlier run has done so with the same settings."""
    settings, known = task.settings.model_dump(mode="json"), Estimate.find(estimate_path(task))
    sweep = Sweep.find(Results(task.results).sweep_path)
    if known and known.settings == settings:
        seconds = known.seconds
    else:
        _plan_task(task, nodes, measured := Counter[str]())
        seconds = {stage: float(measured[work]) for stage, work in _WORK.items() if measured}
    due = not sweep or sweep.settings != settings
    Estimate(settings=settings, seconds=seconds, due=due).write(estimate_path(task))


def _plan_task(task: Task, nodes: Nodes, seconds: Counter[str]) -> int:
    """Prints its part, adds its time to each stage's `seconds`, and returns its bytes."""
    rows = task.experiment.planned_rows(task.settings)
    if not task.experiment.stand_in:
        trials = sum(part.size for row in rows for part in row.parts())
        print(f"{task.name} ({task.profile}): {trials} trials, not timed: it has no `stand_in`")
        return _plan_downloads(task)
    torch.set_num_threads(max(1, int(task.resources.cpus_per_worker)))
    examples, counts = task.experiment.stand_in(task.settings.data)
    sizes = " / ".join(f"{count:,}" for count in counts.values())
    print(f"{task.name} ({task.profile}): {sizes} examples for {' / '.join(counts)}")
    seen: set[str] = set()
    training, testing, trials, disk = 0.0, 0.0, 0, 0
    refit: _Cost | None = None
    tested = {row.name for row in rows}
    for row in (part for each in rows for part in each.parts()):
        keys = {f"{row.starts_from}{each!r}" for each in row.candidates}
        new = row.size if row.adaptive else len(keys - seen)
        seen |= set() if row.adaptive else keys
        seeds = len(row.seeds) * (row.name in tested)
        cost = _measure(task, row, examples, counts)
        testing += (seeds + bool(seeds)) * cost.testing  # One more pass is for the figures.
        if not new:
            print(f"  {row.name:<18} the same trials, scored anew")
            continue
        time = duration(cost.training)
        print(f"  {row.name:<18}{new:>4} × {time:>9}  {_axes(row)}", flush=True)
        # The selected seeds' weights are also in the results, and in DVC's cache.
        disk += cost.weight_bytes * (new + 2 * seeds)
        training, trials = training + new * cost.training, trials + new
        refit = cost if row.refit else refit
    workers = place(task, nodes)
    training /= _speed_up(workers, nodes, trials * workers.count)
    if refit:
        more = refit.training * (1 + counts["validation"] / counts["train"])
        print(f"  {'refit':<18}{1:>4} × {duration(more):>9}  the winner, on both splits")
        training += more / _speed_up(workers, nodes, place_refit(task, workers, nodes).count)
        testing, trials, disk = testing + refit.testing, trials + 1, disk + 3 * refit.weight_bytes
    own = {
        _WORK["prepare"]: _preparing_time(task) * sum(counts.values()) / joblib.cpu_count(),
        _WORK["search"]: training,
        _WORK["evaluate"]: testing
        / (_speed_up(workers, nodes, trials) if cluster_address() else 1),
    }
    seconds.update(own)
    data = sum(counts.values()) * sum(values[0].nbytes for values in examples.values())
    print(f"  {trials} trials, {_size(disk)} of weights; 2 × {_size(data)} of prepared data")
    if trials:
        print(f"  With {workers} a worker: {_stages(own)}")
    return disk + 2 * data + _plan_downloads(task)


def _speed_up(workers: Workers, nodes: Nodes, busy: int) -> float:
    """With work for `busy` workers. Those that share a GPU share its time."""
    at_once = min(busy, count_slots(workers.demand, nodes))
    return max(1, min(at_once, total("GPU", nodes)) if workers.gpus else at_once)


def _stages(seconds: Mapping[str, float]) -> str:
    return ", ".join(f"{duration(each)} to {stage}" for stage, each in seconds.items() if each)


def _preparing_time(task: Task) -> float:
    """For one example, on one core."""
    if not task.experiment.preparing:
        return 0
    torch.set_num_threads(1)
    return min(timeit.repeat(task.experiment.preparing(task.settings.data), repeat=3, number=1))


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
    batch = _repeated(examples, scored)
    validating = testing = _scoring_time(task, row.validation, model, batch) / scored
    if row.test != row.validation:
        testing = _scoring_time(task, row.test, model, batch) / scored
    epoch = step * counts["train"] / size + validating * counts["validation"]
    weights = sum(each.nbytes for each in model.state_dict().values())
    return _Cost(epochs * epoch, testing * counts["test"], weights)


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
        device=device_here(task),
        after_epoch=lambda _, history: marks.append(history.seconds),
    )
    return model, min(later - earlier for earlier, later in itertools.pairwise(marks))


def _scoring_time(task: Task, scoring: Settings, model: nn.Module, batch: Batch) -> float:
    score = partial(task.experiment.scorer.values, model, batch, scoring, "validation")
    return min(timeit.repeat(score, repeat=2, number=1))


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
