"""A vector of 16 numbers as a type for Numba, so that a kernel's every operation is SIMD.

Numba vectorises only long inner loops, and these kernels loop over a few labels. So the lanes hold
16 examples, or a pixel's labels. They take arithmetic and comparisons, also with plain numbers.

The functions here can be called from kernels alone. In Python they get the types of their
arguments, and return the result's type and a function that emits the code.
"""

import math
import operator
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable

LANES = 16
_INDEX = ir.IntType(32)
_INTEGERS = ir.VectorType(ir.IntType(32), LANES)
_MANTISSA, _BIAS = 23, 127
_ROUNDER = 1.5 * 2**_MANTISSA
"""Adding it leaves the nearest integer in a number's last bits."""
_LN2_HEAD = 355 / 512
"""The first bits of ln 2, so few that its multiples are exact."""
_BITS_OF_ROOT_HALF = 0x3F3504F3


class Lanes(types.Type):
    def __init__(self, dtype: types.Type) -> None:
        self.dtype = dtype
        super().__init__(f"Lanes({dtype})")


@register_model(Lanes)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, lanes: Lanes) -> None:
        scalar = manager.lookup(lanes.dtype).get_value_type()
        super().__init__(manager, lanes, ir.VectorType(scalar, LANES))


@intrinsic
def load(_: Any, rows: Any, at: Any) -> Any:
    """`rows[at]`, of a contiguous array (n, 16)."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.load(_row(context, builder, signature, values), align=1)

    return Lanes(rows.dtype)(rows, types.intp), emit


@intrinsic
def store(_: Any, rows: Any, at: Any, lanes: Any) -> Any:
    """`rows[at] = lanes`."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.store(values[2], _row(context, builder, signature, values), align=1)

    return types.void(rows, types.intp, Lanes(rows.dtype)), emit


@intrinsic
def full(_: Any, like: Any, number: Any) -> Any:
    """The number in every lane, with the dtype of an array."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _spread(builder, context.cast(builder, values[1], number, like.dtype))

    return Lanes(like.dtype)(like, number), emit


@intrinsic
def gather(_: Any, batch: Any, first: Any, column: Any) -> Any:
    """`batch[first:first + 16, column]`. Past the end it repeats the last example, or the only."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        array = _array(context, builder, batch, values[0])
        count, lanes = builder.extract_value(array.shape, 0), Lanes(batch.dtype)
        found = cgutils.alloca_once(builder, context.get_value_type(lanes))
        with builder.if_else(builder.icmp_signed("==", count, count.type(1))) as (shared, separate):
            with shared:
                number = builder.load(builder.gep(array.data, [values[2]]))
                builder.store(_spread(builder, number), found)
            with separate:
                vector = context.get_value_type(lanes)(ir.Undefined)
                for lane, cell in enumerate(_cells(builder, array, *values[1:])):
                    vector = builder.insert_element(vector, builder.load(cell), _INDEX(lane))
                builder.store(vector, found)
        return builder.load(found)

    return Lanes(batch.dtype)(batch, types.intp, types.intp), emit


@intrinsic
def scatter(_: Any, batch: Any, first: Any, column: Any, lanes: Any) -> Any:
    """The reverse of `gather`. Lanes past the end repeat the last example, and so do no harm."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        array = _array(context, builder, batch, values[0])
        for lane, cell in enumerate(_cells(builder, array, *values[1:3])):
            builder.store(builder.extract_element(values[3], _INDEX(lane)), cell)

    return types.void(batch, types.intp, types.intp, Lanes(batch.dtype)), emit


@intrinsic
def where(_: Any, condition: Any, first: Any, second: Any) -> Any:
    """As in NumPy. One of the two may be a number."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.select(values[0], *_both(context, builder, signature.args[1:], values[1:]))

    return _among(first, second)(condition, first, second), emit


@intrinsic
def any_lane(_: Any, condition: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        bits = builder.bitcast(values[0], ir.IntType(LANES))
        return builder.icmp_unsigned("!=", bits, bits.type(0))

    return types.boolean(condition), emit


def _across(combine: Callable[..., Any]) -> Any:
    @intrinsic
    def reduce(_: Any, lanes: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            (vector,) = values
            while count := vector.type.count // 2:
                order = ir.VectorType(_INDEX, count)
                halves = (order(list(range(start, start + count))) for start in (0, count))
                vector = combine(
                    builder, *(builder.shuffle_vector(vector, vector, h) for h in halves)
                )
            return builder.extract_element(vector, _INDEX(0))

        return lanes.dtype(lanes), emit

    return reduce


def _array(context: Any, builder: Any, kind: Any, value: Any) -> Any:
    if (kind.ndim, kind.layout) != (2, "C"):
        raise TypeError(f"lanes need a contiguous array with two axes, not {kind}")
    return context.make_array(kind)(context, builder, value)


def _row(context: Any, builder: Any, signature: Any, values: Sequence[Any]) -> Any:
    rows, at = signature.args[0], values[1]
    data = _array(context, builder, rows, values[0]).data
    start = builder.gep(data, [builder.mul(at, at.type(LANES))])
    return builder.bitcast(start, context.get_value_type(Lanes(rows.dtype)).as_pointer())


def _cells(builder: Any, array: Any, first: Any, column: Any) -> list[Any]:
    count, width = cgutils.unpack_tuple(builder, array.shape)
    last, cells = builder.sub(count, count.type(1)), []
    for lane in range(LANES):
        row = builder.add(first, first.type(lane))
        row = builder.select(builder.icmp_signed("<", row, last), row, last)
        cells.append(builder.gep(builder.gep(array.data, [builder.mul(row, width)]), [column]))
    return cells


def _spread(builder: Any, number: Any) -> Any:
    vector = ir.VectorType(number.type, LANES)(ir.Undefined)
    vector = builder.insert_element(vector, number, _INDEX(0))
    return builder.shuffle_vector(vector, vector, ir.VectorType(_INDEX, LANES)(None))


def _among(*kinds: types.Type) -> Any:
    return next((kind for kind in kinds if isinstance(kind, Lanes)), None)


def _both(context: Any, builder: Any, kinds: Sequence[Any], values: Sequence[Any]) -> list[Any]:
    lanes = _among(*kinds)
    return [
        value
        if kind == lanes
        else _spread(builder, context.cast(builder, value, kind, lanes.dtype))
        for kind, value in zip(kinds, values, strict=True)
    ]


def _define(*names: Any, code: Callable[..., Any], result: Lanes | None = None) -> None:
    def lower(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return code(builder, *_both(context, builder, signature.args, values))

    def typer(first: Any, second: Any) -> Lanes | None:
        return _among(first, second) and (result or _among(first, second))

    for name in names:
        type_callable(name)(lambda _: typer)
        for kinds in ((Lanes, Lanes), (Lanes, types.Number), (types.Number, Lanes)):
            lower_builtin(name, *kinds)(lower)


def _arithmetic(instruction: str) -> Callable[..., Any]:
    """Lets a product and a sum fuse. There is no other fast math, so infinities stay right."""
    return lambda builder, a, b: getattr(builder, instruction)(a, b, flags=["contract"])


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


def _larger(builder: Any, a: Any, b: Any) -> Any:
    """The first, if the second is NaN."""
    return builder.select(builder.fcmp_ordered(">", b, a), b, a)


_define(operator.add, operator.iadd, code=_arithmetic("fadd"))
_define(operator.sub, operator.isub, code=_arithmetic("fsub"))
_define(operator.mul, code=_arithmetic("fmul"))
_define(operator.truediv, code=_arithmetic("fdiv"))
_define(operator.lt, code=_comparison("<"), result=Lanes(types.boolean))
_define(operator.gt, code=_comparison(">"), result=Lanes(types.boolean))
_define(operator.eq, code=_comparison("=="), result=Lanes(types.boolean))
_define(operator.and_, code=lambda builder, a, b: builder.and_(a, b))
_define(max, code=_larger)
_define(min, code=lambda builder, a, b: builder.select(builder.fcmp_ordered("<", b, a), b, a))

lane_sum, lane_max = _across(_arithmetic("fadd")), _across(_larger)
"""The sum and the maximum over the lanes, as a number."""


@intrinsic
def exp(_: Any, lanes: Any) -> Any:
    """eˣ for x up to 88. In single precision it is right to about 2e-7, and 0 below −87."""
    return lanes(lanes), _emitter("exp", _exp)


@intrinsic
def log(_: Any, lanes: Any) -> Any:
    """The logarithm of zero, or of finite numbers that are not subnormal."""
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
    terms = (_all(x, number) for number in reversed(coefficients))
    return reduce(lambda total, term: _multiply_add(builder, total, x, term), terms)


def _multiply_add(builder: Any, a: Any, b: Any, c: Any) -> Any:
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


def _all(like: Any, number: float) -> Any:
    return like.type([number] * LANES)
