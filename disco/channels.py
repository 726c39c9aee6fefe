"""The order of an image's channels in memory."""

import torch
from torch import Tensor


def for_convolutions(images: Tensor) -> Tensor:
    """Images (…, C, H, W), on a CPU with their channels last, which later layers then keep."""
    if not images.is_cpu:
        return images
    # `Tensor.to(memory_format=…)` does not work under vmap.
    return torch.stack(images.unbind(-3), -1).movedim(-1, -3)
