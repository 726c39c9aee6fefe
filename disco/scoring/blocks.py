"""Checks the shapes of samples, and cuts work on all pairs into blocks of bounded size."""

import torch
from torch import Tensor

from disco.errors import InputError

BLOCK_VALUES = 2**20
"""Values in one block of differences: 4 MB in float32, which stays in the CPU's cache."""

CUDA_BLOCK_VALUES = 2**26
"""A GPU needs larger blocks to stay busy."""


def block_shape(samples: Tensor, partners: int) -> tuple[int, int]:
    """How many examples, and how many of each sample's `partners`, fit into one block."""
    budget = CUDA_BLOCK_VALUES if samples.is_cuda else BLOCK_VALUES
    fitting = max(1, budget // (samples.shape[-2] * samples.shape[-1]))
    partners = max(1, partners)
    return max(1, fitting // partners), min(fitting, partners)


def flatten_examples(samples: Tensor) -> Tensor:
    """Check that `samples` has shape (..., K, D), and return it as (N, K, D)."""
    if samples.ndim < 2 or 0 in samples.shape[-2:]:
        raise InputError(
            f"samples must have shape (..., K, D) with K, D ≥ 1, not {tuple(samples.shape)}"
        )
    return samples.reshape(-1, *samples.shape[-2:])


def check_target(samples: Tensor, target: Tensor) -> tuple[Tensor, Tensor]:
    """Both as tensors on one device, once they are known to be (..., K, D) and (..., D)."""
    samples = torch.as_tensor(samples)
    target = torch.as_tensor(target, device=samples.device)
    size = flatten_examples(samples).shape[-1]
    if target.shape != (*samples.shape[:-2], size):
        raise InputError(
            f"samples (..., K, D) come first and the target (..., D) second, with the same leading "
            f"axes; got {tuple(samples.shape)} and {tuple(target.shape)}"
        )
    return samples, target


def check_mask(mask: Tensor | None, target: Tensor) -> Tensor:
    """Which of the target's values are observed: booleans of its shape, on its device."""
    if mask is None:
        return torch.ones_like(target, dtype=torch.bool)
    mask = torch.as_tensor(mask, device=target.device)
    if mask.dtype != torch.bool or mask.shape != target.shape:
        raise InputError(
            f"mask must hold booleans in the target's shape {tuple(target.shape)}, "
            f"not {mask.dtype} in the shape {tuple(mask.shape)}"
        )
    return mask


def observed_part(samples: Tensor, target: Tensor, mask: Tensor | None) -> tuple[Tensor, Tensor]:
    """As `check_target`, with zeros wherever the target is unobserved, also in place of NaN."""
    samples, target = check_target(samples, target)
    if mask is None:
        return samples, target
    hidden = ~check_mask(mask, target)
    return samples.masked_fill(hidden[..., None, :], 0), target.masked_fill(hidden, 0)


def nan_where(undefined: Tensor, values: Tensor) -> Tensor:
    """Puts NaN where `undefined`, since sorting would lose it and hide a broken model."""
    return values.masked_fill(undefined, torch.nan) if values.is_floating_point() else values
