"""Matrix products of float32 arrays, computed in int16.

Each vector along the summed axis is scaled to a length just under 2**15, so by Cauchy-Schwarz no
int32 sum can overflow. A result is off by about 3e-4 of its typical size, a tenth of bfloat16's
error, and depends on its own row and column alone.

A matrix is (flat array, offset, row stride). A packed one is (pairs, scales), and is laid out
either by rows, [vectors][pairs], or in panels, [vectors / LANES][pairs][LANES].
"""

from typing import Any

import numpy as np

from pointel.kernels import LENGTH
from pointel.kernels.cpu.openmp import Plan, launcher
from pointel.kernels.cpu.pmaddwd import add_products, as_floats, paired, store_halves
from pointel.kernels.cpu.simd import (
    LANES,
    ROUNDER,
    fill,
    helper,
    inlined,
    kernel,
    load,
    load_one,
    maximum,
    store,
    total,
)

Matrix = tuple[np.ndarray, int, int]
Packed = tuple[np.ndarray, np.ndarray]

ROWS_AT_ONCE = 64  # packed, they stay in the cache while every panel passes
DEPTH_AT_ONCE = 256  # of a sum over rows
NO_FLOOR = -np.inf
TINY = 1e-32  # covers the squares that underflow


@helper
def _matrix(array: np.ndarray, row: int, column: int) -> Matrix:
    return array.reshape(-1), row * array.shape[1] + column, array.shape[1]


@helper
def below(matrix: Matrix, row: int) -> Matrix:
    return matrix[0], matrix[1] + row * matrix[2], matrix[2]


@helper
def space(vectors: int, depth: int) -> Packed:
    """Room to pack into, aligned to cache lines."""
    vectors += -vectors % LANES
    pairs = np.empty(vectors * ((depth + 1) // 2) + 2 * LANES, np.float32)
    return pairs[-(np.int64(pairs.ctypes.data) // 4) % LANES :], np.empty(vectors, np.float32)


@helper
def pack_rows(matrix: Matrix, count: int, depth: int, packed: Packed) -> None:
    """Rows are read in whole vectors, so zeros must follow those that end within one."""
    (values, at, stride), (pairs, scales), half = matrix, packed, (depth + 1) >> 1
    for row in range(count):
        squares = fill(TINY)
        for c in range(0, depth, LANES):
            value = load(values, at + row * stride + c)
            squares += value * value
        scales[row] = np.sqrt(total(squares)) * np.float32(1 / LENGTH)
    for row in range(count):
        factor = fill(np.float32(1) / scales[row])
        for c in range(0, depth, LANES):
            value = load(values, at + row * stride + c) * factor + ROUNDER
            store_halves(pairs, row * half + (c >> 1), value)


@helper
def pack_row_panels(matrix: Matrix, count: int, depth: int, packed: Packed) -> None:
    pairs, scales = packed
    half, lines = depth // 2, space(LANES, depth)[0]
    for first in range(0, count, LANES):
        pack_rows(below(matrix, first), min(LANES, count - first), depth, (lines, scales[first:]))
        for pair in range(half):
            for lane in range(LANES):
                to = np.uint64(first * half + pair * LANES + lane)
                pairs[to] = lines[np.uint64(lane * half + pair)]


@helper
def pack_column_panels(matrix: Matrix, count: int, depth: int, packed: Packed) -> None:
    """Both passes go along the rows, as a column's strides would collide in the cache."""
    (values, at, stride), (pairs, scales) = matrix, packed
    half, factors = (depth + 1) // 2, np.empty(count, np.float32)
    factors[:] = TINY
    for row in range(depth):
        for c in range(0, count, LANES):
            value = load(values, at + row * stride + c)
            store(factors, c, load(factors, c) + value * value)
    for column in range(count):
        scales[column] = np.sqrt(factors[column]) * np.float32(1 / LENGTH)
        factors[column] = np.float32(1) / scales[column]
    for pair in range(half):
        line, has_second = at + 2 * pair * stride, 2 * pair + 1 < depth
        for c in range(0, count, LANES):
            factor = load(factors, c)
            first = load(values, line + c) * factor + ROUNDER
            second = load(values, line + stride + c) * factor + ROUNDER if has_second else fill(0)
            store(pairs, c * half + pair * LANES, paired(first, second))


@inlined
def _tile(left: np.ndarray, at: int, row: int, step: int, right: Any, panel: int, half: int) -> Any:
    a = b = c = d = fill(0)
    for pair in range(half):
        column, own = load(right, panel + pair * LANES), at + pair * step
        a = add_products(a, load_one(left, own), column)
        b = add_products(b, load_one(left, own + row), column)
        c = add_products(c, load_one(left, own + 2 * row), column)
        d = add_products(d, load_one(left, own + 3 * row), column)
    return a, b, c, d


@inlined
def store_tile(
    sums: Any,
    row_scales: np.ndarray,
    column_scales: np.ndarray,
    row: int,
    rows: int,
    column: int,
    base: Matrix,
    floor: float,
    out: Matrix,
) -> None:
    """Four rows of int32 sums, scaled back and added to `base`."""
    (bases, base_at, base_stride), (outs, out_at, out_stride) = base, out
    scale = load(column_scales, column)
    for i in range(4):
        if row + i < rows:
            value = as_floats(sums[i]) * (scale * load_one(row_scales, row + i))
            value += load(bases, base_at + (row + i) * base_stride + column)
            store(outs, out_at + (row + i) * out_stride + column, maximum(fill(floor), value))


@helper
def multiply(
    left: Packed,
    in_panels: Any,
    right: Packed,
    shape: tuple[int, int, int],
    base: Matrix,
    floor: float,
    out: Matrix,
) -> None:
    """out = max(floor, base + left x right), for (rows, columns, depth). `right` is in panels.

    Give `in_panels` as `np.bool_`: Numba would compile anew for each literal.
    """
    (lefts, left_scales), (rights, right_scales), (rows, columns, depth) = left, right, shape
    half = (depth + 1) // 2
    apart, step = (1, LANES) if in_panels else (half, 1)
    for column in range(0, columns, LANES):
        for row in range(0, rows, 4):
            if in_panels:
                at = (row & -LANES) * half + (row & (LANES - 1))
                sums = _tile(lefts, at, apart, step, rights, column * half, half)
            else:
                sums = _tile(lefts, row * half, apart, step, rights, column * half, half)
            store_tile(sums, left_scales, right_scales, row, rows, column, base, floor, out)


@helper
def _linear(
    _: int,
    start: int,
    stop: int,
    by_rows: bool,
    splits_rows: bool,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
) -> None:
    """out = x times the weight's rows, or its columns, plus a bias.

    A shard is some rows of `out`, or some of its panels.
    """
    (rows, width), depth = out.shape, x.shape[1]
    top, bottom = (start, stop) if splits_rows else (0, rows)
    at, columns = (0, width) if splits_rows else (start * LANES, (stop - start) * LANES)
    left, right = space(ROWS_AT_ONCE, depth), space(columns, depth)
    if by_rows:
        pack_row_panels(_matrix(weight, at, 0), columns, depth, right)
    else:
        pack_column_panels(_matrix(weight, 0, at), columns, depth, right)
    for first in range(top, bottom, ROWS_AT_ONCE):
        shape = min(ROWS_AT_ONCE, bottom - first), columns, depth
        pack_rows(_matrix(x, first, 0), shape[0], depth, left)
        multiply(
            left,
            np.bool_(False),
            right,
            shape,
            (bias, at, 0 * at),
            NO_FLOOR,
            _matrix(out, first, at),
        )


@helper
def _outer(
    shard: int, start: int, stop: int, a: np.ndarray, b: np.ndarray, sums: np.ndarray
) -> None:
    """sums[shard] += a.T x b, over some blocks of their rows."""
    (rows, columns), out = sums.shape[1:], _matrix(sums[shard], 0, 0)
    left, right = space(rows, DEPTH_AT_ONCE), space(columns, DEPTH_AT_ONCE)
    for first in range(start * DEPTH_AT_ONCE, stop * DEPTH_AT_ONCE, DEPTH_AT_ONCE):
        count = min(DEPTH_AT_ONCE, len(a) - first)
        pack_column_panels(_matrix(a, first, 0), rows, count, left)
        pack_column_panels(_matrix(b, first, 0), columns, count, right)
        multiply(left, np.bool_(True), right, (rows, columns, count), out, NO_FLOOR, out)


_each_linear = launcher(_linear)
_each_outer = launcher(_outer)


@kernel
def linear(plan: Plan, arguments: tuple) -> None:
    _each_linear(plan, arguments)


@kernel
def outer(plan: Plan, arguments: tuple) -> None:
    _each_outer(plan, arguments)
