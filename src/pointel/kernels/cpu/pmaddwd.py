"""Vectors whose lanes each hold two int16 or four bytes, which x86 multiplies and adds in pairs.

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
        products = _pair_products(context, builder, a, b, 16)
        return builder.bitcast(builder.add(sums, products), FLOATS)

    return VECTOR(VECTOR, VECTOR, VECTOR), build


@intrinsic
def add_byte_products(_: Any, sums: Any, a: Any, b: Any) -> Any:
    """int16 sums, which wrap around, plus the products of unsigned `a` and signed `b` in pairs."""

    def build(context: Any, builder: Any, __: Any, values: Any) -> Any:
        products = _pair_products(context, builder, values[1], values[2], 8)
        sums = builder.bitcast(values[0], products.type)
        return builder.bitcast(builder.add(sums, products), FLOATS)

    return VECTOR(VECTOR, VECTOR, VECTOR), build


@intrinsic
def pairs_of_ones(_: Any) -> Any:
    return VECTOR(), lambda _, builder, *__: builder.bitcast(INTEGERS([0x10001] * LANES), FLOATS)


@intrinsic
def as_bytes(_: Any, a: Any, b: Any, c: Any, d: Any) -> Any:
    """The low bytes of four vectors' lanes, each of which is `ROUNDER` plus 0 to 255."""

    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        word = INTEGERS([-0x8B400000 % 2**32] * LANES)  # cancels what is left of `ROUNDER`
        for place, value in enumerate(values):
            shifted = builder.shl(builder.bitcast(value, INTEGERS), INTEGERS([8 * place] * LANES))
            word = builder.add(word, shifted)
        return builder.bitcast(word, FLOATS)

    return VECTOR(*[VECTOR] * 4), build


def _pair_products(context: Any, builder: Any, a: Any, b: Any, bits: int) -> Any:
    """Lanes of twice as many bits, each the sum of two products."""
    count = 16 * LANES // bits
    wide = ir.VectorType(ir.IntType(2 * bits), count)
    a, b = builder.bitcast(a, wide), builder.bitcast(b, wide)
    if "+avx2" not in context.codegen().magic_tuple()[2].split(","):
        shift, high_half = wide([bits] * count), builder.lshr if bits == 8 else builder.ashr
        pairs = (a, b), (builder.shl(a, shift), builder.shl(b, shift))
        return builder.add(
            *(builder.mul(high_half(x, shift), builder.ashr(y, shift)) for x, y in pairs)
        )
    narrow = ir.VectorType(ir.IntType(bits), count)
    kind = ir.FunctionType(ir.VectorType(wide.element, count // 2), [narrow] * 2)
    name = "llvm.x86.avx2.pmadd." + ("ub.sw" if bits == 8 else "wd")
    multiply = cgutils.get_or_insert_function(builder.module, kind, name)
    low, high = (
        builder.call(
            multiply, [builder.bitcast(lanes_of(builder, v, half), narrow) for v in (a, b)]
        )
        for half in (range(count // 2), range(count // 2, count))
    )
    order = ir.VectorType(cgutils.int32_t, count)(list(range(count)))
    return builder.shuffle_vector(low, high, order)


@intrinsic
def as_floats(_: Any, sums: Any) -> Any:
    def build(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return builder.sitofp(builder.bitcast(values[0], INTEGERS), FLOATS)

    return VECTOR(VECTOR), build
