"""Matrix products in int8, at twice the int16 rate, for weights that are packed beforehand.

Runtimes widen each pair of byte products to int32 at once, which on AVX2 is no quicker than int16.
Here 32 products are first summed in int16. Every run of 32 values is scaled to a length under
`RUN_LENGTH`, so by Cauchy-Schwarz no such sum overflows. A Hadamard transform of both sides
leaves the product as it is, but spreads an outlier over the row, so that it does not cost the
other values their digits. A result is off by about 1.5% of its typical size.

A step takes 64 values: byte j of word i holds value 16 j + i. Rows are stored unsigned, plus 128.
A panel's step is a vector that cancels that offset, then one vector for each word.
"""

from typing import Any

import numpy as np

from pointel.kernels import RUN_LENGTH, STEP
from pointel.kernels.cpu.gemm_int16 import TINY, Matrix, Packed, store_tile
from pointel.kernels.cpu.pmaddwd import add_byte_products, add_products, as_bytes, pairs_of_ones
from pointel.kernels.cpu.simd import (
    LANES,
    ROUNDER,
    fill,
    greatest,
    inlined,
    load,
    load_one,
    maximum,
    store,
    total,
)


@inlined
def hadamard(values: np.ndarray, at: int, depth: int) -> None:
    """One row's, in place. It mixes whole vectors, in fours whose signs leave a mean spread."""
    size = depth
    while size % (4 * LANES) == 0:
        size, section = size >> 2, at
        while section < at + depth:
            for c in range(section, section + size, LANES):
                e, f = load(values, c), load(values, c + size)
                g, h = load(values, c + 2 * size), load(values, c + 3 * size)
                every = (e + f) + (g + h)
                store(values, c, every - 2 * e)
                store(values, c + size, every - 2 * f)
                store(values, c + 2 * size, every - 2 * g)
                store(values, c + 3 * size, every - 2 * h)
            section += 4 * size
    if size % (2 * LANES) == 0:
        size, section = size >> 1, at
        while section < at + depth:
            for c in range(section, section + size, LANES):
                e, f = load(values, c), load(values, c + size)
                store(values, c, e + f)
                store(values, c + size, e - f)
            section += 2 * size


@inlined
def pack_rows(matrix: Matrix, count: int, depth: int, packed: Packed) -> None:
    (values, at, stride), (words, scales) = matrix, packed
    for row in range(count):
        line = at + row * stride
        peak, longest, whole = fill(0), np.float32(TINY), np.float32(0)
        for c in range(line, line + depth, 2 * LANES):
            a, b = load(values, c), load(values, c + LANES)
            peak, run = maximum(peak, maximum(a * a, b * b)), total(a * a + b * b)
            longest, whole = run if run > longest else longest, whole + run
        by_peak, by_run = (
            greatest(peak) * np.float32(1 / 127**2),
            longest * np.float32(1 / RUN_LENGTH**2),
        )
        scales[row] = np.sqrt(by_peak if by_peak > by_run else by_run) + (
            whole - whole
        )  # keeps a NaN
    for row in range(count):
        factor, offset = fill(np.float32(1) / scales[row]), ROUNDER + 128
        for step in range(0, depth, STEP):
            c = at + row * stride + step
            word = as_bytes(
                load(values, c) * factor + offset,
                load(values, c + LANES) * factor + offset,
                load(values, c + 2 * LANES) * factor + offset,
                load(values, c + 3 * LANES) * factor + offset,
            )
            store(words, (row * depth + step) >> 2, word)


@inlined
def _tile(left: np.ndarray, at: int, row: int, right: np.ndarray, panel: int) -> Any:
    ones, words = pairs_of_ones(), min(row, LANES)  # a constant would unroll past the registers
    a = b = c = d = fill(0)
    for step in range(at, at + row, LANES):
        e = f = g = h = load(right, panel)
        for own in range(step, step + words):
            panel += LANES
            column = load(right, panel)
            e = add_byte_products(e, load_one(left, own), column)
            f = add_byte_products(f, load_one(left, own + row), column)
            g = add_byte_products(g, load_one(left, own + 2 * row), column)
            h = add_byte_products(h, load_one(left, own + 3 * row), column)
        panel += LANES
        a, b = add_products(a, e, ones), add_products(b, f, ones)
        c, d = add_products(c, g, ones), add_products(d, h, ones)
    return a, b, c, d


@inlined
def multiply(
    left: Packed,
    right: Packed,
    shape: tuple[int, int, int],
    base: Matrix,
    floor: float,
    out: Matrix,
) -> None:
    """out = max(floor, base + left x right), for (rows, columns, depth). `right` is in panels."""
    (rows, columns, depth), words = shape, shape[2] >> 2
    for column in range(0, columns, LANES):
        panel = column * (words + depth // STEP)
        for row in range(0, rows, 4):
            sums = _tile(left[0], row * words, words, right[0], panel)
            store_tile(sums, left[1], right[1], row, rows, column, base, floor, out)
