"""exp and log for lanes. In single precision they are polynomials, right to about 2e-7."""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from disco.structured.compiled.lanes import LANES

_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_MANTISSA, _BIAS = 23, 127
_ROUNDER = 1.5 * 2**_MANTISSA
"""Adding it leaves the nearest integer in a number's last bits."""
_LN2_HEAD = 355 / 512
"""So short that its multiples are exact."""
_BITS_OF_ROOT_HALF = 0x3F3504F3


@intrinsic
def exp(_: Any, lanes: Any) -> Any:
    """For arguments up to 88. In single precision, those below −87 give 0."""
    return lanes(lanes), _emitter("exp", _exp)


@intrinsic
def log(_: Any, lanes: Any) -> Any:
    """For zero, and for finite numbers that are not subnormal."""
    return lanes(lanes), _emitter("log", _log)


def _emitter(name: str, single: Callable[[Any, Any], Any]) -> Callable[..., Any]:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        (x,) = values
        if signature.return_type.dtype == types.float32:
            return single(builder, x)
        kind, full_name = ir.FunctionType(x.type, [x.type]), f"llvm.{name}.v{LANES}f64"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, full_name), [x])

    return emit


def _exp(builder: Any, x: Any) -> Any:
    """2ⁿ eʳ, where |r| ≤ ½ ln 2."""
    rounded = _multiply_add(builder, x, _all(x, 1 / math.log(2)), _all(x, _ROUNDER))
    n, r = builder.fsub(rounded, _all(x, _ROUNDER)), x
    for part in (_LN2_HEAD, math.log(2) - _LN2_HEAD):
        r = _multiply_add(builder, n, _all(x, -part), r)
    bits = builder.bitcast(rounded, _INTEGERS)
    power = builder.shl(builder.add(bits, _all(bits, _BIAS)), _all(bits, _MANTISSA))
    series = _polynomial(builder, r, [1 / math.factorial(k) for k in range(7)])
    result = builder.fmul(series, builder.bitcast(power, x.type))
    return builder.select(builder.fcmp_ordered("<", x, _all(x, -87.0)), _all(x, 0.0), result)


def _log(builder: Any, x: Any) -> Any:
    """n ln 2 + 2 artanh((m − 1) / (m + 1)), where x = 2ⁿ m and √½ ≤ m < √2."""
    bits, one = builder.bitcast(x, _INTEGERS), _all(x, 1.0)
    n = builder.ashr(builder.sub(bits, _all(bits, _BITS_OF_ROOT_HALF)), _all(bits, _MANTISSA))
    m = builder.bitcast(builder.sub(bits, builder.shl(n, _all(bits, _MANTISSA))), x.type)
    z = builder.fdiv(builder.fsub(m, one), builder.fadd(m, one))
    series = _polynomial(builder, builder.fmul(z, z), [2 / k for k in (1, 3, 5, 7, 9)])
    whole = builder.fmul(builder.sitofp(n, x.type), _all(x, math.log(2)))
    result = _multiply_add(builder, z, series, whole)
    return builder.select(builder.fcmp_ordered("==", x, _all(x, 0.0)), _all(x, -math.inf), result)


def _polynomial(builder: Any, x: Any, coefficients: Sequence[float]) -> Any:
    terms = (_all(x, each) for each in reversed(coefficients))
    return reduce(lambda total, term: _multiply_add(builder, total, x, term), terms)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _all(like: Any, number: float) -> Any:
    return like.type([number] * LANES)
