"""`scoringrules` on NumPy. If it finds Numba, its import compiles kernels for seven seconds."""

import sys

import numba

sys.modules["numba"] = None
try:
    from scoringrules import es_ensemble
finally:
    sys.modules["numba"] = numba

__all__ = ["es_ensemble"]
