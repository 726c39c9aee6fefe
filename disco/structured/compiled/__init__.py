"""Numba kernels for the CPU. Each has an equivalent in plain torch, which other devices use.

Only this file is imported with `disco.structured`, so Numba is not loaded until a kernel runs.
"""

from importlib.util import find_spec

import torch

ENABLED = find_spec("numba") is not None
"""A machine that only trains on its GPU can do without Numba."""


def supports(device: torch.device) -> bool:
    """Whether the kernels can run on this device."""
    return ENABLED and device.type == "cpu"
