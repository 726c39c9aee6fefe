"""How a model is optimised."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

import torch
from torch import nn

from disco.errors import InputError

_WARM_UP = 0.1


@dataclass(frozen=True)
class Recipe:
    """The optimiser and its schedule. The defaults are the DISCO Nets paper's.

    Attributes:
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
        self, parameters: Iterable[nn.Parameter], weight_decay: float
    ) -> torch.optim.Optimizer:
        """`weight_decay` is an L2 penalty, but for AdamW, which shrinks the weights directly."""
        rate = self.learning_rate
        if self.optimiser == "sgd":
            return torch.optim.SGD(parameters, rate, self.momentum, weight_decay=weight_decay)
        adam = torch.optim.AdamW if self.optimiser == "adamw" else torch.optim.Adam
        return adam(parameters, rate, (self.momentum, 0.999), weight_decay=weight_decay, fused=True)

    def autocast(self, device: torch.device) -> torch.autocast:
        """Without its cache of weights, which a CUDA graph cannot hold."""
        mixed = self.precision == "bfloat16"
        return torch.autocast(device.type, torch.bfloat16, enabled=mixed, cache_enabled=False)

    def rate_at(self, step: int, total_steps: int) -> float:
        if self.schedule == "constant":
            return self.learning_rate
        done = (step + 0.5) / total_steps
        if done < _WARM_UP:
            return self.learning_rate * done / _WARM_UP
        return self.learning_rate * math.cos(math.pi / 2 * (done - _WARM_UP) / (1 - _WARM_UP)) ** 2
