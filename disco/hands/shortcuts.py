"""Modules that compute what torch's plain ones do, with less work or less memory."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.channels import for_convolutions
from disco.generative.disconet import DiscoNet

_PIXELS_AT_ONCE = 2**18


class InChunks(nn.Sequential):
    """On a CPU it runs a few frames at a time, since large feature maps cost page faults."""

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


class SharingLinear(nn.Linear):
    """Also takes features (B, F) and noise (B, K, Z) apart, and multiplies the features once."""

    def forward(self, input: Tensor | tuple[Tensor, Tensor]) -> Tensor:
        if isinstance(input, Tensor):
            return super().forward(input)
        features, noise = input
        of_features, of_noise = self.weight.split([features.shape[1], noise.shape[2]], dim=1)
        shared = functional.linear(features, of_features, self.bias)
        return functional.linear(noise, of_noise) + shared[:, None]


class ProjectingOnce(DiscoNet):
    """A DiscoNet whose head starts with a `SharingLinear`, and so projects the features once."""

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        if not features.is_cpu:
            return super()._head(features, noise)
        return self.head((features, noise.to(features)))
