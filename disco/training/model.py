"""What the training loop asks of a model."""

import math
from collections.abc import Mapping
from itertools import chain
from types import MappingProxyType

import torch
from torch import Tensor, nn

from disco.errors import InputError
from disco.training.batches import Batch
from disco.training.noise import Noise

MEMORY = "memory"
"""The batch's entry for a model with a `memory_size`."""


class Model(nn.Module):
    """The contract between a model and the training loop.

    Any `nn.Module` with such a `forward` meets it, and may set any of the attributes. Subclass this
    to have a type checker hold you to it. The attributes are read once, when training starts.

    Attributes:
        speeds: Learning-rate multipliers for some of its parameters, as under Adam. With the
            multiplier g, a parameter moves exactly as if the model used g times an ordinary one.
        memory_size: How many numbers `batch["memory"]` holds for each example. They start at zero,
            and what `forward` writes there in place comes back with the example's next batch.
        capturable: Whether `forward` never waits for its device or copies to it, so that a CUDA
            graph can replay it.
    """

    speeds: Mapping[Tensor, float] = MappingProxyType({})
    memory_size: int = 0
    capturable: bool = False

    def forward(self, batch: Batch, noise: Noise) -> Tensor:
        """Returns one loss for each example, not negative on average.

        Randomness from `noise` is the same for any number of workers. Randomness from torch's
        generator, such as `nn.Dropout`'s, repeats exactly for a single worker only.
        """
        raise NotImplementedError(f"{type(self).__name__} must define forward(batch, noise)")


def check_contract(module: nn.Module) -> Model:
    """Returns the contract's attributes as a module sets them, checked, in an empty `Model`."""
    if not is_trainable(module):
        raise InputError("the model has no parameter that requires a gradient, so nothing to train")
    declared = Model()
    for name in Model.__annotations__:
        setattr(declared, name, getattr(module, name, getattr(Model, name)))
    for parameter, multiplier in (declared.speeds or {}).items():
        if not isinstance(parameter, Tensor):
            raise InputError(f"the keys of a model's speeds are its parameters, not {parameter!r}")
        if not 0 < multiplier < math.inf:
            raise InputError(f"a model's speeds must be positive, not {multiplier}")
    if declared.memory_size < 0:
        raise InputError(f"a model's memory_size must not be negative: {declared.memory_size}")
    return declared


def is_trainable(module: nn.Module) -> bool:
    return any(parameter.requires_grad for parameter in module.parameters())


def device_of(module: nn.Module) -> torch.device:
    """Returns the device of its parameters or buffers, or the CPU if it has none."""
    first = next(chain(module.parameters(), module.buffers()), None)
    return torch.device("cpu") if first is None else first.device
