"""The training loop of every model, for one worker or several, on CPU or CUDA."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

from disco.devices import to_device
from disco.errors import DivergedError, InputError, PreemptedError
from disco.training.batches import Batch, Data, OnDisk, batches_of, moved_to, take_batch
from disco.training.capture import Captured
from disco.training.checkpoints import Checkpoints
from disco.training.generators import generator_states, restore_generators
from disco.training.model import MEMORY, declared_by, device_of, is_trainable
from disco.training.noise import Noise, derive_seed
from disco.training.recipe import RATE_FACTOR, Recipe
from disco.training.workers import from_first, in_group, rank_and_count

RUNAWAY_FACTOR = 100
_STEPS_AHEAD = 8
"""The steps that a GPU is given before the host waits to read their losses."""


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

    On a GPU the losses are read after every eighth step, so divergence, pre-emption and a due
    checkpoint are noticed up to seven steps late.

    Args:
        model: A module that meets the contract of `Model`: `model(batch, noise)` returns one loss
            for each example.
        data: Tensors with one row an example, or arrays on disk from `load_splits`.
        recipe: The optimiser and its schedule.
        seed: Fixes the order of the data and the noise.
        weight_decay: The optimiser's weight decay, which the paper calls C.
        checkpoints: Where to resume from and save to.
        after_epoch: May add entries to `history.epochs[-1]`, and return True to end training.

    Raises:
        DivergedError: The loss is not finite, or has run away in either direction.
        InputError: The model has nothing to train, or breaks the contract.
        PreemptedError: `checkpoints.preempted` was set.
    """
    if not is_trainable(model):
        raise InputError("the model has no parameter that requires a gradient, so nothing to train")
    device, declared = device_of(model), declared_by(model)
    shared, (rank, workers) = in_group(), rank_and_count()
    optimiser = recipe.build_optimiser(model.parameters(), weight_decay, speeds=declared.speeds)
    history, count = History(), len(next(iter(data.values())))
    memory = torch.zeros(count, declared.memory_size, device=device)
    if checkpoints and (state := from_first(checkpoints.latest)):
        model.load_state_dict(state["model"])
        optimiser.load_state_dict(state["optimiser"])
        history = History(state["losses"].tolist(), state["epochs"], state["seconds"])
        memory = state[MEMORY].to(device)
        restore_generators(state.get("generators", {}), device)
    replica = nn.parallel.DistributedDataParallel(model) if shared else model

    on_disk = any(isinstance(values, OnDisk) for values in data.values())
    capturable = declared.capturable and not memory.numel() and not on_disk
    capture = recipe.cuda_graph and capturable and device.type == "cuda" and not shared
    data, graph = moved_to(data, device) if capture else data, None

    def passes(batch: Tensor, taken: Batch, noise: Noise) -> Tensor:
        optimiser.zero_grad()
        rows = to_device(batch, device) if memory.numel() else batch
        own = rows[rank::workers]
        recalled = memory.index_select(0, own) if memory.numel() else memory[: len(own)]
        with recipe.autocast(device):
            losses = replica({**taken, MEMORY: recalled}, noise)
            share = losses.sum() / len(batch)
        if len(own) > 1 and losses.shape[:1] != own.shape:  # A mean would shrink every step.
            raise InputError(
                f"the model must return one loss for each example, with shape ({len(own)},), not "
                f"{tuple(losses.shape)}: leave out the mean or sum over the batch"
            )
        if memory.numel():
            memory.index_copy_(0, rows, _from_all_workers(recalled, len(batch), rank, workers))
        (share * workers).backward()  # The workers' gradients are averaged, not summed.
        return share.detach()

    def gathering_passes(rows: Tensor, noise: Noise) -> Tensor:
        return passes(rows, take_batch(data, rows, device), noise)

    def save(to: Checkpoints) -> None:
        to.save(len(history.losses), _state(model, optimiser, history) | {MEMORY: memory})

    steps_per_epoch = math.ceil(count / recipe.batch_size)
    total_steps = recipe.epochs * steps_per_epoch
    unread: list[Tensor]
    saved_at, read_every = time.monotonic(), 1 if device.type == "cpu" else _STEPS_AHEAD
    for epoch in range(len(history.epochs), recipe.epochs):
        order = torch.Generator().manual_seed(derive_seed(seed, "order", epoch))
        batches = torch.randperm(count, generator=order).split(recipe.batch_size)
        left = batches[len(history.losses) - epoch * steps_per_epoch :]
        mine = batches_of({} if capture else data, [each[rank::workers] for each in left], device)
        model.train()
        began, unread = time.monotonic(), []
        for step, (batch, (rows, taken)) in enumerate(
            zip(left, mine, strict=True), len(history.losses)
        ):
            key = seed, "train", step
            with _unless_diverged(history.losses, unread):
                if not capture:
                    unread.append(passes(batch, taken, Noise(rows, *key)))
                elif len(batch) < recipe.batch_size:
                    unread.append(gathering_passes(rows, Noise(rows, *key)))
                else:
                    graph = graph or Captured(model, gathering_passes, rows)
                    unread.append(graph.replay(rows, *key))
            for group in optimiser.param_groups:
                group["lr"] = recipe.rate_at(step, total_steps) * group.get(RATE_FACTOR, 1)
            optimiser.step()
            if len(unread) < read_every and batch is not batches[-1]:
                continue

            read, leaving = _summed(unread, bool(checkpoints and checkpoints.preempted.is_set()))
            history.seconds += time.monotonic() - began
            _record(history.losses, read)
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
            began, unread = time.monotonic(), []
    return _checked(model, history)


def _summed(shares: list[Tensor], leaving: bool) -> tuple[list[float], bool]:
    """Each batch's loss, and whether any worker must leave."""
    if not in_group():
        return torch.stack(shares).tolist(), leaving
    both = torch.stack([*shares, torch.full_like(shares[0], leaving)])
    distributed.all_reduce(both)
    *losses, count = both.tolist()
    return losses, count > 0


@contextmanager
def _unless_diverged(losses: list[float], unread: list[Tensor]) -> Iterator[None]:
    """A step may fail just because an earlier one, whose loss is still unread, has diverged."""
    try:
        yield
    except Exception:
        _record(losses, [rank_and_count()[1] * share.item() for share in unread])
        raise


def _record(losses: list[float], new: list[float]) -> None:
    for loss in new:
        losses.append(loss)
        _check_progress(losses)


def _from_all_workers(mine: Tensor, count: int, rank: int, workers: int) -> Tensor:
    rows = mine.new_zeros(count, *mine.shape[1:])
    rows[rank::workers] = mine.detach()
    if workers > 1:
        distributed.all_reduce(rows)
    return rows


def _state(model: nn.Module, optimiser: torch.optim.Optimizer, history: History) -> dict[str, Any]:
    return {
        "model": model.state_dict(),
        "optimiser": optimiser.state_dict(),
        "losses": torch.tensor(history.losses, dtype=torch.float64),
        "epochs": history.epochs,
        "seconds": history.seconds,
        "generators": generator_states(device_of(model)),
    }


def _checked(model: nn.Module, history: History) -> History:
    if not torch.stack([each.isfinite().all() for each in model.parameters()]).all():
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
