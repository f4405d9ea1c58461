"""Triton kernels. `launch.py` launches them, and imports this file only for a CUDA tensor.

Sizes are run-time arguments, so a new one compiles nothing. No kernel uses atomics, so each gives
the same bits twice. A NaN spoils a result, but never makes a row that is out of range.
"""

import triton
import triton.language as tl

_NO_KEY = tl.constexpr(2**63 - 1)


@triton.jit
def _load_points(pointers: tl.tensor, stride: tl.tensor, mask: tl.tensor) -> tuple:
    x = tl.load(pointers, mask, other=0.0)
    y = tl.load(pointers + stride, mask, other=0.0)
    z = tl.load(pointers + 2 * stride, mask, other=0.0)
    return x, y, z


@triton.jit
def _measure(
    x: tl.tensor,
    y: tl.tensor,
    z: tl.tensor,
    a: tl.tensor,
    b: tl.tensor,
    c: tl.tensor,
    BY_PRODUCTS: tl.constexpr,
) -> tl.tensor:
    """Squared distances, rounded step by step as the CPU kernels round them."""
    if BY_PRODUCTS:
        dot = tl.fma(z, c, tl.fma(y, b, x * a))
        squared = (x * x + y * y + z * z) - (dot + dot) + (a * a + b * b + c * c)
        squared = tl.where(squared < 0, 0.0, squared)
    else:
        dx, dy, dz = a - x, b - y, c - z
        squared = dx * dx + dy * dy + dz * dz
    return squared


@triton.jit(do_not_specialize=["count", "groups"])
def farthest_points(
    axes: tl.tensor,
    gaps: tl.tensor,
    centres: tl.tensor,
    count: tl.tensor,
    groups: tl.tensor,
    BLOCK: tl.constexpr,
) -> None:
    """One program for each cloud of axes [B, 3, N]. gaps [B, N] start infinite, centres at 0."""
    cloud = tl.program_id(0).to(tl.int64)
    axes += cloud * count * 3
    gaps += cloud * count
    centres += cloud * groups
    row = tl.full((), 0, tl.int32)
    for group in range(1, groups):
        x, y, z = _load_points(axes + row, count, row < count)
        widest = tl.full((BLOCK,), -1.0, tl.float32)
        widest_rows = tl.zeros((BLOCK,), tl.int32)
        for start in range(0, count, BLOCK):
            rows = start + tl.arange(0, BLOCK)
            real = rows < count
            a, b, c = _load_points(axes + rows, count, real)
            squared = _measure(x, y, z, a, b, c, False)
            gap = tl.load(gaps + rows, real, other=-1.0)
            gap = tl.where(squared < gap, squared, gap)
            tl.store(gaps + rows, gap, real)
            widest_rows = tl.where(gap > widest, rows, widest_rows)
            widest = tl.maximum(gap, widest)
        row = tl.min(tl.where(widest == tl.max(widest, 0), widest_rows, count - 1), 0)
        tl.store(centres + group, row.to(tl.int64))
        tl.debug_barrier()  # the thread that reads a gap next need not be the one that wrote it


@triton.jit
def _keys(squared: tl.tensor, rows: tl.tensor, count: tl.tensor) -> tl.tensor:
    """A distance's bits above its row: one integer that orders by both."""
    bits = squared.to(tl.int32, bitcast=True) & 0x7FFFFFFF
    return tl.where(rows < count, (bits.to(tl.int64) << 32) | rows.to(tl.int64), _NO_KEY)


@triton.jit(do_not_specialize=["asked", "count", "depth", "k"])
def nearest(
    queries: tl.tensor,
    by_line: tl.tensor,
    by_column: tl.tensor,
    distances: tl.tensor,
    neighbours: tl.tensor,
    asked: tl.tensor,
    count: tl.tensor,
    depth: tl.tensor,
    k: tl.tensor,
    BY_PRODUCTS: tl.constexpr,
    QUERIES: tl.constexpr,
    WIDTH: tl.constexpr,
) -> None:
    """Fill distances and neighbours [B, asked, k].

    As on the CPU, point i is dealt to column i % WIDTH: by_line is [B, 3, depth, WIDTH], and
    by_column its transpose. Each column's least key is kept. Once the least of those is taken,
    only its column is measured again, so registers hold the same for any count and k.
    """
    blocks = tl.cdiv(asked, QUERIES)
    cloud = (tl.program_id(0) // blocks).to(tl.int64)
    own = tl.program_id(0) % blocks * QUERIES + tl.arange(0, QUERIES)[:, None]
    real = own < asked
    query = cloud * asked + own
    x, y, z = _load_points(queries + query * 3, 1, real)
    stride = tl.cast(depth, tl.int64) * WIDTH
    by_line += cloud * stride * 3
    by_column += cloud * stride * 3
    lanes = tl.arange(0, WIDTH)[None, :]

    lowest = tl.full((QUERIES, WIDTH), _NO_KEY, tl.int64)
    for line in range(depth):
        rows = line * WIDTH + lanes
        a, b, c = _load_points(by_line + rows, stride, rows < count)
        lowest = tl.minimum(lowest, _keys(_measure(x, y, z, a, b, c, BY_PRODUCTS), rows, count))

    for rank in range(k):
        taken = tl.min(lowest, 1)[:, None]
        row = taken.to(tl.int32)
        distance = (taken >> 32).to(tl.int32).to(tl.float32, bitcast=True)
        tl.store(distances + query * k + rank, distance, real)
        tl.store(neighbours + query * k + rank, row.to(tl.int64), real)
        column = row & (WIDTH - 1)
        following = tl.full((QUERIES, WIDTH), _NO_KEY, tl.int64)
        for start in range(0, depth, WIDTH):
            lines = start + lanes
            members = lines * WIDTH + column
            u, v, w = _load_points(by_column + column * depth + lines, stride, members < count)
            keys = _keys(_measure(x, y, z, u, v, w, BY_PRODUCTS), members, count)
            following = tl.minimum(following, tl.where(keys > taken, keys, _NO_KEY))
        lowest = tl.where(lanes == column, tl.min(following, 1)[:, None], lowest)


@triton.jit
def _tile(ROWS: tl.constexpr, CHANNELS: tl.constexpr) -> tuple:
    rows = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    return rows, tl.program_id(1) * CHANNELS + tl.arange(0, CHANNELS)[None, :]


@triton.jit(do_not_specialize=["count"])
def sum_runs(
    table: tl.tensor,
    sources: tl.tensor,
    starts: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """out[i] = table[sources[starts[i] : starts[i + 1]]].sum(0), added in that order."""
    rows, channels = _tile(ROWS, CHANNELS)
    first = tl.load(starts + rows, rows < count, other=0)
    length = (tl.load(starts + rows + 1, rows < count, other=0) - first).to(tl.int32)
    total = tl.zeros((ROWS, CHANNELS), tl.float32)
    for j in range(tl.max(length, 0)):
        source = tl.load(sources + first + j, j < length, other=0)[:, None]
        wanted = (j < length)[:, None] & (channels < width)
        total += tl.load(table + source * width + channels, wanted, other=0.0)
    inside = (rows < count)[:, None] & (channels < width)
    tl.store(out + rows[:, None] * width + channels, total, inside)


@triton.jit(do_not_specialize=["count", "k"])
def gather_argmax(
    table: tl.tensor,
    index: tl.tensor,
    out: tl.tensor,
    count: tl.tensor,
    k: tl.tensor,
    width: tl.tensor,
    ROWS: tl.constexpr,
    CHANNELS: tl.constexpr,
) -> None:
    """out [count, width]: for each channel, the first row in index [count, k] with the greatest."""
    rows, channels = _tile(ROWS, CHANNELS)
    inside = (rows < count)[:, None] & (channels < width)
    best = tl.zeros((ROWS, CHANNELS), tl.float32)
    winner = tl.zeros((ROWS, CHANNELS), tl.int64)
    for j in range(k):
        source = tl.load(index + rows * k + j, rows < count, other=0)[:, None]
        value = tl.load(table + source * width + channels, inside, other=0.0)
        wins = (value > best) | (j == 0)
        winner = tl.where(wins, source, winner)
        best = tl.where(wins, value, best)
    tl.store(out + rows[:, None] * width + channels, winner, inside)
