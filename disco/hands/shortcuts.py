"""Modules that compute what torch's plain ones do, with less work or less memory."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from disco.channels import for_convolutions
from disco.generative.disconet import DiscoNet

_PIXELS_AT_ONCE = 2**18


class InChunks(nn.Sequential):
    """On a CPU it runs a few frames at a time, so that their feature maps stay in the cache."""

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input)
        frames = max(1, _PIXELS_AT_ONCE // math.prod(input.shape[1:]))
        parts = map(for_convolutions, input.split(frames))
        return torch.cat([nn.Sequential.forward(self, part) for part in parts])


class LeanPooling(nn.MaxPool2d):
    """On a CPU it keeps only the maxima's places for the gradient, where torch keeps its input."""

    def __init__(self, side: int) -> None:
        super().__init__(side, ceil_mode=True)

    def forward(self, input: Tensor) -> Tensor:
        if not input.is_cpu:
            return super().forward(input)
        return _Pooling.apply(input, self.kernel_size)[0]


class _Pooling(torch.autograd.Function):
    generate_vmap_rule = True

    @staticmethod
    def forward(maps: Tensor, side: int) -> tuple[Tensor, Tensor]:
        return functional.max_pool2d(maps, side, ceil_mode=True, return_indices=True)

    @staticmethod
    def setup_context(context: Any, inputs: tuple[Tensor, int], output: tuple[Tensor, ...]) -> None:
        context.set_materialize_grads(False)
        context.save_for_backward(output[1])
        context.shape, context.side = inputs[0].shape, inputs[1]

    @staticmethod
    def backward(context: Any, gradient: Tensor, _: None) -> tuple[Tensor, None]:
        (places,), side = context.saved_tensors, [context.side]
        # Torch's own gradient asks for the input, but reads only its shape and layout.
        blank = gradient.new_empty(context.shape[:-3] + context.shape[-2:] + context.shape[-3:-2])
        return torch.ops.aten.max_pool2d_with_indices_backward(
            gradient, blank.movedim(-1, -3), side, side, [0], [1], True, places
        ), None


class SharingLinear(nn.Linear):
    """Also takes features (B, F) and noise (B, K, Z) apart, and multiplies the features once."""

    def forward(self, input: Tensor | tuple[Tensor, Tensor]) -> Tensor:
        if isinstance(input, Tensor):
            return super().forward(input)
        features, noise = input
        of_features, of_noise = self.weight.tensor_split([features.shape[1]], dim=1)
        shared = functional.linear(features, of_features, self.bias)
        return functional.linear(noise, of_noise) + shared[:, None]


class ProjectingOnce(DiscoNet):
    """A DiscoNet whose head starts with a `SharingLinear`, and so projects the features once."""

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        if not features.is_cpu:
            return super()._head(features, noise)
        return self.head((features, noise.to(features)))
