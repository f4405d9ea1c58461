"""Find the outliers of a cloud or a mesh: small things far from the object, and scanner filler.

The object starts as the three quarters of the points that are nearest the middle. It then takes in
whatever comes within `_GAP` of its own radius, which follows wires and poles outwards, and any
separate piece of some size. What remains, beyond 1 + `_GAP` radii, is an outlier.

Most shapes have none, and `_is_connected` shows that in a few passes, without importing SciPy.
"""

import numpy as np

from pointel.utils.arrays import components, in_blocks, row_keys

_CORE = 0.75
_GAP = 0.618  # in radii; not a round number, so that shapes on a grid do not tie with it
_SPARSE_GAP = 5  # over the root of the point count: few points leave wider gaps
_PIECE = 0.03  # of the object's cells, at a gap of one radius; it grows as the root of the gap
_SPECK = 1 / 61.8  # a piece whose RMS radius is below this fraction of its gap is a speck
_CELLS_PER_RADIUS, _DENSE_CELLS = 16.18, 32
_MIN_POINTS = 8
_FILLER_FRACTION, _FILLER_REPEATS, _FILLER_GAP = 0.02, 4, 5
_SCREEN_POINTS, _SCREEN_RATIO, _SCREEN_TRIES = 2048, 1.5, 4
_SURFACE_SCREEN_POINTS, _SURFACE_POINTS = 256, 8192
# Evenly spread numbers in [0, 1), which unlike a stride do not fall in step with scan lines.
_SPREAD = np.arange(1, _SURFACE_POINTS + 1) * np.array([[0.7548776662], [0.5698402910]]) % 1


def cloud_outliers(points: np.ndarray) -> np.ndarray | None:
    """bool [N], the outliers among finite points [N, 3], or None if there are none."""
    if len(points) <= _MIN_POINTS:
        return None
    subset = _subset(points)
    filler = _filler(points, subset)
    if filler is not None:
        rest = cloud_outliers(points[~filler])
        if rest is not None:
            filler[~filler] = rest
        return filler
    if _is_connected(subset, points):
        return None
    outliers = _detached(points, len(points), np.empty((0, 2), np.intp))
    return outliers if outliers.any() else None


def mesh_outliers(vertices: np.ndarray, faces: np.ndarray, areas: np.ndarray) -> np.ndarray | None:
    """bool [F], the faces of far specks, or None if there are none. All faces need an area."""
    used = np.zeros(len(vertices), bool)
    used[faces] = True
    corners = vertices if used.all() else vertices[used]
    surface, _ = _on_surface(vertices, faces, areas, _SURFACE_SCREEN_POINTS)
    if _is_connected(np.hstack([surface.T, _subset(corners)]), corners, len(surface)):
        return None
    surface, owners = _on_surface(vertices, faces, areas, _SURFACE_POINTS)
    faces = (np.cumsum(used) - 1 + len(surface))[faces]
    on_face = np.stack([np.arange(len(surface)), faces[owners, 0]], 1)
    edges = np.concatenate([faces[:, :2], faces[:, 1:], on_face])
    outliers = _detached(np.concatenate([surface, corners]), len(surface), edges)[faces[:, 0]]
    return outliers if outliers.any() else None


def _subset(points: np.ndarray) -> np.ndarray:
    """A limited number of the points, as columns [3, n]."""
    if len(points) > 2 * _SCREEN_POINTS:
        points = points[(_SPREAD[0, :_SCREEN_POINTS] * len(points)).astype(np.intp)]
    return points.T.copy()


def _on_surface(
    vertices: np.ndarray, faces: np.ndarray, areas: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """`count` points spread by area, and the face of each."""
    totals = np.cumsum(areas)
    owners = totals[:-1].searchsorted((np.arange(count) + 0.5) * (totals[-1] / count))
    a, b, c = vertices.take(faces[owners].T, 0)
    u, v = _SPREAD[:, :count, None]
    return a + np.sqrt(u) * (b - a + v * (c - b)), owners


def _squared_distances(columns: np.ndarray, point: np.ndarray) -> np.ndarray:
    offsets = np.subtract(columns, point[:, None], order="C")
    return np.einsum("ij,ij->j", offsets, offsets)


def _is_connected(subset: np.ndarray, points: np.ndarray, core_from: int | None = None) -> bool:
    """Whether short steps lead to the core from a point that is nearly as far out as any.

    The limits are tighter than `_GAP`, so that what passes here has no outliers in `_detached`.

    Args:
        subset: [3, n], the points to step on. Its first `core_from` columns define the core.
        points: [N, 3], all the points.
    """
    centre = subset[:, :core_from].mean(1)
    squared = _squared_distances(subset, centre)
    ordered = np.sort(squared[:core_from])
    core, tail = ordered[int(_CORE * len(ordered))], ordered[int(0.99 * len(ordered))]
    if len(points) > 2 * _SCREEN_POINTS:  # the subset lacks the outermost points
        blocks = in_blocks(points)
        outer = [b.compress(_squared_distances(b.T, centre) > tail, 0).T for b in blocks]
        subset = np.ascontiguousarray(np.hstack([subset, *outer]))
        squared = _squared_distances(subset, centre)
    enough = squared.max() / _SCREEN_RATIO**2
    if enough <= core:
        return bool(np.isfinite(enough))
    starts = np.flatnonzero(squared >= enough)
    for at in starts[squared[starts].argsort()[:_SCREEN_TRIES]]:
        while squared[at] > core:
            reach = squared[at] * (1 - 1 / _SCREEN_RATIO) ** 2
            inner = np.where(_squared_distances(subset, subset[:, at]) < reach, squared, np.inf)
            if inner.min() >= squared[at]:
                break
            at = inner.argmin()
        else:
            return True
    return False


def _filler(points: np.ndarray, subset: np.ndarray) -> np.ndarray | None:
    """The rows that a scanner wrote for its misses: 0,0,0, or wherever a pose has moved that to."""
    keys = np.sort(row_keys(subset))
    run = max(_FILLER_REPEATS - 1, int(len(keys) * _FILLER_FRACTION / 2))
    zeros = (points[:, 0] == 0).nonzero()[0]
    has_origin = len(zeros) and not points.take(zeros, 0).any(1).all()
    if not has_origin and not (keys[run:] == keys[:-run]).any():
        return None
    keys = np.concatenate([row_keys(block.T) for block in in_blocks(points)])
    _, first, inverse, counts = np.unique(
        keys, return_index=True, return_inverse=True, return_counts=True
    )
    if len(first) <= _MIN_POINTS:
        return None
    distinct = points[first]
    repeated = counts >= max(_FILLER_REPEATS * np.median(counts), _FILLER_FRACTION * len(points))
    at_origin = ~distinct.any(1)
    is_filler = repeated & at_origin
    # Files are also padded by repeating a real point, so the rest must lie apart from the object.
    for row in np.flatnonzero(repeated ^ at_origin).tolist():
        is_filler[row] = _is_isolated(distinct, row)
    return is_filler[inverse] if is_filler.any() else None


def _is_isolated(distinct: np.ndarray, row: int) -> bool:
    """Whether a point is much farther from its neighbours than they are from each other."""
    squared = _squared_distances(distinct.T, distinct[row])
    nearest = np.argpartition(squared, min(64, len(squared) - 1))[:65]
    nearest = nearest[nearest != row]
    between = np.square(distinct[nearest, None] - distinct[nearest]).sum(2)
    return squared[nearest].min() > _FILLER_GAP**2 * np.median(np.sort(between)[:, 1])


def _detached(points: np.ndarray, core_from: int, edges: np.ndarray) -> np.ndarray:
    """bool [N], the outliers. Points that `edges` connect are kept or left out together."""
    from scipy.spatial import cKDTree

    offsets = points.T.copy()
    offsets -= [[np.median(column)] for column in offsets[:, :core_from]]
    radii = np.sqrt(np.einsum("ij,ij->j", offsets, offsets))
    core = np.quantile(radii[:core_from], _CORE, method="higher") * (1 + 1e-6)
    if not 0 < core < np.inf:
        return np.zeros(len(points), bool)
    # Occupied cells measure how much there is of a thing, however densely it was sampled.
    offsets *= _CELLS_PER_RADIUS / core
    offsets.clip(-1e10, 1e10, offsets)
    cell_of, counts = _occupied_cells(offsets)
    cells = np.stack([np.bincount(cell_of, column) / counts for column in offsets], 1)
    joined = components(len(cells), cell_of[edges])
    kept = np.bincount(cell_of, radii <= core) > 0
    if kept.sum() < _MIN_POINTS * _CORE:
        return np.zeros(len(points), bool)
    while True:
        kept = np.isin(joined, joined[kept])
        distances = np.linalg.norm(cells - np.average(cells[kept], 0, counts[kept]), axis=1)
        radius, outside = distances[kept].max(), np.flatnonzero(~kept)
        reach = radius * max(_GAP, _SPARSE_GAP / np.sqrt(counts[kept].sum()))
        if (near := distances <= radius + reach).all():
            break
        gaps = cKDTree(cells[kept]).query(cells[outside])[0]
        if not (added := gaps <= reach).any():
            sizes, spreads = _clusters(cells[outside], reach)
            is_large = sizes > 2 + _PIECE * kept.sum() * np.sqrt(gaps / radius)
            added = is_large & (spreads > _SPECK * gaps)
        if not added.any():
            break
        kept[outside[added]] = True
    return ~np.isin(joined, joined[near])[cell_of]


def _occupied_cells(offsets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's unit cell [N], and each cell's point count, for `offsets` [3, N].

    Cells near the centre are counted in a dense grid, which spares sorting most of a large scan.
    """
    side = 2 * _DENSE_CELLS + 1
    numbers = []
    for block in in_blocks(offsets.T):
        x, y, z = cells = np.rint(block.T)
        dense = (x * side + y) * side + z + side**3 // 2
        numbers.append(np.where(np.abs(cells).max(0) <= _DENSE_CELLS, dense, -1).astype(np.intp))
    number = np.concatenate(numbers)
    far = np.flatnonzero(number < 0)
    number[far] = side**3 + np.unique(row_keys(np.rint(offsets[:, far])), return_inverse=True)[1]
    counts = np.bincount(number)
    return (np.cumsum(counts > 0) - 1)[number], counts[counts > 0]


def _clusters(points: np.ndarray, reach: float) -> tuple[np.ndarray, np.ndarray]:
    """The point count and RMS radius of each point's cluster, linked by steps under `reach`."""
    from scipy.spatial import cKDTree

    distances, neighbours = cKDTree(points).query(points, 16, distance_upper_bound=reach)
    found = np.isfinite(distances)
    clusters = components(len(points), np.stack([found.nonzero()[0], neighbours[found]], 1))
    sizes = np.bincount(clusters)[clusters]
    means = np.stack([np.bincount(clusters, column)[clusters] / sizes for column in points.T], 1)
    return sizes, np.sqrt(np.bincount(clusters, np.square(points - means).sum(1))[clusters] / sizes)
