"""Training a `TableNet`. Each member leaves out one fold, which tells when to stop.

So every row is learnt from, and every row validates.
"""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from dataclasses import dataclass
from numbers import Integral, Real

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from disco.errors import InputError
from disco.generative.members import MEMBERS, Members
from disco.generative.tablenet import TableNet
from disco.scoring.coefficients import energy_score
from disco.training.batches import Batch, take_batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History, train
from disco.training.noise import Noise, derive_seed
from disco.training.recipe import Recipe
from disco.training.splits import shuffle_with_copies

MIN_ROWS = 2 * MEMBERS
MAX_HIDDEN_SIZE = 4096

_LEARNING_RATE = 0.015
_SAMPLES, _HELD_SAMPLES = 4, 8
_SHORTEST_EPOCH = 25
_PATIENCE = 10
_MOST_HELD = 1000
"""The rows of each fold that validate."""
_SPREADS = torch.logspace(-0.3, 0.7, 21)
# `AveragedModel` would wrap this same update, and wait for the device at every step.
_update_average = get_ema_multi_avg_fn(decay=0.95)


@dataclass(frozen=True)
class TableFit:
    """How a table is learnt. `DiscoRegressor` explains the fields."""

    gamma: float = 0.5
    beta: float = 1.0
    weights: Sequence[float] | None = None
    hidden_size: int = 96
    weight_decay: float = 0.05
    max_steps: int | None = None

    def __post_init__(self) -> None:
        if not (isinstance(self.gamma, Real) and 0 <= self.gamma <= 0.5):
            raise InputError(f"gamma must be in [0, 0.5], not {self.gamma!r}")
        if not (isinstance(self.beta, Real) and 0 < self.beta <= 2):
            raise InputError(f"beta must be in (0, 2], not {self.beta!r}")
        if not (isinstance(self.weight_decay, Real) and 0 <= self.weight_decay <= 10):
            raise InputError(f"weight_decay must be in [0, 10], not {self.weight_decay!r}")
        steps, size = self.max_steps, self.hidden_size
        if not (steps is None or (isinstance(steps, Integral) and steps > 0)):
            raise InputError(f"max_steps must be a positive whole number, not {steps!r}")
        if not (isinstance(size, Integral) and 0 < size <= MAX_HIDDEN_SIZE):
            raise InputError(
                f"hidden_size must be a whole number from 1 to {MAX_HIDDEN_SIZE}, not {size!r}"
            )
        weights = np.asarray([1] if self.weights is None else self.weights, dtype=float)
        if weights.ndim != 1 or not all(0 < each < math.inf for each in weights):
            raise InputError(f"weights must be positive, one a target, not {self.weights}")

    def schedule(self, rows: int) -> tuple[Recipe, int]:
        """The recipe, and how often a small table is repeated to fill an epoch."""
        batch_size = min(max(64, 2 * math.isqrt(rows)), 256)
        copies = math.ceil(_SHORTEST_EPOCH * batch_size / rows)
        steps = self.max_steps or max(700, 24 * math.isqrt(rows))
        epochs = math.ceil(steps / math.ceil(copies * rows / batch_size))
        return Recipe(epochs, batch_size, "adamw", _LEARNING_RATE, schedule="cosine"), copies

    def untrained(self, data: Batch, seed: int) -> TableNet:
        rows, targets = data["target"].shape
        if rows < MIN_ROWS:
            raise InputError(f"there are {rows} sample(s) to learn from, and {MIN_ROWS} are needed")
        if self.weights is not None and len(self.weights) != targets:
            raise InputError(f"there are {len(self.weights)} weight(s) for {targets} target(s)")
        generator = torch.Generator().manual_seed(derive_seed(seed, "weights"))
        return TableNet.for_data(data, self.hidden_size, generator)

    @torch.enable_grad()
    def train(
        self,
        net: TableNet,
        data: Batch,
        *,
        seed: int,
        checkpoints: Checkpoints | None = None,
        after_epoch: Callable[[History], None] = lambda _: None,
    ) -> History:
        """Trains `net` in place, keeping the epoch with the lowest `held_out` loss."""
        rng = np.random.default_rng(derive_seed(seed, "folds"))
        columns = (values.numpy(force=True) for values in data.values())
        order, groups = map(torch.from_numpy, shuffle_with_copies(rng, *columns))
        distinct = order[groups.diff(prepend=groups[:1] - 1) > 0]
        held = distinct[: MEMBERS * min(len(distinct) // MEMBERS, _MOST_HELD)]
        learner = _Learner(net, self, take_batch(data, held, net.spread.device), seed)
        recipe, copies = self.schedule(len(order))
        rows = {**data, "fold": groups[order.argsort()] % MEMBERS}
        if copies > 1:
            rows = {name: torch.cat([values] * copies) for name, values in rows.items()}

        def keep_best(history: History) -> bool:
            history.epochs[-1]["held_out"] = learner.held_out_loss()
            losses = [epoch["held_out"] for epoch in history.epochs]
            if not (since_best := len(losses) - 1 - losses.index(min(losses))):
                net.members.load_state_dict(learner.average.state_dict())
            if done := since_best >= _PATIENCE or len(losses) == recipe.epochs:
                net.spread.copy_(learner.best_spread())
            after_epoch(history)
            return done

        return train(
            learner,
            rows,
            recipe,
            seed=seed,
            weight_decay=self.weight_decay,
            checkpoints=checkpoints,
            after_epoch=keep_best,
        )


class _Learner(nn.Module):
    """The members as they learn, their moving average, and in `net` the best such average."""

    def __init__(self, net: TableNet, fit: TableFit, held: Batch, seed: int) -> None:
        super().__init__()
        self.live, self.average = deepcopy(net.members), deepcopy(net.members).requires_grad_(False)
        self.net, self._fit = net.requires_grad_(False), fit
        self._averaged: list[Tensor] = list(self.average.parameters())
        self._learnt: list[Tensor] = list(self.live.parameters())
        self._folds = torch.arange(MEMBERS, device=net.spread.device)
        *self._held_inputs, self._held_target = (
            values.unflatten(0, (-1, MEMBERS)).transpose(0, 1)
            for values in (*net.inputs(held), net.standardise(held["target"]))
        )
        rows = torch.arange(self._held_target.shape[1], device=net.spread.device)
        self._held_noise = Noise(rows, seed, "held").uniform(_HELD_SAMPLES, self.live.noise_size)
        # Only the weights' ratios matter, and this keeps the loss of any of them near one.
        self._weights = None if fit.weights is None else [w / max(fit.weights) for w in fit.weights]

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        _update_average(self._averaged, self._learnt, None)
        encoded = self.live.encode(*(values[None] for values in self.net.inputs(batch)))
        samples = self.live.decode(encoded, noise.uniform(_SAMPLES, self.live.noise_size))
        losses = self._score(samples, self.net.standardise(batch["target"]), self._weights)
        return (losses * (batch["fold"] != self._folds[:, None])).sum(0) / (MEMBERS - 1)

    @torch.no_grad()
    def held_out_loss(self) -> float:
        samples = self._held_samples(self.average)
        return self._score(samples, self._held_target, self._weights).mean().item()

    @torch.no_grad()
    def best_spread(self) -> Tensor:
        """For each target, how much wider the samples should be, given their errors on new rows.

        The members' disagreement is taken off twice: it is in each one's error but not in the
        mixture's, and it widens the mixture already.
        """
        middles = self.net.middles(self.net.members.encode(*self._held_inputs))
        offsets = (self._held_samples(self.net.members) - middles).mT[..., None]
        errors = (self._held_target - middles[:, :, 0])[..., None]
        losses = [self._score(factor * offsets, errors, None).mean((0, 1)) for factor in _SPREADS]
        alone = _SPREADS.to(offsets)[torch.stack(losses).argmin(0)]
        first = self.net.members.encode(*(values[:1] for values in self._held_inputs))
        between, within = self.net.middles(first).var(0)[:, 0], offsets[0].square().mean((-2, -1))
        disagreement = (between / within).nan_to_num_(0).median(0).values
        return (alone.square() - 2 * disagreement).clamp(min=1).sqrt().minimum(alone)

    def _held_samples(self, members: Members) -> Tensor:
        return members.decode(members.encode(*self._held_inputs), self._held_noise)

    def _score(self, samples: Tensor, target: Tensor, weights: Sequence[float] | None) -> Tensor:
        target = target.expand(len(samples), *target.shape[-(samples.ndim - 2) :])
        return energy_score(
            samples, target, beta=self._fit.beta, gamma=self._fit.gamma, weights=weights
        )
