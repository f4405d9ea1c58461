"""3 x 3 convolution on the CPU by Winograd's F(4 x 4, 3 x 3) (Lavin and Gray, 2016).

A 4 x 4 tile of outputs costs 36 products for each pair of channels, not 144. Each thread takes a
block of tiles through the transforms and the products while the block is in its cache. Pixels are
found through a table of rows, so that empty parts of an image need not be stored.
"""

from typing import Any

import numpy as np

from pointel.kernels.cpu.simd import (
    LANES,
    fill,
    helper,
    inlined,
    kernel,
    load,
    load_one,
    maximum,
    prefetch,
    store,
)

# An output is max(floor, its sum + shift [D] + skip [P, D]). The skip may be empty.
Finish = tuple[np.ndarray, np.ndarray, float]

_ROWS = 6  # of a product at once: their sums fill 12 of AVX2's 16 registers
_BLOCK = 192  # tiles


# The transforms evaluate polynomials at 0, +-A, +-B and infinity. These two round several times
# less than the usual 1 and 2.
_A, _B = 0.625, 1.5
_AA, _BB = _A**2, _B**2
_NEAR, _FAR = 1 / (2 * _AA * (_AA - _BB)), 1 / (2 * _BB * (_BB - _AA))
FILTER = [
    [1 / (_AA * _BB), 0, 0],
    *([_NEAR, _NEAR * at, _NEAR * _AA] for at in (_A, -_A)),
    *([_FAR, _FAR * at, _FAR * _BB] for at in (_B, -_B)),
    [0, 0, 1],
]


@inlined
def _from_input(out: Any, at: int, step: int, d: Any) -> None:
    a, b, c, e = d[4] - _BB * d[2], d[3] - _BB * d[1], d[4] - _AA * d[2], d[3] - _AA * d[1]
    store(out, at, (_AA * _BB) * d[0] + (d[4] - (_AA + _BB) * d[2]))
    store(out, at + step, a + _A * b)
    store(out, at + 2 * step, a - _A * b)
    store(out, at + 3 * step, c + _B * e)
    store(out, at + 4 * step, c - _B * e)
    store(out, at + 5 * step, (_AA * _BB) * d[1] + (d[5] - (_AA + _BB) * d[3]))


@inlined
def _from_filter(out: Any, at: int, step: int, g0: Any, g1: Any, g2: Any) -> None:
    """Multiplies by `FILTER`."""
    near, far = _NEAR * g0 + (_NEAR * _AA) * g2, _FAR * g0 + (_FAR * _BB) * g2
    store(out, at, 1 / (_AA * _BB) * g0)
    store(out, at + step, near + (_NEAR * _A) * g1)
    store(out, at + 2 * step, near - (_NEAR * _A) * g1)
    store(out, at + 3 * step, far + (_FAR * _B) * g1)
    store(out, at + 4 * step, far - (_FAR * _B) * g1)
    store(out, at + 5 * step, g2)


@inlined
def _to_output(m: Any) -> Any:
    a, b, c, d = m[1] + m[2], m[1] - m[2], m[3] + m[4], m[3] - m[4]
    last = (_A * _AA) * b + ((_B * _BB) * d + m[5])
    return m[0] + a + c, _A * b + _B * d, _AA * a + _BB * c, last


@inlined
def _from_output(out: Any, at: int, step: int, y0: Any, y1: Any, y2: Any, y3: Any) -> None:
    """The transpose of `_to_output`."""
    a, b, c, d = y0 + _AA * y2, _A * (y1 + _AA * y3), y0 + _BB * y2, _B * (y1 + _BB * y3)
    for i, value in enumerate((y0, a + b, a - b, c + d, c - d, y3)):
        store(out, at + i * step, value)


@inlined
def _six(values: Any, at: int, step: int) -> Any:
    return (
        load(values, at),
        load(values, at + step),
        load(values, at + 2 * step),
        load(values, at + 3 * step),
        load(values, at + 4 * step),
        load(values, at + 5 * step),
    )


@inlined
def _pixel(x: Any, row: int, channel: int) -> Any:
    return load(x, row * x.shape[1] + channel) if row >= 0 else fill(0)


@inlined
def _product(
    a: Any, a_at: int, a_row: int, a_step: int, b: Any, b_at: int, b_step: int, depth: int
) -> Any:
    """Six rows of `a` times LANES columns of `b`."""
    s0 = s1 = s2 = s3 = s4 = s5 = fill(0)
    for i in range(depth):
        column, at = load(b, b_at + i * b_step), a_at + i * a_step
        s0 += load_one(a, at) * column
        s1 += load_one(a, at + a_row) * column
        s2 += load_one(a, at + 2 * a_row) * column
        s3 += load_one(a, at + 3 * a_row) * column
        s4 += load_one(a, at + 4 * a_row) * column
        s5 += load_one(a, at + 5 * a_row) * column
    return s0, s1, s2, s3, s4, s5


@helper
def _planes(rows: int, width: int) -> np.ndarray:
    """36 matrices. The spare vector keeps them out of each other's cache sets."""
    return np.zeros((36, (rows * width // LANES | 1) * LANES), np.float32)


@helper
def _transform_inputs(
    x: np.ndarray, rows: np.ndarray, line: int, tiles: np.ndarray, out: np.ndarray, half: np.ndarray
) -> None:
    width, plane = x.shape[1], out.shape[1]
    for t in range(len(tiles)):
        ahead = tiles[min(t + 1, len(tiles) - 1)]
        for c in range(0, width, LANES):
            for i in range(6):
                for j in range(2, 6):
                    prefetch(x, rows[np.uint64(ahead + i * line + j)] * width + c)
                at = np.uint64(tiles[t] + i * line)
                pixels = (
                    _pixel(x, rows[at], c),
                    _pixel(x, rows[at + np.uint64(1)], c),
                    _pixel(x, rows[at + np.uint64(2)], c),
                    _pixel(x, rows[at + np.uint64(3)], c),
                    _pixel(x, rows[at + np.uint64(4)], c),
                    _pixel(x, rows[at + np.uint64(5)], c),
                )
                _from_input(half, 6 * i * LANES, LANES, pixels)
            for j in range(6):
                _from_input(
                    out, j * plane + t * width + c, 6 * plane, _six(half, j * LANES, 6 * LANES)
                )


@helper
def _transform_filters(panel: np.ndarray, out: np.ndarray, half: np.ndarray) -> None:
    plane = out.shape[1]
    for c in range(len(panel)):
        for i in range(3):
            at = (9 * c + 3 * i) * LANES
            g0, g1, g2 = load(panel, at), load(panel, at + LANES), load(panel, at + 2 * LANES)
            _from_filter(half, 6 * i * LANES, LANES, g0, g1, g2)
        for j in range(6):
            at = j * LANES
            g0, g1, g2 = load(half, at), load(half, at + 6 * LANES), load(half, at + 12 * LANES)
            _from_filter(out, j * plane + c * LANES, 6 * plane, g0, g1, g2)


@helper
def _multiply(inputs: np.ndarray, filters: np.ndarray, out: np.ndarray, count: int, c: int) -> None:
    for p in range(36):
        for t in range(0, count, _ROWS):
            at = p * inputs.shape[1] + t * c
            sums = _product(inputs, at, c, 1, filters, p * filters.shape[1], LANES, c)
            for i in range(_ROWS):
                store(out, p * out.shape[1] + (t + i) * LANES, sums[i])


@helper
def _write_outputs(
    products: np.ndarray,
    rows: np.ndarray,
    line: int,
    tiles: np.ndarray,
    y: np.ndarray,
    channel: int,
    half: np.ndarray,
    finish: Finish,
) -> None:
    plane, (shifts, skip, floor) = products.shape[1], finish
    shift, adds = load(shifts, channel), len(skip) > 0
    for t in range(len(tiles)):
        ahead = tiles[min(t + 3, len(tiles) - 1)]
        for i in range(1, 5):
            for j in range(1, 5):
                at = rows[np.uint64(ahead + i * line + j)] * y.shape[1] + channel
                prefetch(y, at)
                if adds:
                    prefetch(skip, at)
        for j in range(6):
            column = _to_output(_six(products, j * plane + t * LANES, 6 * plane))
            for i in range(4):
                store(half, (6 * i + j) * LANES, column[i])
        for i in range(4):
            pixels = _to_output(_six(half, 6 * i * LANES, LANES))
            for j in range(4):
                row = rows[np.uint64(tiles[t] + (i + 1) * line + j + 1)]
                if row >= 0:
                    at, value = row * y.shape[1] + channel, pixels[j] + shift
                    store(y, at, maximum(fill(floor), value + load(skip, at) if adds else value))


@helper
def _add_weight_gradient(
    inputs: np.ndarray,
    other: np.ndarray,
    rows: np.ndarray,
    line: int,
    tiles: np.ndarray,
    channel: int,
    spread: np.ndarray,
    half: np.ndarray,
    total: np.ndarray,
    width: int,
) -> None:
    plane = spread.shape[1]
    for t in range(len(tiles)):
        for i in range(4):
            at = tiles[t] + (i + 1) * line + 1
            y0, y1 = _pixel(other, rows[at], channel), _pixel(other, rows[at + 1], channel)
            y2, y3 = _pixel(other, rows[at + 2], channel), _pixel(other, rows[at + 3], channel)
            _from_output(half, 6 * i * LANES, LANES, y0, y1, y2, y3)
        for j in range(6):
            y = _six(half, j * LANES, 6 * LANES)
            _from_output(spread, j * plane + t * LANES, 6 * plane, y[0], y[1], y[2], y[3])
    for p in range(36):
        for start in range(0, width, _ROWS):
            c = min(start, width - _ROWS)
            at = p * inputs.shape[1] + c
            sums = _product(inputs, at, 1, width, spread, p * plane, LANES, len(tiles))
            for i in range(_ROWS):
                if c + i >= start:
                    at = (p * width + c + i) * LANES
                    store(total, at, load(total, at) + sums[i])


@kernel
def pack(weight: np.ndarray, panels: np.ndarray) -> None:
    """weight [D, C, 3, 3], with any strides -> panels [D / LANES, C, 3, 3, LANES]."""
    for p in range(len(panels)):
        for c in range(panels.shape[1]):
            for i in range(3):
                for j in range(3):
                    for lane in range(LANES):
                        panels[p, c, i, j, lane] = weight[np.uint64(p * LANES + lane), c, i, j]


@kernel
def convolve(
    x: np.ndarray,
    panels: np.ndarray,
    rows: np.ndarray,
    line: int,
    tiles: np.ndarray,
    y: np.ndarray,
    finish: Finish,
    other: np.ndarray,
    to_filters: np.ndarray,
) -> None:
    """Fill the rows of y [P, D] that lie in `tiles`, from x [P, C].

    `rows` is the flattened table from pixel to row, `line` its width, and a tile the index in it
    of its 6 x 6 inputs' corner. Unless it is empty, `to_filters` [D / LANES, 36, C, LANES] gains
    the gradient of `(y * other).sum()` for the transformed filters.
    """
    width, half = x.shape[1], np.zeros(36 * LANES, np.float32)
    inputs, filters, products = (
        _planes(_BLOCK, width),
        _planes(width, LANES),
        _planes(_BLOCK, LANES),
    )
    for start in range(0, len(tiles), _BLOCK):
        some = tiles[start : start + _BLOCK]
        _transform_inputs(x, rows, line, some, inputs, half)
        for p in range(len(panels)):
            channel = p * LANES
            _transform_filters(panels[p], filters, half)
            _multiply(inputs, filters, products, len(some), width)
            _write_outputs(products, rows, line, some, y, channel, half, finish)
            if len(to_filters):
                _add_weight_gradient(
                    inputs, other, rows, line, some, channel, products, half, to_filters[p], width
                )
