"""Several small sampling networks for tables, which run as one batch of matrix products."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

MEMBERS = 5
FEATURES_PER_NUMBER = 5
"""The last says that the number is missing."""

ALL = slice(None)

_COINS = 2
"""This much of the noise is ±1, with which a network can leave the gap between two modes empty."""


class Members(nn.Module):
    """Five networks that each compute location(x) + scale(x) · head(x, z).

    The first axis of every tensor is the member's.

    Args:
        numbers: The count of numeric inputs.
        codes: The count of codes, over all inputs that are categories.
        targets: The count D of outputs.
    """

    def __init__(self, numbers: int, codes: int, targets: int, hidden_size: int) -> None:
        super().__init__()
        head_size, features = 28 + 4 * targets, FEATURES_PER_NUMBER * numbers
        self.noise_size, self._parts = 6 + 2 * targets, [head_size, targets, targets]
        self.log_gates = nn.Parameter(torch.zeros(MEMBERS, 1, features))
        self.embeddings = nn.Parameter(torch.zeros(MEMBERS, codes, hidden_size))
        self.first, self.second = _Linear(features, hidden_size), _Linear(hidden_size, hidden_size)
        self.summary = _Linear(hidden_size, sum(self._parts))
        self.noise = _Linear(self.noise_size, head_size)
        self.third, self.last = _Linear(head_size, head_size), _Linear(head_size, targets)

    @torch.no_grad()
    def initialise(self, generator: torch.Generator) -> None:
        """Labels and missing numbers start with no effect, and have none if they are never seen."""
        for layer in (layer for layer in self.children() if isinstance(layer, _Linear)):
            layer.weight.normal_(generator=generator).div_(math.sqrt(layer.weight.shape[1]))
        self.first.weight.unflatten(1, (FEATURES_PER_NUMBER, -1))[:, -1] = 0
        self.summary.weight[..., self._parts[0] :] *= 0.1
        self.noise.weight.mul_(math.sqrt(3))  # Uniform noise has a variance of a third.

    @torch.no_grad()
    def mute(self, numbers: slice) -> None:
        """These inputs start faint, since rows could be told apart by them, and learnt by heart."""
        self.log_gates.unflatten(-1, (FEATURES_PER_NUMBER, -1))[..., numbers] -= 1.5

    def encoder_weights(self) -> list[Tensor]:
        """Those by which the samples depend on the inputs, rather than get their shape."""
        return [self.embeddings, self.first.weight, self.second.weight, self.summary.weight]

    def encode(self, features: Tensor, codes: Tensor) -> Tensor:
        """All that the head needs of N rows: (M or 1, N, ·) to (M, N, ·)."""
        hidden = self.first(features * self.log_gates.exp())
        if codes.shape[-1]:
            starts = self.embeddings.shape[1] * torch.arange(MEMBERS, device=codes.device)
            bags = (codes + starts[:, None, None]).flatten(0, 1)
            labels = functional.embedding_bag(bags, self.embeddings.flatten(0, 1), mode="sum")
            hidden = hidden + labels.view_as(hidden)
        return self.summary(self.second(hidden.relu()).relu())

    def decode(self, encoded: Tensor, noise: Tensor, members: slice = ALL) -> Tensor:
        """Samples (M, N, K, D) from noise (N, K, noise_size), of all members or of some."""
        shift, location, scale = encoded[:, :, None].split(self._parts, dim=-1)
        shape = noise.shape[:2]
        noise = torch.cat([noise[..., :_COINS].sign(), noise[..., _COINS:]], dim=-1).to(encoded)
        hidden = self.noise(noise.flatten(0, 1).expand(len(encoded), -1, -1), members)
        hidden = (hidden.unflatten(1, shape) + shift).relu_().flatten(1, 2)
        offsets = self.last(self.third(hidden, members).relu_(), members).unflatten(1, shape)
        return location + functional.softplus(scale) * offsets


class _Linear(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(MEMBERS, inputs, outputs))
        self.bias = nn.Parameter(torch.zeros(MEMBERS, 1, outputs))

    def forward(self, x: Tensor, members: slice = ALL) -> Tensor:
        if members == ALL:  # The backward pass of a slice would copy each gradient.
            return torch.baddbmm(self.bias, x, self.weight)
        return torch.baddbmm(self.bias[members], x, self.weight[members])
