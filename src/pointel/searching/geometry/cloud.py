"""A point cloud as a `Surface`."""

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from pointel.data.fingerprint import rounding_step
from pointel.searching.geometry.planes import TangentPlanes
from pointel.searching.geometry.surface import Surface, float_step, spread
from pointel.utils.arrays import in_blocks, row_keys

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

MAX_SKETCH = 8192
_MAX_SORTED = 1 << 15
_MAX_ROUNDING = 0.03  # of the radius; a coarser grid is the shape's design


class Cloud(Surface):
    """Its samples are in the order of a hash, so that the first few are a random choice.

    Attributes:
        count: of its points.
    """

    def __init__(self, points: np.ndarray) -> None:
        # Sorting a large scan would take longer than reading it, so that waits for a comparison.
        self._is_distinct = len(points) <= _MAX_SORTED
        points = _distinct(points) if self._is_distinct else points
        self.count, self._points = len(points), points
        blocks = [block - points[0] for block in in_blocks(points)]
        mean = sum(np.ones(len(block)) @ block for block in blocks) / len(points)
        super().__init__(sum(b.T @ b for b in blocks) / len(points) - np.outer(mean, mean))
        self._centre = points[0] + mean

    @cached_property
    def samples(self) -> np.ndarray:  # type: ignore[override]
        return self._in_frame(self._points if self._is_distinct else _distinct(self._points))

    @property
    def vertices(self) -> np.ndarray:  # type: ignore[override]
        return self.samples

    @property
    def sketch(self) -> np.ndarray:
        if self.count <= MAX_SKETCH:
            return self.samples
        return self._in_frame(self._points.take(spread(MAX_SKETCH, self.count), 0))

    def _in_frame(self, points: np.ndarray) -> np.ndarray:
        return (points - self._centre) @ (self.frame / self.radius)

    @property
    def nbytes(self) -> int:
        return 7 * self._points.nbytes

    @property
    def features(self) -> np.ndarray:
        return self.samples

    @cached_property
    def rounding(self) -> float:
        stored = self._points[spread(256, self.count)]
        steps = [float_step(stored, kind) for kind in (np.float16, np.float32)]
        error = 0.87 * max(*steps, rounding_step(stored[:32])) / self.radius + 1e-6
        return float(error) if error < _MAX_ROUNDING else 0.0

    @cached_property
    def tree(self) -> "cKDTree":
        from scipy.spatial import cKDTree

        return cKDTree(self.samples, balanced_tree=False)

    @cached_property
    def gap(self) -> float:
        """How far a point of the scanned surface may lie from the nearest point of the cloud."""
        spacings = self.tree.query(self.samples[:1024], [2])[0]
        return 2.5 * float(np.quantile(spacings, 0.995))

    @cached_property
    def planes(self) -> TangentPlanes:
        return TangentPlanes(self.samples)

    def offsets(self, points: np.ndarray) -> np.ndarray:
        return points - self.samples.take(self.tree.query(points)[1], 0)


def _distinct(points: np.ndarray) -> np.ndarray:
    return points.take(np.unique(row_keys(points.T), return_index=True)[1], 0)
