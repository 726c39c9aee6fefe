"""How a model is optimised."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from disco.errors import InputError
from disco.training.optimisers import SGD, Adam

RATE_FACTOR = "rate_factor"
"""The key under which a parameter group says how many times the scheduled rate it gets."""

_WARM_UP, _ADAMS_EPSILON = 0.1, 1e-8


@dataclass(frozen=True)
class Recipe:
    """The optimiser and its schedule. The defaults are the DISCO Nets paper's.

    Attributes:
        batch_size: The examples in one step, which the workers of a trial share.
        momentum: SGD's momentum, or Adam's β₁.
        schedule: `cosine` rises for the first tenth of the steps, then falls to zero.
        precision: Of the network's products in training. Weights and scores stay in float32.
        cuda_graph: On one GPU, whether a `capturable` model's steps are replayed as a graph.
    """

    epochs: int = 400
    batch_size: int = 256
    optimiser: Literal["sgd", "adam", "adamw"] = "sgd"
    learning_rate: float = 0.01
    momentum: float = 0.9
    schedule: Literal["constant", "cosine"] = "constant"
    precision: Literal["float32", "bfloat16"] = "float32"
    cuda_graph: bool = False

    def __post_init__(self) -> None:
        for name in ("epochs", "batch_size", "learning_rate"):
            if not 0 < getattr(self, name) < math.inf:
                raise InputError(f"{name} must be positive, not {getattr(self, name)}")
        if not 0 <= self.momentum < 1:
            raise InputError(f"momentum must be in [0, 1), not {self.momentum}")

    def build_optimiser(
        self,
        parameters: Iterable[nn.Parameter],
        weight_decay: float,
        *,
        speeds: Mapping[Tensor, float] | None = None,
    ) -> torch.optim.Optimizer:
        """Builds the optimiser, with one parameter group for each speed.

        Args:
            parameters: What it trains.
            weight_decay: An L2 penalty, but for AdamW, which shrinks the weights directly.
            speeds: Learning-rate multipliers for some parameters, as in `Model.speeds`.
        """
        by_speed: dict[float, list[nn.Parameter]] = {}
        for parameter in parameters:
            by_speed.setdefault((speeds or {}).get(parameter, 1), []).append(parameter)
        groups = [
            {"params": members, **self._group_options(speed, weight_decay)}
            for speed, members in by_speed.items()
        ]
        if self.optimiser == "sgd":
            return SGD(groups, self.momentum)
        return Adam(groups, self.momentum, decoupled=self.optimiser == "adamw")

    def _group_options(self, speed: float, weight_decay: float) -> dict[str, float]:
        factor = speed**2 if self.optimiser == "sgd" else speed
        return {
            RATE_FACTOR: factor,
            "lr": factor * self.learning_rate,
            "weight_decay": weight_decay / (speed if self.optimiser == "adamw" else speed**2),
            "eps": _ADAMS_EPSILON / speed,
        }

    def autocast(self, device: torch.device) -> torch.autocast:
        """The context for mixed precision. Its cache is off, since a CUDA graph cannot hold it."""
        mixed = self.precision == "bfloat16"
        return torch.autocast(device.type, torch.bfloat16, enabled=mixed, cache_enabled=False)

    def rate_at(self, step: int, total_steps: int) -> float:
        """The learning rate that the schedule gives a step, counted from 0."""
        if self.schedule == "constant":
            return self.learning_rate
        done = (step + 0.5) / total_steps
        if done < _WARM_UP:
            return self.learning_rate * done / _WARM_UP
        return self.learning_rate * math.cos(math.pi / 2 * (done - _WARM_UP) / (1 - _WARM_UP)) ** 2
