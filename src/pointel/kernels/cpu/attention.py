"""Attention from the int16 products, a head and a block of its queries at a time.

Heads [B, H, T, D] are (flat array, H, and the strides of B, H and T).
"""

import math

import numpy as np

from pointel.kernels import LENGTH
from pointel.kernels.cpu.gemm_int16 import (
    NO_FLOOR,
    ROWS_AT_ONCE,
    Matrix,
    Packed,
    below,
    multiply,
    pack_column_panels,
    pack_row_panels,
    pack_rows,
    space,
)
from pointel.kernels.cpu.openmp import Plan, launcher
from pointel.kernels.cpu.pmaddwd import store_halves
from pointel.kernels.cpu.simd import (
    LANES,
    ROUNDER,
    exp2,
    fill,
    greatest,
    helper,
    inlined,
    kernel,
    load,
    load_one,
    maximum,
    store,
    total,
)

Heads = tuple[np.ndarray, int, int, int, int]
Shape = tuple[int, int, int]  # queries, keys, width
_LOG2_E = 1 / math.log(2)


@helper
def _head(heads: Heads, item: int) -> Matrix:
    values, count, by_shape, by_head, by_token = heads
    return values, item // count * by_shape + item % count * by_head, by_token


@helper
def _scratch(size: int, stride: int) -> Matrix:
    return np.zeros(size, np.float32), 0 * stride, stride  # a literal 0 is a type of its own


@inlined
def _softmax(scores: Matrix, rows: int, keys: int, scale: float, keeps: bool, left: Packed) -> None:
    """Packs the weights, and if they are kept, also writes them over the scores.

    What lies past the keys in a row's last vector gets no weight.
    """
    (values, at, stride), (pairs, scales) = scores, left
    factor, half = fill(scale * _LOG2_E), (keys + 1) >> 1
    for row in range(rows):
        line = at + row * stride
        for c in range(line + keys, line + stride):
            values[c] = -np.inf
        high = load(values, line)
        for c in range(line + LANES, line + keys, LANES):
            high = maximum(load(values, c), high)
        scales[row] = greatest(high)
    for row in range(rows):
        line, high = at + row * stride, load_one(scales, row)
        sums = squares = fill(0)
        for c in range(line, line + keys, LANES):
            weight = exp2((load(values, c) - high) * factor)
            sums, squares = sums + weight, squares + weight * weight
            store(values, c, weight)
        step, share = np.sqrt(total(squares)) * np.float32(1 / LENGTH), np.float32(1) / total(sums)
        scales[row], in_steps = step * share, fill(np.float32(1) / step)
        for c in range(0, keys, LANES):
            store_halves(pairs, row * half + (c >> 1), load(values, line + c) * in_steps + ROUNDER)
        for c in range(line, line + keys * keeps, LANES):
            store(values, c, load(values, c) * share)


@helper
def _through_softmax(
    gradient: np.ndarray, weights: Matrix, rows: int, keys: int, scale: float
) -> None:
    values, at, _ = weights
    for row in range(0, rows * keys, keys):
        sums = fill(0)
        for c in range(row, row + keys, LANES):
            sums += load(gradient, c) * load(values, at + c)
        mean = total(sums)
        for c in range(row, row + keys, LANES):
            store(gradient, c, (load(gradient, c) - mean) * load(values, at + c) * scale)


@helper
def _forward(
    _: int, start: int, stop: int, arrays: tuple[Heads, ...], shape: Shape, scale: float
) -> None:
    """The weights are kept, unless their array is empty. Then any number of keys will do."""
    (query, key, value, out, weights), (queries, keys, width) = arrays, shape
    keys_by, values_by = space(keys, width), space(width, keys)
    padded, by_rows = keys + -keys % LANES, np.bool_(False)
    left, zero = space(ROWS_AT_ONCE, max(padded, width)), _scratch(max(padded, width), 0)
    spare = _scratch(ROWS_AT_ONCE * padded, padded)
    for item in range(start, stop):
        pack_row_panels(_head(key, item), keys, width, keys_by)
        pack_column_panels(_head(value, item), width, keys, values_by)
        for first in range(0, queries, ROWS_AT_ONCE):
            rows = min(ROWS_AT_ONCE, queries - first)
            scores = below(_head(weights, item), first) if len(weights[0]) else spare
            pack_rows(below(_head(query, item), first), rows, width, left)
            multiply(left, by_rows, keys_by, (rows, keys, width), zero, NO_FLOOR, scores)
            _softmax(scores, rows, keys, scale, len(weights[0]) > 0, left)
            mixed = below(_head(out, item), first)
            multiply(left, by_rows, values_by, (rows, width, keys), zero, NO_FLOOR, mixed)


@helper
def _backward(
    _: int, start: int, stop: int, arrays: tuple[Heads, ...], shape: Shape, scale: float
) -> None:
    query, key, value, weights, gradient, to_query, to_key, to_value = arrays
    queries, keys, width = shape
    keys_by, values_by = space(width, keys), space(keys, width)
    left, right = space(ROWS_AT_ONCE, max(keys, width)), space(width, ROWS_AT_ONCE)
    zero, to_scores = _scratch(max(keys, width), 0), _scratch(ROWS_AT_ONCE * keys, keys)
    by_rows, panels = np.bool_(False), space(keys, ROWS_AT_ONCE)
    for item in range(start, stop):
        pack_column_panels(_head(key, item), width, keys, keys_by)
        pack_row_panels(_head(value, item), keys, width, values_by)
        for first in range(0, queries, ROWS_AT_ONCE):
            rows = min(ROWS_AT_ONCE, queries - first)
            asked, kept = below(_head(query, item), first), below(_head(weights, item), first)
            given, result = below(_head(gradient, item), first), below(_head(to_query, item), first)
            pack_rows(given, rows, width, left)
            multiply(left, by_rows, values_by, (rows, keys, width), zero, NO_FLOOR, to_scores)
            _through_softmax(to_scores[0], kept, rows, keys, scale)
            pack_rows(to_scores, rows, keys, left)
            multiply(left, by_rows, keys_by, (rows, width, keys), zero, NO_FLOOR, result)
            for a, b, sums in (to_scores, asked, to_key), (kept, given, to_value):
                pack_column_panels(a, keys, rows, panels)
                pack_column_panels(b, width, rows, right)
                out = _head(sums, item)
                base = out if first else zero
                multiply(panels, not by_rows, right, (keys, width, rows), base, NO_FLOOR, out)


_each_forward = launcher(_forward)
_each_backward = launcher(_backward)


@kernel
def forward(plan: Plan, arguments: tuple) -> None:
    _each_forward(plan, arguments)


@kernel
def backward(plan: Plan, arguments: tuple) -> None:
    _each_backward(plan, arguments)
