"""A vector of 16 float32 for Numba kernels, which LLVM fits to the CPU's own registers.

Numba vectorises only simple loops, and cannot hold a block of sums in registers across one.
`load` and `store` take a flat offset into a contiguous float32 array, and check no bounds.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import extending, njit, types
from numba.core import cgutils
from numba.extending import models, overload, register_model

LANES = 16
kernel: Any = njit(nogil=True, cache=True, error_model="numpy")
# Without reference counts, which would cost more than the arithmetic.
inlined = njit(nogil=True, error_model="numpy", forceinline=True, _nrt=False)  # type: ignore[call-overload]
intrinsic: Any = extending.intrinsic

_FLOATS = ir.VectorType(ir.FloatType(), LANES)


class _Vector(types.Type):
    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR = _Vector()


@register_model(_Vector)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Any) -> None:
        super().__init__(manager, kind, _FLOATS)


def _pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]])


def _is_floats(array: Any) -> bool:
    return isinstance(array, types.Array) and array.dtype == types.float32 and array.layout == "C"


def _repeated(builder: Any, value: Any) -> Any:
    first = builder.insert_element(_FLOATS(ir.Undefined), value, cgutils.int32_t(0))
    return builder.shuffle_vector(first, first, ir.VectorType(cgutils.int32_t, LANES)(None))


@intrinsic
def load(_: Any, array: Any, at: Any) -> Any:
    def build(context: Any, builder: Any, *call: Any) -> Any:
        pointer = builder.bitcast(_pointer(context, builder, *call), _FLOATS.as_pointer())
        return builder.load(pointer, align=4)

    return (_VECTOR(array, types.intp), build) if _is_floats(array) else None


@intrinsic
def load_one(_: Any, array: Any, at: Any) -> Any:
    """One number, in every lane."""

    def build(context: Any, builder: Any, *call: Any) -> Any:
        return _repeated(builder, builder.load(_pointer(context, builder, *call)))

    return (_VECTOR(array, types.intp), build) if _is_floats(array) else None


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = _pointer(context, builder, signature, arguments)
        builder.store(arguments[2], builder.bitcast(pointer, _FLOATS.as_pointer()), align=4)

    return (types.none(array, types.intp, _VECTOR), build) if _is_floats(array) else None


@intrinsic
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring an offset into the cache. One that is out of bounds does no harm."""

    def build(context: Any, builder: Any, *call: Any) -> None:
        pointer = builder.bitcast(_pointer(context, builder, *call), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, *map(cgutils.int32_t, (0, 3, 1))])

    return (types.none(array, types.intp), build) if _is_floats(array) else None


@intrinsic
def fill(_: Any, value: Any) -> Any:
    return _VECTOR(types.float32), lambda _, builder, __, values: _repeated(builder, values[0])


@intrinsic
def if_greater(_: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.select(builder.fcmp_ordered(">", *values[:2]), *values[2:])

    return _VECTOR(*[_VECTOR] * 4), build


@intrinsic
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c on single float32 numbers, rounded once where the CPU can."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        kind = ir.FunctionType(ir.FloatType(), [ir.FloatType()] * 3)
        name = "llvm.fmuladd.f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), values)

    return types.float32(*[types.float32] * 3), build


def _define(symbol: Callable[..., Any], instruction: str) -> None:
    @intrinsic
    def apply(_: Any, a: Any, b: Any) -> Any:
        def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
            return getattr(builder, instruction)(*values, flags=["contract"])

        return _VECTOR(_VECTOR, _VECTOR), build

    @overload(symbol, strict=False)
    def _(a: Any, b: Any) -> Any:
        if b != _VECTOR:
            return None
        return (lambda a, b: apply(a, b)) if a == _VECTOR else (lambda a, b: apply(fill(a), b))


_define(operator.add, "fadd")
_define(operator.iadd, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
