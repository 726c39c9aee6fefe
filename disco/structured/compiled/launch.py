"""Compiles kernels, gives them memory, and runs them on torch's number of threads."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from disco import jit
from disco.structured.compiled.lanes import LANES

_FOLDER_HASH = zlib.crc32(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
)
_WORK_FOR_A_THREAD = 1_000_000
"""In table entries. Less work than this takes less time than it does to wake a thread."""


def kernel(function: Callable[..., Any]) -> Any:
    """As `jit.kernel`, but an edit to any file of this folder compiles it again."""
    # Numba notices only edits to a kernel's own file, but it keeps a cache for each name.
    function.__qualname__ += f"_{_FOLDER_HASH:08x}"
    return jit.kernel(function)


def new_rows(count: int, dtype: DTypeLike, fill: Callable[..., NDArray] = np.zeros) -> NDArray:
    """(count, 16), aligned so that no row straddles two cache lines."""
    memory = fill((count + 1) * LANES, dtype)
    start = -memory.ctypes.data % 64 // memory.itemsize
    return memory[start : start + count * LANES].reshape(count, LANES)


def split_rows(sizes: Sequence[int], dtype: DTypeLike) -> list[NDArray]:
    """Working memory: an array of rows for each size, with any content."""
    memory = new_rows(sum(sizes), dtype, np.empty)
    return [memory[start:stop] for start, stop in pairwise(accumulate(sizes, initial=0))]


def as_array(values: Tensor) -> NDArray:
    return np.ascontiguousarray(values.detach().numpy())


def in_threads(run: Callable[[Iterator[int]], None], examples: int, work: int) -> None:
    """Calls `run` on several threads, with one shared iterator over each block's first example.

    `work` is an example's table entries.
    """
    firsts = range(0, examples, LANES)
    worthwhile = len(firsts) * LANES * work // _WORK_FOR_A_THREAD
    others, shared = min(torch.get_num_threads(), len(firsts), worthwhile) - 1, iter(firsts)
    helpers = [_pool(os.getpid()).submit(run, shared) for _ in range(others)]
    run(shared)
    for helper in helpers:
        if not helper.cancel():
            helper.result()


@cache
def _pool(_process: int) -> ThreadPoolExecutor:
    """Returns this process's pool, since a forked process cannot use its parent's threads."""
    return ThreadPoolExecutor(os.cpu_count(), "disco")
