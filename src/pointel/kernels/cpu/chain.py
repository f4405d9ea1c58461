"""Inference through a chain of layers, a block of rows at a time, so that it stays in the cache.

`kernels/dense/packed.py` lays the chain out: one array of weights, and a table with a line for each
layer. A layer is a LayerNorm or a product with packed weights, and then an activation.
"""

import numpy as np

from pointel.kernels import GELU, RELU, SKIP
from pointel.kernels.cpu import gemm_int8, gemm_int16
from pointel.kernels.cpu.gemm_int16 import NO_FLOOR, Matrix, space
from pointel.kernels.cpu.openmp import Plan, launcher
from pointel.kernels.cpu.simd import (
    LANES,
    fill,
    helper,
    inlined,
    kernel,
    load,
    load_one,
    maximum,
    normal_cdf,
    store,
    total,
)

_ROWS_AT_ONCE = 32


@inlined
def _normalise(
    matrix: Matrix, rows: int, depth: int, weights: np.ndarray, at: int, floor: float
) -> None:
    """LayerNorm in place. At `at` are its gains, its shifts and its epsilon."""
    (values, first, stride), share = matrix, np.float32(1 / depth)
    for line in range(first, first + rows * stride, stride):
        sums = squares = fill(0)
        for c in range(line, line + depth, LANES):
            sums += load(values, c)
        mean = fill(total(sums) * share)
        for c in range(line, line + depth, LANES):
            gap = load(values, c) - mean
            squares += gap * gap
        factor = fill(np.float32(1) / np.sqrt(total(squares) * share + weights[at + 2 * depth]))
        for c in range(0, depth, LANES):
            scaled = (load(values, line + c) - mean) * factor
            value = scaled * load(weights, at + c) + load(weights, at + depth + c)
            store(values, line + c, maximum(fill(floor), value))


@inlined
def _gelu(matrix: Matrix, rows: int, width: int) -> None:
    values, first, stride = matrix
    for row in range(rows):
        for c in range(first + row * stride, first + row * stride + width, LANES):
            store(values, c, load(values, c) * normal_cdf(load(values, c))[0])


@inlined
def _take(x: np.ndarray, side: int, step: int, first: int, rows: int, matrix: Matrix) -> None:
    """Some windows of images [B, H, W, C], as rows that are padded with zeros to whole vectors."""
    (values, at, stride), (_, height, width, channels) = matrix, x.shape
    down, across = (height + step - 1) // step, (width + step - 1) // step
    image, row, column = first // across // down, first // across % down, first % across
    for line in range(at, at + rows * stride, stride):
        left, top = column * step - (side >> 1), row * step - (side >> 1)
        start, stop = max(0, -left) * channels, min(side, width - left) * channels
        for down_by in range(side):
            to, y = line + down_by * side * channels, top + down_by
            source, end = ((image * height + y) * width + left) * channels, stop * (0 <= y < height)
            if start or end < side * channels:
                for c in range(0, side * channels, LANES):
                    store(values, to + c, fill(0))
            if end - start >= LANES:  # the last vector overlaps the one before it
                for c in range(start, end - LANES, LANES):
                    store(values, to + c, load(x, source + c))
                store(values, to + end - LANES, load(x, source + end - LANES))
            else:
                for c in range(start, end):
                    store(values, to + c, load_one(x, source + c))
                store(values, to + max(start, end), fill(0))
        store(values, line + side * side * channels, fill(0))
        column += 1
        if column == across:
            row, column = row + 1, 0
        if row == down:
            image, row = image + 1, 0


@inlined
def _give(matrix: Matrix, rows: int, group: int, adds: bool, out: np.ndarray, first: int) -> None:
    """The maximum of each group of rows goes to `out`, or is added to it."""
    (values, at, stride), width = matrix, out.shape[1]
    for row in range(rows):
        line, to = at + row * group * stride, (first + row) * width
        for c in range(0, width, LANES):
            value = load(values, line + c)
            for other in range(1, group):
                value = maximum(load(values, line + other * stride + c), value)
            store(out, to + c, value + load(out, to + c) if adds else value)


@inlined
def _add_both_ways(matrix: Matrix, rows: int, out: np.ndarray, first: int) -> None:
    (values, at, stride), width = matrix, out.shape[1]
    for row in range(rows):
        for c in range(0, width, LANES):
            value = load(values, at + row * stride + c) + load(out, (first + row) * width + c)
            store(values, at + row * stride + c, value)
            store(out, (first + row) * width + c, value)


@helper
def _chain(
    _: int,
    start: int,
    stop: int,
    table: np.ndarray,
    weights: np.ndarray,
    widest: int,
    x: np.ndarray,
    side: int,
    step: int,
    shifts: np.ndarray,
    group: int,
    adds: bool,
    out: np.ndarray,
) -> None:
    """Fills some rows of `out`, each from `group` windows of `x`.

    A layer with no bias of its own takes that row of `shifts`.
    """
    at_once = 1 if group > 1 or len(shifts) else _ROWS_AT_ONCE
    stride, zero = (widest | LANES) + 2 * LANES, 0 * start  # rows do not collide in the cache
    block = space(at_once * group, 2 * stride)[0], zero, stride
    left = space(at_once * group, widest)
    for first in range(start, stop, at_once):
        count = min(at_once, stop - first)
        rows = count * group
        _take(x, side, step, first * group, rows, block)
        for layer in range(len(table)):
            depth, width, bits, spreads, activation, panels, scales, bias = table[layer]
            right, shape = (weights[panels:], weights[scales:]), (rows, width, depth)
            base = (weights, bias, zero) if bias >= 0 else (shifts, first * width, zero)
            floor = 0.0 if activation == RELU else NO_FLOOR
            for row in range(rows * spreads):
                gemm_int8.hadamard(block[0], row * stride, depth)
            if bits == 8:
                gemm_int8.pack_rows(block, rows, depth, left)
                gemm_int8.multiply(left, right, shape, base, floor, block)
            elif bits == 16:
                gemm_int16.pack_rows(block, rows, depth, left)
                gemm_int16.multiply(left, np.bool_(False), right, shape, base, floor, block)
            else:
                _normalise(block, rows, depth, weights, panels, floor)
            if activation == GELU:
                _gelu(block, rows, width)
            elif activation == SKIP:
                _add_both_ways(block, rows, out, first)
        _give(block, count, group, adds, out, first)


_each_chain = launcher(_chain)


@kernel
def run(plan: Plan, arguments: tuple) -> None:
    _each_chain(plan, arguments)
