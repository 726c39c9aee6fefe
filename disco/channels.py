"""The order of an image's channels in memory."""

from torch import Tensor


def for_convolutions(images: Tensor) -> Tensor:
    """Images (…, C, H, W), on a CPU with their channels last, which later layers then keep."""
    if not images.is_cpu:
        return images
    # `Tensor.to(memory_format=…)` does not work under vmap. `flatten` copies only if it must.
    pixels = images.movedim(-3, -1)
    return pixels.flatten(-3).unflatten(-1, pixels.shape[-3:]).movedim(-1, -3)
