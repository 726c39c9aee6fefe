"""The training loop of every model, for one worker or several, on CPU or CUDA."""

import math
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

from disco.errors import DivergedError, PreemptedError
from disco.training.capture import Captured
from disco.training.checkpoints import Checkpoints
from disco.training.noise import Noise, derive_seed
from disco.training.recipe import Recipe
from disco.training.workers import from_first, in_group, rank_and_count

RUNAWAY_FACTOR = 100
MEMORY = "memory"

Batch = Mapping[str, Tensor]


@dataclass
class History:
    """The loss of each step, and for each epoch its mean loss and what `after_epoch` added.

    Attributes:
        seconds: The time that the steps took, without `after_epoch` and checkpoints.
    """

    losses: list[float] = field(default_factory=list)
    epochs: list[dict[str, Any]] = field(default_factory=list)
    seconds: float = field(default=0.0, compare=False)


def train(
    model: nn.Module,
    data: Batch,
    recipe: Recipe,
    *,
    seed: int,
    weight_decay: float = 0.0,
    checkpoints: Checkpoints | None = None,
    after_epoch: Callable[[History], bool | None] | None = None,
) -> History:
    """Minimise a model's mean loss, on the device that holds the model.

    In a torch process group the workers share each batch. They compute the same steps as a single
    worker, up to rounding, and all call `after_epoch`. The first reads and writes checkpoints.

    Args:
        model: `model(batch, noise)` returns one loss an example, not negative on average.
            All its randomness comes from the `Noise` that it is given. If it has a `memory_size`,
            `batch["memory"]` has that many numbers for each example, zero at first. What it writes
            there comes back with the example, on any worker and after any restart.
            If it is `capturable`, it never waits for its device or copies to it.
        data: Tensors with one row an example.
        recipe: The optimiser and its schedule.
        seed: Fixes the order of the data and the noise.
        weight_decay: The paper's C.
        checkpoints: Where to resume from and save to.
        after_epoch: May add entries to `history.epochs[-1]`, and return True to end training.

    Raises:
        DivergedError: The loss is not finite, or has run away in either direction.
        PreemptedError: `checkpoints.preempted` was set.
    """
    device = device_of(model)
    shared, (rank, workers) = in_group(), rank_and_count()
    optimiser = recipe.build_optimiser(model.parameters(), weight_decay)
    history, count = History(), len(next(iter(data.values())))
    memory = torch.zeros(count, getattr(model, "memory_size", 0))
    if checkpoints and (state := from_first(checkpoints.latest)):
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        history = History(state["losses"].tolist(), state["epochs"], state["seconds"])
        memory = state[MEMORY]
    replica = nn.parallel.DistributedDataParallel(model) if shared else model

    capturable = getattr(model, "capturable", False) and not memory.numel()
    capture = recipe.cuda_graph and capturable and device.type == "cuda" and not shared
    inputs, graph = {**data, MEMORY: memory}, None
    if capture:
        inputs = {name: values.to(device) for name, values in inputs.items()}

    def passes(batch: Tensor, mine: Tensor, noise: Noise) -> Tensor:
        optimiser.zero_grad()
        taken = take_batch(inputs, mine, device)
        with recipe.autocast(device):
            share = replica(taken, noise).sum() / len(batch)
        if memory.numel():
            memory[batch] = _from_all_workers(taken[MEMORY], len(batch), rank, workers)
        (share * workers).backward()  # The workers' gradients are averaged, not summed.
        return share.detach()

    def save(to: Checkpoints) -> None:
        to.save(len(history.losses), _state(model, optimiser, history) | {MEMORY: memory})

    steps_per_epoch = math.ceil(count / recipe.batch_size)
    total_steps = recipe.epochs * steps_per_epoch
    saved_at = time.monotonic()
    for epoch in range(len(history.epochs), recipe.epochs):
        order = torch.Generator().manual_seed(derive_seed(seed, "order", epoch))
        batches = torch.randperm(count, generator=order).split(recipe.batch_size)
        model.train()
        for step in range(len(history.losses), (epoch + 1) * steps_per_epoch):
            began, batch = time.monotonic(), batches[step % steps_per_epoch]
            mine = batch[rank::workers]
            key = seed, "train", step
            if capture and len(batch) == recipe.batch_size:
                graph = graph or Captured(model, partial(passes, batch), mine.to(device))
                share = graph.replay(mine, *key)
            else:
                share = passes(batch, mine, Noise(mine.to(device), *key))
            for group in optimiser.param_groups:
                group["lr"] = recipe.rate_at(step, total_steps)
            optimiser.step()

            loss, leaving = _summed(share, bool(checkpoints and checkpoints.preempted.is_set()))
            history.losses.append(loss)
            history.seconds += time.monotonic() - began
            _check_progress(history.losses)
            if batch is batches[-1]:
                losses = zip(history.losses[-steps_per_epoch:], batches, strict=True)
                mean = sum(value * len(rows) for value, rows in losses) / count
                history.epochs.append({"epoch": epoch + 1, "loss": mean})
                if after_epoch and from_first(partial(bool, after_epoch(history))):
                    return _checked(model, history)
            if checkpoints and leaving:
                from_first(partial(save, checkpoints))
                raise PreemptedError(f"pre-empted, with a checkpoint at step {step + 1}")
            if checkpoints and rank == 0 and time.monotonic() - saved_at >= checkpoints.interval:
                save(checkpoints)
                saved_at = time.monotonic()
    return _checked(model, history)


def device_of(model: nn.Module) -> torch.device:
    return next(model.parameters()).device


def take_batch(data: Batch, rows: Tensor, device: torch.device) -> dict[str, Tensor]:
    return {name: values[rows].to(device) for name, values in data.items()}


def _summed(share: Tensor, leaving: bool) -> tuple[float, bool]:
    """The batch's loss, and whether any worker must leave."""
    if not in_group():
        return share.item(), leaving
    both = torch.stack([share.detach(), share.new_tensor(leaving)])
    distributed.all_reduce(both)
    loss, count = both.tolist()
    return loss, count > 0


def _from_all_workers(mine: Tensor, count: int, rank: int, workers: int) -> Tensor:
    rows = mine.new_zeros(count, *mine.shape[1:])
    rows[rank::workers] = mine.detach()
    if workers > 1:
        distributed.all_reduce(rows)
    return rows.cpu()


def _state(model: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> dict[str, Any]:
    return {
        "model": model.state_dict(),
        "optimiser": optimiser.state_dict(),
        "losses": torch.tensor(history.losses, dtype=torch.float64),
        "epochs": history.epochs,
        "seconds": history.seconds,
    }


def _checked(model: nn.Module, history: History) -> History:
    if not all(parameter.isfinite().all() for parameter in model.parameters()):
        raise DivergedError("the last step left weights that are not finite")
    return history


def _check_progress(losses: list[float]) -> None:
    loss, step = losses[-1], len(losses)
    first = next(filter(None, losses), 0.0)  # A batch may have nothing to learn from.
    scale = abs(first)
    where = f"the loss went from {first:.3g} to {loss:.3g} at step {step}"
    if not math.isfinite(loss) or loss > RUNAWAY_FACTOR * scale:
        raise DivergedError(f"{where}; the learning rate may be too high")
    if loss < -scale:
        raise DivergedError(
            f"{where}; the objective has no minimum, as with γ above ½ or Bethe's counts"
        )
