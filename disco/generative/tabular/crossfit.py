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
from tqdm.auto import tqdm

from disco.errors import InputError
from disco.generative.members import MEMBERS
from disco.generative.tablenet import TableNet
from disco.generative.tabular.held_out import HeldOut
from disco.generative.tabular.objectives import Choices, Energy, Objective, Point, draws_for
from disco.training.batches import Batch
from disco.training.checkpoints import Checkpoints
from disco.training.loop import History, train
from disco.training.noise import Noise
from disco.training.recipe import Recipe

MAX_HIDDEN_SIZE = 4096

_LEARNING_RATE = 0.015
_SLOWER = {Energy: 0.1, Choices: 0.03}
"""The guides leave little but noise, which an encoder at the full rate would learn by heart."""
_FASTER = 3.3
"""Labels' dependence must be learnt before the encoder overfits, which takes few epochs."""
_BLIND_STEPS = 300
"""At first only the errors' shape is learnt, or overfitting to the inputs would cut that short."""
_SAMPLES = 4
_SHORTEST_EPOCH = 25
_PATIENCE = 10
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

    @torch.enable_grad()
    def train(
        self,
        net: TableNet,
        data: Batch,
        objective: Objective,
        *,
        seed: int,
        title: str = "",
        checkpoints: Checkpoints | None = None,
        after_epoch: Callable[[History], None] = lambda _: None,
    ) -> History:
        """Trains `net` in place, keeping the epoch with the lowest `held_out` loss.

        `data` is as `with_folds` gives it. With a `title`, it shows its progress.
        """
        learner, held = _Learner(net, objective), HeldOut(net, data, objective, seed)
        recipe, copies = self.schedule(len(data["fold"]))
        steps = copies * len(data["fold"]) / recipe.batch_size
        blind = 0
        # Labels are among the inputs, and may be all that gives the errors their shape.
        if isinstance(objective, Energy) and not objective.given_labels:
            blind = min(round(_BLIND_STEPS / steps), recipe.epochs // 2)
        if blind:
            learner.blindfold()
        if copies > 1:
            data = {name: torch.cat([values] * copies) for name, values in data.items()}

        def keep_best(history: History) -> bool:
            history.epochs[-1]["held_out"] = held.loss(learner.average)
            losses = [epoch["held_out"] for epoch in history.epochs]
            if not (since_best := len(losses) - 1 - losses.index(min(losses))):
                net.members.load_state_dict(learner.average.state_dict())
            learner.sees.fill_(len(losses) >= blind)
            done = min(since_best, len(losses) - blind) >= _PATIENCE or len(losses) == recipe.epochs
            if done:
                held.adjust()
            bar.update()
            after_epoch(history)
            return done

        with tqdm(desc=title, total=recipe.epochs, unit="epoch", disable=not title) as bar:
            history = train(
                learner,
                data,
                recipe,
                seed=seed,
                weight_decay=self.weight_decay,
                checkpoints=checkpoints,
                after_epoch=keep_best,
            )
            bar.total = bar.n  # An early stop is a finish too.
        return history


class _Learner(nn.Module):
    """The members as they learn, their moving average, and in `net` the best such average."""

    sees: Tensor

    def __init__(self, net: TableNet, objective: Objective) -> None:
        super().__init__()
        self.live, self.average = deepcopy(net.members), deepcopy(net.members).requires_grad_(False)
        self.net, self._objective = net.requires_grad_(False), objective
        self.known = objective.known if isinstance(objective, Choices) else None  # To be saved.
        self._averaged: list[Tensor] = list(self.average.parameters())
        self._learnt: list[Tensor] = list(self.live.parameters())
        if not isinstance(objective, Point):
            faster = self._learnt if isinstance(objective, Choices) and objective.joint else []
            self.speeds = dict.fromkeys(faster, _FASTER)
            self.speeds |= dict.fromkeys(self.live.encoder_weights(), _SLOWER[type(objective)])
        self._folds = torch.arange(MEMBERS, device=net.spread.device)
        self.register_buffer("sees", torch.ones_like(net.spread[0]))

    @torch.no_grad()
    def blindfold(self) -> None:
        """Until it `sees` again, the samples do not depend on the inputs."""
        for values in (self.sees, self.live.summary.weight, self.average.summary.weight):
            values.zero_()

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        _update_average(self._averaged, self._learnt, None)
        encoded = self.live.encode(*(values[None] for values in self.net.inputs(batch)))
        encoded = self.live.summary.bias.lerp(encoded, self.sees)
        draws = draws_for(self._objective, self.net, noise, encoded.shape[1], _SAMPLES)
        losses = self._objective(self.net, self.live.decode(encoded, draws), batch)
        # Sure guides leave a loss near zero, beside which any step would pass for divergence.
        losses = losses + isinstance(self._objective, Choices)
        losses = losses * (batch["fold"] != self._folds[:, None])
        return losses.sum(0) * batch["weight"] / (batch["weight"].mean() * (MEMBERS - 1))
