"""The DISCO Nets paper's network: three convolutions, then three dense layers.

The modules at the end compute what torch's plain ones do, in less time or memory.
"""

import math
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.devices import for_convolutions
from disco.errors import InputError
from disco.generative.disconet import DiscoNet

_FILTERS = 8
_HEAD_STARTS = {"conv1": 2, "conv2": 5, "conv3": 7, "dense1": 9, "dense2": 11}
"""For each `noise_layer`, the index of the first module that runs once for each sample."""
_PIXELS_AT_ONCE = 2**18


@dataclass(frozen=True)
class Architecture:
    """Three convolutions, then three dense layers. The defaults are the paper's.

    Attributes:
        noise_size: d_z. Zero gives BASE.
        pooling: The side and the stride of the two max-pooling layers.
        initial_std: The standard deviation of the first weights. None scales it to each layer's
            width (He et al., 2015), which trains in far fewer steps.
        noise_layer: The layer to whose input the noise is joined; for a convolution, as constant
            channels. All later layers run once for each sample.
        kernel_size: The side of the convolutions' filters. They are unpadded, so small crops need
            small ones: at 32 pixels and a pooling of 2, 5 leaves 8 features and 3 leaves 200.
    """

    hidden_size: int = 1024
    noise_size: int = 200
    pooling: int = 3
    initial_std: float | None = 0.01
    noise_layer: Literal["conv1", "conv2", "conv3", "dense1", "dense2"] = "dense1"
    kernel_size: int = 5

    def __post_init__(self) -> None:
        for name in ("hidden_size", "pooling", "initial_std", "kernel_size"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be positive, not {value}")

    def sides(self, image_size: int) -> list[int]:
        """Returns the side of each convolution's output, after any pooling."""
        sides = [image_size]
        for pooling in (self.pooling, self.pooling, 1):
            sides.append(math.ceil((sides[-1] - self.kernel_size + 1) / pooling))
        if sides[-1] < 1:
            raise InputError(
                f"images of size {image_size} are too small for pooling {self.pooling} "
                f"and kernel_size {self.kernel_size}"
            )
        return sides[1:]

    def count_features(self, image_size: int) -> int:
        return _FILTERS * self.sides(image_size)[-1] ** 2


def hand_network(architecture: Architecture, image_size: int = 128, joints: int = 14) -> DiscoNet:
    """Builds a network from crops (B, 1, size, size) to poses in cube coordinates, (B, K, 3 J)."""
    hidden, noise_size = architecture.hidden_size, architecture.noise_size
    noise_layer = architecture.noise_layer if noise_size else "dense1"
    features = architecture.count_features(image_size)
    layers = [
        *convolutions(architecture),
        _SplitLinear(features + noise_size if noise_layer == "dense1" else features, hidden),
        nn.ReLU(),
        _SplitLinear(hidden + noise_size if noise_layer == "dense2" else hidden, hidden),
        nn.ReLU(),
        nn.Linear(hidden, 3 * joints),
    ]
    split = _HEAD_STARTS[noise_layer]
    if noise_layer.startswith("conv"):
        side = architecture.sides(image_size)[int(noise_layer[-1]) - 1]
        layers.insert(split, _ConstantChannels(noise_size, side))
    kind = DiscoNet if noise_layer.startswith("conv") else _SplitLinearNet
    net = kind(
        _ChunkedSequential(*layers[:split]), nn.Sequential(*layers[split:]), noise_size=noise_size
    )
    initialise(net, architecture.initial_std)
    return net


def convolutions(architecture: Architecture) -> nn.Sequential:
    """Builds the layers that map crops (B, 1, size, size) to features (B, F)."""
    # Pooling commutes with the ReLU, and leaves it a fraction of the work when it goes first.
    return _ChunkedSequential(
        PoolingConv(1, _FILTERS, architecture.kernel_size, architecture.pooling),
        nn.Identity(),  # Stored weights name the layers by their indices.
        nn.ReLU(),
        PoolingConv(_FILTERS, _FILTERS, architecture.kernel_size, architecture.pooling),
        nn.Identity(),
        nn.ReLU(),
        nn.Conv2d(_FILTERS, _FILTERS, architecture.kernel_size),
        nn.ReLU(),
        nn.Flatten(),
    )


def initialise(network: nn.Module, std: float | None) -> None:
    """Draws the initial weights, as `Architecture.initial_std` describes."""
    layers = [layer for layer in network.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
    for layer in layers:
        # A wide last layer would start the poses far outside the cube.
        last = layer is layers[-1] and isinstance(layer, nn.Linear)
        scaled = 0.01 if last else math.sqrt(2 / layer.weight[0].numel())
        nn.init.normal_(layer.weight, std=std or scaled)
        if std is None and isinstance(layer, nn.Conv2d):
            # Most of a crop is flat background, which would switch other filters off for good.
            layer.weight.data -= layer.weight.data.mean((2, 3), keepdim=True)
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)


class _ConstantChannels(nn.Module):
    """Feeds noise to a convolution as constant channels, which add one offset to each filter.

    An offset commutes with max pooling, so the convolution and its pooling still run once an image.
    """

    def __init__(self, noise_size: int, side: int) -> None:
        super().__init__()
        self.offsets = nn.Linear(noise_size, _FILTERS, bias=False)
        self.shape = (_FILTERS, side, side)

    def forward(self, joined: Tensor) -> Tensor:
        maps, noise = joined.tensor_split([math.prod(self.shape)], dim=1)
        offsets = self.offsets(noise)[..., None, None]
        return for_convolutions(maps.unflatten(1, self.shape) + offsets)


class _ChunkedSequential(nn.Sequential):
    """Runs a few frames at a time on a CPU, where large feature maps cost page faults."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input)
        frames = max(1, _PIXELS_AT_ONCE // math.prod(input.shape[1:]))
        parts = map(for_convolutions, input.split(frames))
        return torch.cat([nn.Sequential.forward(self, part) for part in parts])


class PoolingConv(nn.Conv2d):
    """A convolution and its max pooling. The bias comes last, so its gradient has fewer terms."""

    def __init__(self, channels: int, filters: int, kernel_size: int, pooling: int) -> None:
        super().__init__(channels, filters, kernel_size)
        self.pooling = pooling

    def forward(self, input: Tensor) -> Tensor:
        assert self.bias is not None
        maps = functional.conv2d(input, self.weight)
        pooled = functional.max_pool2d(maps, self.pooling, ceil_mode=True)
        return pooled + self.bias.to(pooled.dtype)[:, None, None]


class _SplitLinear(nn.Linear):
    """A linear layer that can take features (B, F) and noise (B, K, Z) as a pair.

    It then multiplies the features once, instead of once for each of the K samples.
    """

    def forward(self, input: Tensor | tuple[Tensor, Tensor]) -> Tensor:
        if isinstance(input, Tensor):
            return super().forward(input)
        features, noise = input
        of_features, of_noise = self.weight.split([features.shape[1], noise.shape[2]], dim=1)
        shared = functional.linear(features, of_features, self.bias)
        return functional.linear(noise, of_noise) + shared[:, None]


class _SplitLinearNet(DiscoNet):
    """A DiscoNet that hands such a pair to its head on a CPU, where that is faster."""

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        if not features.is_cpu:
            return super()._head(features, noise)
        return self.head((features, noise.to(features)))
