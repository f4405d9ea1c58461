"""Compare two samplings of a surface far more finely than the spacing of their points.

Each point gets a tangent plane. Points of another cloud must lie as close to those planes as
points of this one that were held out.
"""

import numpy as np

from pointel.searching.geometry.surface import lengths

_MAX_POINTS = 8192
_NEIGHBOURS, _PLANES_TRIED = 10, 4
_FIRST, _SECOND = np.triu_indices(6, 1)
_MIN_HELD_OUT = 120
_MAX_ROUGHNESS = 0.1  # of the spacing; points that fill a volume have 0.2
_STANDARD_ERRORS = 3.5


class TangentPlanes:
    """Of a cloud whose points [N, 3] are in random order.

    Attributes:
        is_surface: whether there are enough points, and they lie on a smooth surface.
    """

    def __init__(self, points: np.ndarray) -> None:
        from scipy.spatial import cKDTree

        points = points[:_MAX_POINTS]
        held_out, self._points = np.split(points, [len(points) // 4])
        self.is_surface = len(held_out) >= _MIN_HELD_OUT
        if not self.is_surface:
            return
        self._tree = cKDTree(self._points, balanced_tree=False)
        distances, near = self._tree.query(self._points, _NEIGHBOURS + 1)
        spacing = float(np.median(distances[:, 1]))
        spokes = (self._points.take(near[:, 1:], 0) - self._points[:, None]) / spacing
        self._normals = _consensus_normals(spokes.astype(np.float32))
        self._own = np.sort(lengths(self.offsets(held_out)))
        self.roughness = float(np.median(self._own))
        self.is_surface = self.roughness < _MAX_ROUGHNESS * spacing

    def offsets(self, points: np.ndarray) -> np.ndarray:
        """[N, 3], from the closest plane among those of the nearest few points."""
        near = self._tree.query(points, _PLANES_TRIED)[1]
        normals = self._normals.take(near, 0)
        heights = np.einsum("nki,nki->nk", points[:, None] - self._points.take(near, 0), normals)
        closest = np.arange(len(points)), np.abs(heights).argmin(1)
        return normals[closest] * heights[closest][:, None]

    def distance(self, points: np.ndarray) -> float:
        """How much farther from the planes `points` lie than sampling explains.

        It is the least shift that makes their distances pass a one-sided Kolmogorov-Smirnov test
        against those of the held-out points.
        """
        others = np.sort(lengths(self.offsets(points[: 2 * len(self._own)])))
        levels = np.linspace(0.1, 0.99, 90)
        variance = levels * (1 - levels) * (1 / len(self._own) + 1 / len(others))
        lowered = (levels - _STANDARD_ERRORS * np.sqrt(variance) - 0.005).clip(0)
        own = self._own[(levels * len(self._own)).astype(int)]
        return float((others[(lowered * len(others)).astype(int)] - own).max().clip(0))


def _consensus_normals(spokes: np.ndarray) -> np.ndarray:
    """[N, 3], from the offsets [N, K, 3] of each point's neighbours, in units of the spacing.

    A least-squares plane would mix the two sides of a thin wall. So, as in RANSAC, each pair of
    near neighbours proposes a plane, and the one that most neighbours lie on wins.
    """
    normals = np.cross(spokes[:, _FIRST], spokes[:, _SECOND])
    sizes = lengths(normals)
    normals /= sizes[..., None] + 1e-20
    support = (1 / (np.square(normals @ spokes.swapaxes(1, 2)) + 1e-3)).sum(2) * (sizes > 1e-3)
    return normals[np.arange(len(spokes)), support.argmax(1)]
