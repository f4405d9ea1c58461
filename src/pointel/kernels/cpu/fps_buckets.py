"""Exact farthest-point sampling of a large cloud, which skips what a new centre cannot reach.

The cloud is sorted into the leaves of a k-d tree. A bucket is measured only if the new centre is
nearer to its box than its widest gap. Rounding is monotonic and boxes are measured with the points'
own arithmetic, so the rows are those of brute force. The tree bears on the speed alone.
"""

import numpy as np

from pointel.kernels.cpu.distances import FAR, farthest, measure
from pointel.kernels.cpu.simd import kernel

_BUCKET_POINTS = 512
_PROBES_IN_BUCKET = 8
_PADDING = 64  # whole vectors, since a loop's scalar tail would cost as much as the rest
_ROWS_AT_ONCE = 256


def repays(points: int, centres: int) -> bool:
    """Whether sorting costs less than it saves."""
    return points >= 16384 and centres >= 256


def sample(cloud: np.ndarray, centres: np.ndarray) -> None:
    """Fill centres [G] with rows of a finite float32 cloud [N, 3]."""
    depth = (len(cloud) // _BUCKET_POINTS // 2).bit_length()
    leaves = _leaves(cloud, *_tree(cloud, depth), depth)
    sizes = np.bincount(leaves, minlength=1 << depth)
    starts = np.append(0, np.cumsum(-(-sizes // _PADDING) * _PADDING))
    # Padding has a gap of 0 and comes last, so it is never the farthest.
    axes, (rows, gaps) = np.zeros(3 * starts[-1], np.float32), np.zeros((2, starts[-1]), np.int32)
    low, high = (np.full((3, len(sizes)), end, np.float32) for end in (np.inf, -np.inf))
    _sort(cloud, leaves, starts, starts[:-1].copy(), axes, rows, gaps, low, high)
    best = np.where(sizes > 0, np.int64(FAR) << 32, -1)
    _sample(cloud, starts, axes, rows, gaps, low, high, best, centres)


def _tree(cloud: np.ndarray, depth: int) -> tuple[np.ndarray, np.ndarray]:
    """The axis and the position of each node's cut, in heap order from node 1.

    Medians follow the cloud's density, where a grid would be stretched by one far outlier.
    """
    scattered = np.arange(_PROBES_IN_BUCKET << depth) * 2654435761 % len(cloud)
    probes = cloud[scattered].T.astype(np.float64, order="C")
    axes, cuts = np.zeros(1 << depth, np.uint32), np.zeros(1 << depth, np.float32)
    for level in range(depth):
        nodes = np.arange(1 << level)
        groups = probes.reshape(3, len(nodes), -1)
        axis, size = groups.var(2).argmax(0), groups.shape[2]
        order = groups[axis, nodes].argpartition(size // 2) + size * nodes[:, None]
        probes = probes.take(order.ravel(), 1)
        axes[len(nodes) + nodes] = axis
        cuts[len(nodes) + nodes] = probes[axis, size * nodes + size // 2]
    return axes, cuts


@kernel
def _leaves(cloud: np.ndarray, axes: np.ndarray, cuts: np.ndarray, depth: int) -> np.ndarray:
    leaves = np.empty(len(cloud), np.int64)
    # A level at a time for many rows, so that their look-ups overlap.
    for start in range(0, len(cloud), _ROWS_AT_ONCE):
        points, nodes = cloud[start : start + _ROWS_AT_ONCE], leaves[start : start + _ROWS_AT_ONCE]
        nodes[:] = 1
        for _ in range(depth):
            for i in range(len(nodes)):
                node = np.uint64(nodes[i])
                nodes[i] += nodes[i] + (points[i, axes[node]] >= cuts[node])
        for i in range(len(nodes)):
            nodes[i] -= len(cuts)
    return leaves


@kernel
def _sort(
    cloud: np.ndarray,
    leaves: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    axes: np.ndarray,
    rows: np.ndarray,
    gaps: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> None:
    """Give each bucket its rows in order, their coordinates [3, size] and its box."""
    for row in range(len(cloud)):
        bucket = np.uint64(leaves[row])
        start, at = starts[bucket], ends[bucket]
        size = starts[bucket + np.uint64(1)] - start
        rows[np.uint64(at)], ends[bucket] = row, at + 1
        for axis in range(3):
            value = cloud[row, axis]
            axes[np.uint64(2 * start + axis * size + at)] = value
            low[axis, bucket] = min(low[axis, bucket], value)
            high[axis, bucket] = max(high[axis, bucket], value)
    for start, end in zip(starts, ends):
        gaps[start:end] = FAR


@kernel
def _sample(
    cloud: np.ndarray,
    starts: np.ndarray,
    axes: np.ndarray,
    rows: np.ndarray,
    gaps: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
    best: np.ndarray,
    centres: np.ndarray,
) -> None:
    """`best` has each bucket's widest gap in its upper half, and FAR minus that row below."""
    closest = np.empty((3, len(best)), np.float32)
    to_box, to_point = np.empty(len(best), np.int32), np.empty(len(rows), np.int32)
    box_squared, point_squared = to_box.view(np.float32), to_point.view(np.float32)
    row = 0
    for g in range(len(centres)):
        centres[g], centre = row, cloud[row]
        for axis in range(3):
            value = centre[axis]
            for bucket in range(len(best)):
                closest[axis, bucket] = min(max(value, low[axis, bucket]), high[axis, bucket])
        measure(closest, centre, box_squared)
        for bucket in range(len(best)):
            if to_box[bucket] < best[bucket] >> 32:
                start, stop = starts[bucket], starts[bucket + 1]
                measure(axes[3 * start : 3 * stop].reshape(3, stop - start), centre, point_squared)
                at = start + farthest(to_point, gaps[start:stop])
                best[bucket] = np.int64(gaps[at]) << 32 | FAR - rows[at]
        widest = 0
        for bucket in range(len(best)):
            widest = max(widest, best[bucket])
        row = int(FAR - (widest & FAR))
