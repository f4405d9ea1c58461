"""Exact distances from points to a triangle mesh, on NumPy arrays."""

import numpy as np

from pointel.kernels import dispatch
from pointel.utils.arrays import in_blocks

_GROUP, _PAIRS_AT_ONCE = 16, 1 << 19  # of the plain form


class TriangleTree:
    """A mesh, arranged for closest-point queries.

    Args:
        corners: finite float64 [F, 3, 3]. Triangles may be degenerate.
        normals: float64 [F, 3], of unit length by the right-hand rule, or zero if degenerate.
    """

    def __init__(self, corners: np.ndarray, normals: np.ndarray) -> None:
        from scipy.spatial import cKDTree

        # A balanced k-d tree's order puts neighbours side by side, in halves of halves.
        self._order = cKDTree(corners[:, 0] + corners[:, 1] + corners[:, 2], 4).indices
        self._corners, self._normals = corners.take(self._order, 0), normals.take(self._order, 0)
        self._kernels = dispatch.load("triangles")
        self._nodes = self._kernels.build(self._corners) if self._kernels else ()

    def query(
        self, points: np.ndarray, facing: np.ndarray | None = None, min_cosine: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray]:
        """The closest point on the mesh to each of `points`, float64 [N, 3].

        Args:
            facing: unit vectors [N, 3].
            min_cosine: a triangle counts only if its normal, or the opposite, has at least this
                cosine with the point's `facing`.

        Returns:
            Each point's offset [N, 3] from its closest point, and the triangle [N] that this lies
            on. Where no triangle counts, the offset is infinite.
        """
        points = np.ascontiguousarray(points, np.float64)
        facing = points if facing is None else np.ascontiguousarray(facing, np.float64)
        query = self._kernels.query if self._kernels else plain_query
        offsets, faces = query(
            points, facing, float(min_cosine), self._corners, self._normals, *self._nodes
        )
        return offsets, self._order[faces]


def plain_query(
    points: np.ndarray,
    facing: np.ndarray,
    min_cosine: float,
    corners: np.ndarray,
    normals: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """`TriangleTree.query` in NumPy, with one level of boxes around runs of triangles."""
    groups = np.arange(-(-len(corners) // _GROUP) * _GROUP).reshape(-1, _GROUP)
    groups = groups.clip(max=len(corners) - 1)
    low, high = corners[groups].min((1, 2)), corners[groups].max((1, 2))
    offsets, faces = np.full((len(points), 3), np.inf), np.full(len(points), -1)
    for rows in in_blocks(np.arange(len(points)), _PAIRS_AT_ONCE // len(groups) + 1):
        some = points[rows, None]
        bounds = np.square(np.maximum(low - some, some - high).clip(0)).sum(2)
        best = np.full(len(rows), np.inf)
        # Each point takes its nearest box that is left, until none can hold anything closer.
        while len(active := np.flatnonzero(bounds.min(1) < best)):
            nearest = bounds[active].argmin(1)
            bounds[active, nearest] = np.inf
            tried = groups[nearest]
            own = _from_triangles(some[active, None] - corners[tried], normals[tried])
            cosines = np.abs(_dot(normals[tried], facing[rows[active], None]))
            squares = np.where(cosines < min_cosine, np.inf, _dot(own, own))
            better = np.flatnonzero(squares.min(1) < best[active])
            winners, improved = (better, squares[better].argmin(1)), active[better]
            best[improved] = squares[winners]
            offsets[rows[improved]], faces[rows[improved]] = own[winners], tried[winners]
    return offsets, faces


def _dot(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    return np.einsum("...i,...i->...", a, b)


def _from_triangles(spokes: np.ndarray, normals: np.ndarray) -> np.ndarray:
    """Points' offsets [..., 3] from triangles, given those [..., 3, 3] from their corners."""
    following = np.roll(spokes, -1, -2)
    edges = spokes - following
    along = (_dot(spokes, edges) / (_dot(edges, edges) + 1e-300)).clip(0, 1)
    from_edges = spokes - along[..., None] * edges
    nearest = _dot(from_edges, from_edges).argmin(-1)[..., None, None]
    is_above = (_dot(np.cross(spokes, following), normals[..., None, :]) > 0).all(-1, keepdims=True)
    from_plane = _dot(spokes[..., 0, :], normals)[..., None] * normals
    return np.where(is_above, from_plane, np.take_along_axis(from_edges, nearest, -2)[..., 0, :])
