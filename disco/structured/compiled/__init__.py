"""Numba kernels for the CPU. Each has a twin in plain torch, which serves every other device.

Only this file is imported with `disco.structured`, so Numba is not loaded until a kernel runs.
"""

from importlib.util import find_spec

import torch

ENABLED = find_spec("numba") is not None
"""A machine that only trains on its GPU can do without Numba."""


def serves(device: torch.device) -> bool:
    return ENABLED and device.type == "cpu"
