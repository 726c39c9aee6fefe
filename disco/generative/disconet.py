"""A network that turns an input and random noise into a sample."""

import torch
from torch import Tensor, nn

from disco.errors import InputError

_ROWS_AT_ONCE = 2048
"""Bounds the head's memory in evaluation, however many samples are drawn."""


class DiscoNet(nn.Module):
    """G(z, x) = head([encoder(x), z]), with noise z uniform in [−1, 1].

    The encoder runs once an input, however many samples are drawn. Train it by minimising
    `energy_score` or `dissimilarity` of its samples.

    Args:
        encoder: Maps a batch of inputs to features, which are flattened to (B, F).
        head: Maps (N, F + noise_size) to outputs (N, D).
        noise_size: The length d_z of the noise. Zero gives the paper's deterministic BASE model.

    Example:
        >>> net = DiscoNet(nn.Linear(3, 8), nn.Linear(8 + 4, 2), noise_size=4)
        >>> net.sample(torch.zeros(5, 3), 10).shape
        torch.Size([5, 10, 2])
    """

    def __init__(self, encoder: nn.Module, head: nn.Module, *, noise_size: int) -> None:
        super().__init__()
        if noise_size < 0:
            raise InputError(f"noise_size must not be negative, but is {noise_size}")
        self.encoder = encoder
        self.head = head
        self.noise_size = noise_size

    def forward(self, x: Tensor, noise: Tensor) -> Tensor:
        """The outputs (B, K, D) for B inputs and given noise (B, K, noise_size)."""
        return self._decode(self.encoder(x).flatten(1), noise)

    def sample(
        self, x: Tensor, num_samples: int, *, generator: torch.Generator | None = None
    ) -> Tensor:
        """Draw K = `num_samples` outputs for each of B inputs: (B, K, D). Gradients flow."""
        if num_samples < 1:
            raise InputError(f"num_samples must be at least 1, not {num_samples}")
        features = self.encoder(x).flatten(1)
        device = features.device if generator is None else generator.device
        shape = (len(features), num_samples, self.noise_size)
        return self._decode(features, 2 * torch.rand(shape, generator=generator, device=device) - 1)

    def _decode(self, features: Tensor, noise: Tensor) -> Tensor:
        if noise.ndim != 3 or noise.shape[::2] != (len(features), self.noise_size):
            raise InputError(
                f"noise must have shape ({len(features)}, K, {self.noise_size}), "
                f"not {tuple(noise.shape)}"
            )
        if self.training or torch.is_grad_enabled():
            return self._head(features, noise)
        parts = noise.split(max(1, _ROWS_AT_ONCE // max(1, len(features))), dim=1)
        return torch.cat([self._head(features, part) for part in parts], dim=1)

    def _head(self, features: Tensor, noise: Tensor) -> Tensor:
        repeated = features[:, None].expand(-1, noise.shape[1], -1)
        joined = torch.cat([repeated, noise.to(features)], dim=-1)
        return self.head(joined.flatten(0, 1)).unflatten(0, noise.shape[:2])
