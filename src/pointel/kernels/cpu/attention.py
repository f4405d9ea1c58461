"""Attention from the int16 products, a head and a block of its queries at a time.

Heads [B, H, T, D] are (flat array, H, and the strides of B, H and T).
"""

import math

import numpy as np

from pointel.kernels.cpu.gemm_int16 import (
    ROWS_AT_ONCE,
    Matrix,
    below,
    multiply,
    pack_column_panels,
    pack_row_panels,
    pack_rows,
    space,
)
from pointel.kernels.cpu.openmp import Plan, launcher
from pointel.kernels.cpu.simd import (
    LANES,
    exp2,
    fill,
    greatest,
    if_greater,
    kernel,
    load,
    store,
    total,
)

Heads = tuple[np.ndarray, int, int, int, int]
Shape = tuple[int, int, int]  # queries, keys, width
_LOG2_E = 1 / math.log(2)


@kernel
def _head(heads: Heads, item: int) -> Matrix:
    values, count, by_shape, by_head, by_token = heads
    return values, item // count * by_shape + item % count * by_head, by_token


@kernel
def _scratch(size: int, stride: int) -> Matrix:
    return np.zeros(size, np.float32), 0 * stride, stride  # a literal 0 is a type of its own


@kernel
def _softmax(scores: Matrix, rows: int, keys: int, scale: float) -> None:
    values, at, stride = scores
    factor = fill(scale * _LOG2_E)
    for row in range(at, at + rows * stride, stride):
        high, sums = load(values, row), fill(0)
        for c in range(row + LANES, row + keys, LANES):
            high = if_greater(load(values, c), high, load(values, c), high)
        high = fill(greatest(high))
        for c in range(row, row + keys, LANES):
            weight = exp2((load(values, c) - high) * factor)
            sums += weight
            store(values, c, weight)
        inverse_sum = fill(np.float32(1) / total(sums))
        for c in range(row, row + keys, LANES):
            store(values, c, load(values, c) * inverse_sum)


@kernel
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


@kernel
def _forward(
    _: int, start: int, stop: int, arrays: tuple[Heads, ...], shape: Shape, scale: float
) -> None:
    """The weights are kept, unless their array is empty."""
    (query, key, value, out, weights), (queries, keys, width) = arrays, shape
    keys_by, values_by = space(keys, width), space(width, keys)
    left, by_rows = space(ROWS_AT_ONCE, max(keys, width)), np.bool_(False)
    zero, spare = _scratch(max(keys, width), 0), _scratch(ROWS_AT_ONCE * keys, keys)
    for item in range(start, stop):
        pack_row_panels(_head(key, item), keys, width, keys_by)
        pack_column_panels(_head(value, item), width, keys, values_by)
        for first in range(0, queries, ROWS_AT_ONCE):
            rows = min(ROWS_AT_ONCE, queries - first)
            scores = below(_head(weights, item), first) if len(weights[0]) else spare
            pack_rows(below(_head(query, item), first), rows, width, left)
            multiply(left, by_rows, keys_by, (rows, keys, width), zero, scores)
            _softmax(scores, rows, keys, scale)
            pack_rows(scores, rows, keys, left)
            mixed = below(_head(out, item), first)
            multiply(left, by_rows, values_by, (rows, width, keys), zero, mixed)


@kernel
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
            multiply(left, by_rows, values_by, (rows, keys, width), zero, to_scores)
            _through_softmax(to_scores[0], kept, rows, keys, scale)
            pack_rows(to_scores, rows, keys, left)
            multiply(left, by_rows, keys_by, (rows, width, keys), zero, result)
            for a, b, sums in (to_scores, asked, to_key), (kept, given, to_value):
                pack_column_panels(a, keys, rows, panels)
                pack_column_panels(b, width, rows, right)
                out = _head(sums, item)
                multiply(
                    panels, not by_rows, right, (keys, width, rows), out if first else zero, out
                )


_each_forward = launcher(_forward)
_each_backward = launcher(_backward)


@kernel
def forward(plan: Plan, arguments: tuple) -> None:
    _each_forward(plan, arguments)


@kernel
def backward(plan: Plan, arguments: tuple) -> None:
    _each_backward(plan, arguments)
