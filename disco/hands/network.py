"""The paper's network."""

import math
from dataclasses import dataclass

import torch
from torch import nn

from disco.errors import InputError
from disco.generative.disconet import DiscoNet
from disco.hands.skeleton import NUM_SCORED

_FILTERS, _KERNEL = 8, 5


@dataclass(frozen=True)
class Architecture:
    """Three convolutions, then three dense layers. The defaults are the paper's.

    Attributes:
        noise_size: d_z. Zero gives BASE.
        pooling: The side and the stride of the two max-pooling layers.
        initial_std: The standard deviation of the first weights. None scales it to each layer's
            width (He et al., 2015), which trains in far fewer steps.
    """

    hidden_size: int = 1024
    noise_size: int = 200
    pooling: int = 3
    initial_std: float | None = 0.01

    def __post_init__(self) -> None:
        for name in ("hidden_size", "pooling", "initial_std"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be positive, not {value}")

    def count_features(self, image_size: int) -> int:
        side = image_size - _KERNEL + 1
        for _ in range(2):
            side = math.ceil(side / self.pooling) - _KERNEL + 1
        if side < 1:
            raise InputError(
                f"images of size {image_size} are too small for pooling {self.pooling}"
            )
        return _FILTERS * side**2


def hand_network(architecture: Architecture, image_size: int = 128) -> DiscoNet:
    """A network from crops (B, 1, size, size) to poses in the cube's coordinates, (B, K, 42)."""
    hidden, pooling = architecture.hidden_size, architecture.pooling
    # Pooling commutes with the ReLU, and leaves it a fraction of the work when it goes first.
    encoder = nn.Sequential(
        nn.Conv2d(1, _FILTERS, _KERNEL),
        nn.MaxPool2d(pooling, ceil_mode=True),
        nn.ReLU(),
        nn.Conv2d(_FILTERS, _FILTERS, _KERNEL),
        nn.MaxPool2d(pooling, ceil_mode=True),
        nn.ReLU(),
        nn.Conv2d(_FILTERS, _FILTERS, _KERNEL),
        nn.ReLU(),
    )
    head = nn.Sequential(
        nn.Linear(architecture.count_features(image_size) + architecture.noise_size, hidden),
        nn.ReLU(),
        nn.Linear(hidden, hidden),
        nn.ReLU(),
        nn.Linear(hidden, 3 * NUM_SCORED),
    )
    for layer in (*encoder, *head):
        if isinstance(layer, nn.Conv2d | nn.Linear):
            # A wide last layer would start the poses far outside the cube.
            scaled = 0.01 if layer is head[-1] else math.sqrt(2 / layer.weight[0].numel())
            nn.init.normal_(layer.weight, std=architecture.initial_std or scaled)
            if architecture.initial_std is None and isinstance(layer, nn.Conv2d):
                # Most of a crop is flat background, which would switch other filters off for good.
                layer.weight.data -= layer.weight.data.mean((2, 3), keepdim=True)
            assert layer.bias is not None
            nn.init.zeros_(layer.bias)
    encoder.to(memory_format=torch.channels_last)
    return DiscoNet(encoder, head, noise_size=architecture.noise_size)
