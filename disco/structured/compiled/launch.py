"""Compiles kernels, gives them memory, and runs them on torch's number of threads."""

import os
import zlib
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import DTypeLike, NDArray
from torch import Tensor

from disco.structured.compiled.lanes import LANES

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
"""Without Numba's runtime a kernel cannot allocate, but nor does it count references."""
_FOLDER_HASH = zlib.crc32(
    b"".join(map(Path.read_bytes, sorted(Path(__file__).parent.glob("*.py"))))
)
_WORK_FOR_A_THREAD = 1_000_000
"""Table entries. Fewer take less time than it does to wake one."""


def kernel(function: Callable[..., Any]) -> Any:
    """Compiled at its first call, and cached beside the source or else in the user's cache."""
    # Numba notices edits to a kernel's own file alone, but keeps a cache for each name.
    function.__qualname__ += f"_{_FOLDER_HASH:08x}"
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # Neither can be written, as in some containers.
        return numba.njit(function, **_OPTIONS)


def inline(function: Callable[..., Any]) -> Any:
    """A part of kernels."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def summing(function: Callable[..., Any]) -> Any:
    """A part of kernels that may add in any order, and so with vector instructions."""
    return numba.njit(function, fastmath=True, no_cpython_wrapper=True, **_OPTIONS)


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
    """Each thread's `run` draws the first example of one block after another, until none is left.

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
    """A forked process needs its own. Threads are started only as they are needed."""
    return ThreadPoolExecutor(os.cpu_count(), "disco")
