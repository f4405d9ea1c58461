"""A vector of 16 float32 for Numba kernels, which LLVM fits to the CPU's own registers.

Numba vectorises only simple loops, and cannot hold a block of sums in registers across one.
`load` and `store` take a flat offset into a contiguous float32 array, and check no bounds.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from pointel.kernels import LANES
from pointel.kernels.cpu.jit import cached_kernel, inner_kernel

ROUNDER = 1.5 * 2**23  # added to a float32, it leaves the nearest integer in the low bits
kernel = cached_kernel()
helper = inner_kernel()
# Without reference counts, which would cost more than the arithmetic. So it may return no array.
inlined = inner_kernel(forceinline=True, _nrt=False)
intrinsic: Any = extending.intrinsic

FLOATS = ir.VectorType(ir.FloatType(), LANES)
INTEGERS = ir.VectorType(cgutils.int32_t, LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


VECTOR = _Vector()


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, FLOATS)


def address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(FLOATS(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, INTEGERS(None))


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, *call: Any) -> Any:
        pointer = builder.bitcast(address(context, builder, *call), FLOATS.as_pointer())
        return builder.load(pointer, align=4)

    return (VECTOR(array, types.intp), build) if _is_floats(array) else None


@intrinsic
def load_one(_: Any, array: Any, at: Any) -> Any:
    """One number, in every lane."""

    def build(context: Any, builder: Any, *call: Any) -> Any:
        return _repeated(builder, builder.load(address(context, builder, *call)))

    return (VECTOR(array, types.intp), build) if _is_floats(array) else None


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(pointer, FLOATS.as_pointer()), align=4)

    return (types.none(array, types.intp, VECTOR), build) if _is_floats(array) else None


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring an offset into the cache. One that is out of bounds does no harm."""

    def build(context: Any, builder: Any, *call: Any) -> None:
        pointer = builder.bitcast(address(context, builder, *call), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])

    return (types.none(array, types.intp), build) if _is_floats(array) else None


@intrinsic
def fill(_: Any, value: Any) -> Any:
    return VECTOR(types.float32), lambda _, builder, __, values: _repeated(builder, values[0])


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return VECTOR(*[VECTOR] * 4), build


@intrinsic
def maximum(_: Any, a: Any, b: Any) -> Any:
    """`b` where either is NaN."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values), *values)

    return VECTOR(VECTOR, VECTOR), build


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c on single float32 numbers, rounded once where the CPU can."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 3)
        name = "llvm.fmuladd.f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return types.float32(*[types.float32] * 3), build


def lanes_of(builder: Any, vector: Any, indices: Iterable[int]) -> Any:
    chosen = list(indices)
    return builder.shuffle_vector(
        vector, vector, ir.VectorType(cgutils.int32_t, len(chosen))(chosen)
    )


def _across_lanes(join: Callable[[Any, Any, Any], Any]) -> Any:
    @intrinsic
    def reduce(_: Any, vector: Any) -> Any:
        def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
            rest = values[0]
            while half := rest.type.count // 2:
                halves = (lanes_of(builder, rest, range(at, at + half)) for at in (0, half))
                rest = join(builder, *halves)
            return builder.extract_element(rest, cgutils.int32_t(0))

        return types.float32(VECTOR), build

    return reduce


total = _across_lanes(lambda builder, a, b: builder.fadd(a, b))
greatest = _across_lanes(
    lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b)
)


@intrinsic
def _as_exponent(_: Any, vector: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        shifted = builder.shl(builder.bitcast(values[0], INTEGERS), INTEGERS([23] * LANES))
        return builder.bitcast(shifted, FLOATS)

    return VECTOR(VECTOR), build


@inlined
def exp2(x: Any) -> Any:
    """2 ** x for x up to 0, to about 2e-7 of it. It levels off before numbers turn subnormal."""
    x = if_greater(fill(-60), x, fill(-60), x)
    whole = x + (ROUNDER + 127)
    part = x - (whole - (ROUNDER + 127))
    power = (1.3276472e-3 * part + 9.6755413e-3) * part + 5.5507133e-2
    return (((power * part + 0.24022120) * part + 0.69314697) * part + 1) * _as_exponent(whole)


@inlined
def normal_cdf(x: Any) -> Any:
    """With the density. The tail is formula 26.2.17 of Abramowitz and Stegun."""
    zero = fill(0)
    density = 0.3989422804 * exp2(-0.7213475204 * x * x)
    t = 1 / (1 + 0.2316419 * maximum(x, zero - x))
    series = ((1.330274429 * t - 1.821255978) * t + 1.781477937) * t - 0.356563782
    tail = (series * t + 0.319381530) * t * density
    return if_greater(x, zero, 1 - tail, tail), density


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    """The operator on two vectors, or on a vector and a number."""

    @type_callable(symbol)
    def _(_: Any) -> Any:
        def result(a: Any, b: Any) -> Any:
            fits = all(each == VECTOR or isinstance(each, types.Number) for each in (a, b))
            return VECTOR if fits and VECTOR in (a, b) else None

        return result

    @lower_builtin(symbol, VECTOR, VECTOR)
    @lower_builtin(symbol, VECTOR, types.Number)
    @lower_builtin(symbol, types.Number, VECTOR)
    def _(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        vectors = (
            value
            if kind == VECTOR
            else _repeated(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(values, signature.args)
        )
        return getattr(builder, instruction)(*vectors, flags=["contract"])


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
