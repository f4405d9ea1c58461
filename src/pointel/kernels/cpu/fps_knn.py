"""Exact farthest-point sampling and nearest neighbours on the CPU.

A cloud is dealt into columns, point i to column i % width. One vectorised pass measures every
point and keeps each column's extremes; only the few columns that can hold an answer are then
read. Ties go to the lower row.
"""

import numpy as np

from pointel.kernels.cpu import fps_buckets
from pointel.kernels.cpu.distances import FAR, by_axis, farthest, measure, measure_by_products
from pointel.kernels.cpu.simd import helper, kernel


@helper
def _column_count(count: int, k: int) -> int:
    return (int((count * max(k, 16)) ** 0.5) + 63) // 64 * 64


@helper
def _bound(lowest: np.ndarray, k: int) -> np.int32:
    """A distance that about k columns, and at least k, reach down to."""
    below, bound = -1, int(FAR)
    while bound - below > 1:
        middle = np.int32((below + bound) // 2)
        within = np.int32(0)
        for column in range(len(lowest)):
            within = np.int32(within + np.int32(lowest[column] <= middle))
        if within < k:
            below = int(middle)
        else:
            bound = int(middle)
            if within <= k + 2:
                break
    return np.int32(bound)


@helper
def _select(bits: np.ndarray, lowest: np.ndarray, keys: np.ndarray, rows: np.ndarray) -> None:
    """Write the rows of the smallest distances, nearest first. `bits` is padded with FAR."""
    k, width = len(rows), len(lowest)
    table = bits.reshape(-1, width)
    lowest[:] = FAR
    for line in range(len(table)):
        for column in range(width):
            lowest[column] = min(lowest[column], table[line, column])
    bound = _bound(lowest, k)
    # Both filters write always and advance on a hit: a branch here would be mispredicted.
    columns = 0
    for column in range(width):
        hit = lowest[column] <= bound
        lowest[np.uint64(columns)] = column
        columns += hit
    found = 0
    for line in range(len(table)):
        for c in range(columns):
            at = np.uint64(line * width + lowest[c])
            keys[np.uint64(found)] = np.int64(bits[at]) << 32 | np.int64(at)
            found += bits[at] <= bound
    if found > 4 * k:  # many ties
        found = _keep_smallest(keys, found, k)
    for i in range(found):
        rank = 0
        for j in range(found):
            rank += keys[j] < keys[i]
        if rank < k:
            rows[rank] = keys[i] & 0xFFFFFFFF


@helper
def _keep_smallest(keys: np.ndarray, count: int, k: int) -> int:
    for i in range(1, count):
        key, at = keys[i], min(i, k)
        while at > 0 and keys[at - 1] > key:
            keys[at] = keys[at - 1]
            at -= 1
        keys[at] = key
    return k


@helper
def _scratch(count: int, k: int) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    width = _column_count(count, k)
    padded = (count + width - 1) // width * width
    bits = np.empty(padded, np.int32)
    bits[:] = FAR
    axes = np.empty((3, count), np.float32)
    return axes, bits, np.empty(width, np.int32), np.empty(padded + 1, np.int64)


def sample(clouds: np.ndarray, centres: np.ndarray, neighbours: np.ndarray) -> None:
    """Fill centres [B, G] and, from the same distances, neighbours [B, G, k]; k may be 0."""
    if neighbours.shape[2] or not fps_buckets.repays(clouds.shape[1], centres.shape[1]):
        _sample(clouds, centres, neighbours)
    else:
        for cloud, rows in zip(clouds, centres):
            fps_buckets.sample(cloud, rows)


@kernel
def _sample(clouds: np.ndarray, centres: np.ndarray, neighbours: np.ndarray) -> None:
    count, k = clouds.shape[1], neighbours.shape[2]
    axes, bits, lowest, keys = _scratch(count, k)
    squared, gap = bits.view(np.float32), np.empty(count, np.int32)
    for b in range(len(clouds)):
        by_axis(clouds[b], axes)
        gap[:] = FAR
        row = 0
        for g in range(centres.shape[1]):
            centres[b, g] = row
            measure(axes, clouds[b, row], squared)
            if k:
                _select(bits, lowest, keys, neighbours[b, g])
            row = farthest(bits, gap)


@kernel
def nearest(
    queries: np.ndarray,
    clouds: np.ndarray,
    start: int,
    stop: int,
    by_products: bool,
    distances: np.ndarray,
    rows: np.ndarray,
) -> None:
    """Fill distances and rows [B, Q, k] for queries `start` to `stop`, counted through B x Q."""
    axes, bits, lowest, keys = _scratch(clouds.shape[1], rows.shape[2])
    squared = bits.view(np.float32)
    for query in range(start, stop):
        b, q = divmod(query, queries.shape[1])
        if q == 0 or query == start:
            by_axis(clouds[b], axes)
        if by_products:
            measure_by_products(axes, queries[b, q], squared)
        else:
            measure(axes, queries[b, q], squared)
        _select(bits, lowest, keys, rows[b, q])
        for i in range(rows.shape[2]):
            distances[b, q, i] = squared[rows[b, q, i]]
