"""Keeping the hardware busy: copies to a GPU that do not block, and work on all cores."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

import torch
from torch import Tensor


def pinned(values: Tensor, device: torch.device) -> Tensor:
    """Puts the host's values where a GPU can reach them on its own."""
    return values.pin_memory() if values.is_cpu and _has_own_memory(device) else values


def to_device(values: Tensor, device: torch.device) -> Tensor:
    """As `values.to(device)`, but without waiting for the work that a GPU has queued."""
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
    """Sets the number of threads, and makes cuDNN deterministic and exact in float32 (no TF32)."""
    torch.set_num_threads(max(1, int(cpus)))
    torch.backends.cudnn.allow_tf32 = False
    torch.backends.cudnn.deterministic = True


Item = TypeVar("Item")
Result = TypeVar("Result")


def on_all_cores(
    work: Callable[[list[Item]], Result], items: Iterable[Item], *, size: int
) -> Iterator[Result]:
    """Maps `work` over chunks of `size` items, in order, and reads only a few chunks ahead.

    It uses threads, and so suits work that releases Python's lock, as torch and Pillow do.
    """
    import joblib  # Here, so that the library imports with torch alone.

    cores, threads, remaining = joblib.cpu_count(), torch.get_num_threads(), iter(items)
    pending: deque[Future[Result]] = deque()
    try:
        # A chunk for each core is faster than all cores on one chunk.
        with ThreadPoolExecutor(cores, initializer=torch.set_num_threads, initargs=(1,)) as pool:
            while chunk := list(itertools.islice(remaining, size)):
                pending.append(pool.submit(work, chunk))
                if len(pending) > 2 * cores:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
    finally:
        torch.set_num_threads(threads)


def for_convolutions(images: Tensor) -> Tensor:
    """Puts the channels of images (…, C, H, W) last in memory on a CPU, where that is faster."""
    if not images.is_cpu:
        return images
    # `Tensor.to(memory_format=…)` does not work under vmap. `flatten` copies only if it must.
    pixels = images.movedim(-3, -1)
    return pixels.flatten(-3).unflatten(-1, pixels.shape[-3:]).movedim(-1, -3)
