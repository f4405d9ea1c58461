"""Vectors whose lanes each hold two int16, which x86 multiplies and adds in one instruction.

They share the float32 vector's type and arrays; only their bits mean something else.
"""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from pointel.kernels.cpu.simd import FLOATS, INTEGERS, LANES, VECTOR, address, intrinsic, lanes_of

_SHORTS = ir.VectorType(ir.IntType(16), LANES)


@intrinsic
def store_halves(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """The low half of each lane, in half the space."""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        pointer = address(context, builder, signature, arguments)
        halves = builder.trunc(builder.bitcast(arguments[2], INTEGERS), _SHORTS)
        builder.store(halves, builder.bitcast(pointer, _SHORTS.as_pointer()), align=4)

    return types.none(array, types.intp, VECTOR), build


@intrinsic
def paired(_: Any, first: Any, second: Any) -> Any:
    """The low halves of two vectors' lanes."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        low, high = (builder.bitcast(value, INTEGERS) for value in values)
        low = builder.and_(low, INTEGERS([0xFFFF] * LANES))
        return builder.bitcast(builder.or_(low, builder.shl(high, INTEGERS([16] * LANES))), FLOATS)

    return VECTOR(VECTOR, VECTOR), build


@intrinsic
def add_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """int32 sums, plus both products of each lane's pairs."""

    def build(context: Any, builder: Any, __: Any, values: Any) -> Any:
        sums, a, b = (builder.bitcast(value, INTEGERS) for value in values)
        has_avx2 = "+avx2" in context.codegen().magic_tuple()[2].split(",")
        products = (_by_avx2 if has_avx2 else _anywhere)(builder, a, b)
        return builder.bitcast(builder.add(sums, products), FLOATS)

    return VECTOR(VECTOR, VECTOR, VECTOR), build


def _by_avx2(builder: Any, a: Any, b: Any) -> Any:
    kind = ir.FunctionType(ir.VectorType(cgutils.int32_t, 8), [_SHORTS] * 2)
    multiply = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.avx2.pmadd.wd")
    low, high = (
        builder.call(
            multiply, [builder.bitcast(lanes_of(builder, v, half), _SHORTS) for v in (a, b)]
        )
        for half in (range(8), range(8, 16))
    )
    return builder.shuffle_vector(low, high, INTEGERS(list(range(LANES))))


def _anywhere(builder: Any, a: Any, b: Any) -> Any:
    half = INTEGERS([16] * LANES)
    low = builder.mul(*(builder.ashr(builder.shl(v, half), half) for v in (a, b)))
    return builder.add(low, builder.mul(*(builder.ashr(v, half) for v in (a, b))))


@intrinsic
def as_floats(_: Any, sums: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.sitofp(builder.bitcast(values[0], INTEGERS), FLOATS)

    return VECTOR(VECTOR), build
