"""Decorators that compile functions for the CPU with Numba.

Only modules that hold kernels import this, since Numba is slow to load and optional.
"""

from collections.abc import Callable
from typing import Any

import numba

_OPTIONS = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, "_nrt": False}
"""Without Numba's runtime a kernel cannot allocate memory, but it saves counting references."""


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a function at its first call. The cache is beside the source, or else the user's."""
    try:
        return numba.njit(function, cache=True, **_OPTIONS)
    except RuntimeError:  # Neither can be written, as in some containers.
        return numba.njit(function, **_OPTIONS)


def inline(function: Callable[..., Any]) -> Any:
    """Compiles a helper into the kernels that call it. Python cannot call it."""
    return numba.njit(function, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


def summing(function: Callable[..., Any]) -> Any:
    """Compiles a helper whose sums may be reordered, so that they use vector instructions."""
    return numba.njit(function, fastmath=True, no_cpython_wrapper=True, **_OPTIONS)
