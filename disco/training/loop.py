"""The training loop of every model, for one worker or several, on CPU or CUDA."""

import math
import time
import warnings
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

from disco.errors import DivergedError, PreemptedError
from disco.training.batches import Data, OnDisk, moved_to, take_batch
from disco.training.capture import Captured
from disco.training.checkpoints import Checkpoints
from disco.training.noise import Noise, derive_seed
from disco.training.recipe import RATE_FACTOR, Recipe
from disco.training.workers import from_first, in_group, rank_and_count

RUNAWAY_FACTOR = 100
MEMORY = "memory"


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
    data: Data,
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
            Randomness from that `Noise` is the same for any number of workers. Randomness from
            torch's generator, such as `nn.Dropout`'s, repeats exactly for a single worker only.
            The model may have three further attributes. `speeds` maps some parameters to how many
            times as fast they learn; see `Recipe.build_optimiser`. With a `memory_size`,
            `batch["memory"]` has that many numbers for each example, zero at first, and what the
            model writes there comes back with the example. `capturable` says that it never waits
            for its device or copies to it, so that a CUDA graph can replay it.
        data: Tensors with one row an example, or arrays on disk from `load_splits`.
        recipe: The optimiser and its schedule.
        seed: Fixes the order of the data and the noise.
        weight_decay: The optimiser's weight decay, which the paper calls C.
        checkpoints: Where to resume from and save to.
        after_epoch: May add entries to `history.epochs[-1]`, and return True to end training.

    Raises:
        DivergedError: The loss is not finite, or has run away in either direction.
        PreemptedError: `checkpoints.preempted` was set.
    """
    device = device_of(model)
    shared, (rank, workers) = in_group(), rank_and_count()
    optimiser = recipe.build_optimiser(
        model.parameters(), weight_decay, speeds=getattr(model, "speeds", None)
    )
    history, count = History(), len(next(iter(data.values())))
    memory = torch.zeros(count, getattr(model, "memory_size", 0))
    if checkpoints and (state := from_first(checkpoints.latest)):
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        history = History(state["losses"].tolist(), state["epochs"], state["seconds"])
        memory = state[MEMORY]
        _restore_generators(state.get("generators", {}), device)
    replica = nn.parallel.DistributedDataParallel(model) if shared else model

    on_disk = any(isinstance(values, OnDisk) for values in data.values())
    capturable = getattr(model, "capturable", False) and not memory.numel() and not on_disk
    capture = recipe.cuda_graph and capturable and device.type == "cuda" and not shared
    inputs: Data = {**data, MEMORY: memory}
    inputs, graph = moved_to(inputs, device) if capture else inputs, None

    def passes(batch: Tensor, mine: Tensor, noise: Noise) -> Tensor:
        optimiser.zero_grad()
        taken = take_batch(inputs, mine, device)
        with recipe.autocast(device):
            losses = replica(taken, noise)
            share = losses.sum() / len(batch)
        if not losses.ndim and len(mine) > 1:
            warnings.warn(
                "The model should return one loss for each example. Its single number is taken "
                "as their sum, so a mean gives steps that are too small.",
                stacklevel=1,
            )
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
                group["lr"] = recipe.rate_at(step, total_steps) * group.get(RATE_FACTOR, 1)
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
        "generators": _generators(device_of(model)),
    }


def _generators(device: torch.device) -> dict[str, Tensor]:
    on_gpu = {"cuda": torch.cuda.get_rng_state(device)} if device.type == "cuda" else {}
    return {"cpu": torch.get_rng_state(), **on_gpu}


def _restore_generators(states: Mapping[str, Tensor], device: torch.device) -> None:
    if "cpu" in states:
        torch.set_rng_state(states["cpu"])
    if "cuda" in states and device.type == "cuda":
        torch.cuda.set_rng_state(states["cuda"], device)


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
            f"{where}; the objective has no minimum, as with γ above ½ or Bethe's counts. "
            "If yours may be negative, add a constant to it"
        )
