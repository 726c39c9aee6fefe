"""Copies between the host and a GPU that leave the host free to queue more work."""

import torch
from torch import Tensor


def pinned(values: Tensor, device: torch.device) -> Tensor:
    """Puts the host's values where a GPU can reach them on its own."""
    return values.pin_memory() if values.is_cpu and _has_own_memory(device) else values


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """As `values.to(device)`, which would first wait for all that a GPU has been given to do."""
    return pinned(values, device).to(device, non_blocking=_has_own_memory(device))


class Flag:
    """A device's boolean, which the host reads without waiting, and so perhaps a little late."""

    def __init__(self, value: bool, device: torch.device) -> None:
        self._value, self._late = pinned(torch.tensor(value), device), _has_own_memory(device)

    def set(self, value: Tensor) -> None:
        self._value.copy_(value, non_blocking=self._late)

    def __bool__(self) -> bool:
        return bool(self._value)


def _has_own_memory(device: torch.device) -> bool:
    return device.type not in ("cpu", "mps")


def set_up_torch(cpus: float) -> None:
    """By default cuDNN rounds float32 to 10 bits, and picks algorithms that do not repeat."""
    torch.set_num_threads(max(1, int(cpus)))
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True
