"""Modules that compute what torch's plain ones do, with less work or less memory."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.generative.disconet import DiscoNet

_PIXELS_AT_ONCE = 2**18


class InChunks(nn.Sequential):
    """On a CPU, a few frames at a time, so that their feature maps stay in the cache."""

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda:
            return super().forward(input)
        frames = max(1, _PIXELS_AT_ONCE // math.prod(input.shape[1:]))
        return torch.cat([nn.Sequential.forward(self, part) for part in input.split(frames)])


class LeanPooling(nn.MaxPool2d):
    """On a CPU it keeps only the maxima's places for the gradient, where torch keeps its input."""

    def __init__(self, side: int) -> None:
        super().__init__(side, ceil_mode=True)

    def forward(self, input: Tensor) -> Tensor:
        if input.is_cuda:
            return super().forward(input)
        return _Pooling.apply(input, self.kernel_size)


class _Pooling(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, side: int) -> Tensor:
        pooled, places = functional.max_pool2d(maps, side, ceil_mode=True, return_indices=True)
        context.save_for_backward(places)
        context.side, context.size = side, maps.shape[-2:]
        return pooled

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        (places,) = context.saved_tensors
        gradient = gradient.contiguous(memory_format=torch.channels_last)
        return functional.max_unpool2d(
            gradient, places, context.side, output_size=context.size
        ), None


class ProjectingOnce(DiscoNet):
    """For a head that starts with a linear layer. All samples share its product with features."""

    head: nn.Sequential

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        first, *others = self.head
        assert isinstance(first, nn.Linear)
        of_features, of_noise = first.weight.split([features.shape[1], self.noise_size], dim=1)
        hidden = functional.linear(noise.to(features), of_noise)
        hidden += functional.linear(features, of_features, first.bias)[:, None]
        for layer in others:
            hidden = layer(hidden)
        return hidden
