"""For each of millions of points, the closest of a few thousand: exact, in linear time.

Space is cut into cells. The first point in a cell lists the anchors that could be closest to
anywhere in it, which are few, and later ones search that list alone.
"""

import numpy as np

from pointel.kernels.cpu.parallel import parallel_for
from pointel.kernels.cpu.simd import helper, kernel

_POINTS_PER_CELL, _MOST_CELLS = 16, 1 << 19


def closest(points: np.ndarray, anchors: np.ndarray) -> np.ndarray:
    """int32 [M]: rows of anchors [N, 3], for float64 points [M, 3]; -1 where one is not finite."""
    low, extent = anchors.min(0), np.ptp(anchors, axis=0)
    longest = extent.max() or 1.0
    # The anchors are a sample, so the other points reach a little past them.
    low, extent = low - 0.02 * longest, extent / longest + 0.04
    side = (extent.prod() / np.clip(len(points) / _POINTS_PER_CELL, 1, _MOST_CELLS)) ** (1 / 3)
    cells, scale = np.ceil(extent / side).astype(np.int64), 1 / (side * longest)
    placed = np.ascontiguousarray((anchors - low).T * scale)
    given, rows = np.ascontiguousarray(points, np.float64), np.empty(len(points), np.int32)
    parallel_for(
        lambda _, some: _search(given[some], low, scale, cells, placed, rows[some]), len(rows)
    )
    return rows


@helper
def _measure(anchors: np.ndarray, x: float, y: float, z: float, squared: np.ndarray) -> float:
    for i in range(len(squared)):
        squared[i] = (anchors[0, i] - x) ** 2 + (anchors[1, i] - y) ** 2 + (anchors[2, i] - z) ** 2
    # As integers the squares order alike, and their minimum vectorises.
    bits, least = squared.view(np.int64), np.int64(0x7FFFFFFFFFFFFFFF)
    for i in range(len(bits)):
        least = min(least, bits[i])
    return np.int64(least).view(np.float64)  # type: ignore[return-value]


@kernel
def _search(
    points: np.ndarray,
    low: np.ndarray,
    scale: float,
    cells: np.ndarray,
    anchors: np.ndarray,
    rows: np.ndarray,
) -> None:
    count = anchors.shape[1]
    spans, squared = np.zeros((cells.prod(), 2), np.int64), np.empty(count)
    listed, used, start = np.empty(64 * count, np.int32), 0, 0
    while True:
        start, used = _fill(
            points, start, low, scale, cells, anchors, spans, squared, listed, used, rows
        )
        if start == len(points):
            return
        listed = np.concatenate((listed, np.empty_like(listed)))


@helper
def _fill(
    points: np.ndarray,
    start: int,
    low: np.ndarray,
    scale: float,
    cells: np.ndarray,
    anchors: np.ndarray,
    spans: np.ndarray,
    squared: np.ndarray,
    listed: np.ndarray,
    used: int,
    rows: np.ndarray,
) -> tuple[int, int]:
    """Goes on until `listed` is full. Returns the next point, and how much of it is used."""
    for p in range(start, len(points)):
        x, y = (points[p, 0] - low[0]) * scale, (points[p, 1] - low[1]) * scale
        z = (points[p, 2] - low[2]) * scale
        if not (0 <= x < cells[0] and 0 <= y < cells[1] and 0 <= z < cells[2]):
            _measure(anchors, x, y, z, squared)
            rows[p] = squared.argmin() if np.isfinite(points[p]).all() else -1
            continue
        cell = (int(x) * cells[1] + int(y)) * cells[2] + int(z)
        if not spans[cell, 1]:
            if used + len(squared) >= len(listed):
                return p, used
            least = _measure(anchors, int(x) + 0.5, int(y) + 0.5, int(z) + 0.5, squared)
            reach = (least**0.5 + 1.7321) ** 2  # plus a cell's diagonal
            spans[cell, 0] = used
            for i in range(len(squared)):
                if squared[i] <= reach:
                    listed[used] = i
                    used += 1
            spans[cell, 1] = used
        best, row = np.inf, 0
        for at in range(spans[cell, 0], spans[cell, 1]):
            a = np.uint32(listed[np.uint64(at)])
            gap = (anchors[0, a] - x) ** 2 + (anchors[1, a] - y) ** 2 + (anchors[2, a] - z) ** 2
            row = int(a) if gap < best else row
            best = min(best, gap)
        rows[p] = row
    return len(points), used
