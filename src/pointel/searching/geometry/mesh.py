"""A triangle mesh as a `Surface`."""

from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pointel.searching.geometry.facets import facet_errors
from pointel.searching.geometry.surface import Surface, float_step, lengths, spread
from pointel.utils.arrays import row_keys

if TYPE_CHECKING:
    from pointel.ops.triangles import TriangleTree

_SAMPLES = 1024
# The R2 sequence (Roberts 2018): any run of it covers the unit square evenly.
_SQUARE = np.arange(1, _SAMPLES + 1)[:, None] * np.array([0.7548776662, 0.5698402910]) % 1
_WEIGHTS = np.diff(np.sort(_SQUARE), prepend=0, append=1)  # barycentric
_SLIVER = 1e-5  # of the radius; the normal of a thinner triangle is mostly rounding
_MAX_FACET_ERROR = 0.055  # of the middle axis: a cylinder with twelve sides has this much


class Probes(NamedTuple):
    """Points [N, 3] on a mesh, and the face [N] that each lies on."""

    points: np.ndarray
    faces: np.ndarray


class Mesh(Surface):
    """Its moments are integrals over its triangles, so they do not depend on the meshing."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        self._stored, self._faces = vertices, faces
        origin = vertices[faces[0, 0]]
        corners = vertices.take(faces, 0) - origin
        a, b, c = corners.swapaxes(0, 1)
        self._crosses = np.cross(b - a, c - a)
        areas = lengths(self._crosses)
        weights, sums = areas / areas.sum(), a + b + c
        mean = weights @ sums / 3
        moments = sum((each.T * weights) @ each for each in (a, b, c, sums)) / 12
        super().__init__(moments - np.outer(mean, mean))
        self.areas = areas / (2 * self.radius**2)
        in_frame = (corners - mean).reshape(-1, 3) @ (self.frame / self.radius)
        self.corners = in_frame.reshape(-1, 3, 3)
        cuts = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
        self._sampled = np.cumsum(weights).searchsorted(cuts)
        self.samples = np.einsum("ij,ijk->ik", _WEIGHTS, self.corners.take(self._sampled, 0))

    @property
    def nbytes(self) -> int:
        return 6 * self.corners.nbytes + 4 * self.samples.nbytes

    @cached_property
    def rounding(self) -> float:
        stored = self._stored[self._faces[spread(64, len(self._faces)), 0]]
        return float_step(stored, np.float32) / self.radius + 1e-6

    @cached_property
    def normals(self) -> np.ndarray:
        """[F, 3], of unit length, or zero for a face without area."""
        return self._crosses @ self.frame / (lengths(self._crosses)[:, None] + 1e-300)

    @cached_property
    def facet_errors(self) -> np.ndarray:
        """[F]: how far each face may lie from the curved surface that it stands for."""
        solid = self._solid
        errors = np.zeros(len(self.corners))
        errors[solid] = facet_errors(
            self._keys[solid], self._edges[solid], self.normals[solid], self.areas[solid]
        )
        return errors.clip(max=_MAX_FACET_ERROR * self.axes[1])

    @cached_property
    def probes(self) -> Probes:
        """The vertices, two points of every triangle, and the samples, for large triangles."""
        solid = self._solid
        corners, longest = self.corners[solid], self._edges[solid].argmax(1)
        sums = corners[:, 0] + corners[:, 1] + corners[:, 2]
        midpoints = (sums - corners[np.arange(len(solid)), longest - 1]) / 2
        return Probes(
            np.concatenate([self.vertices, midpoints, sums / 3, self.samples]),
            np.concatenate([self._distinct // 3, solid, solid, self._sampled]),
        )

    @property
    def features(self) -> np.ndarray:
        return self.probes.points[:-_SAMPLES]

    @cached_property
    def vertices(self) -> np.ndarray:  # type: ignore[override]
        return self.corners.reshape(-1, 3)[self._distinct]

    @cached_property
    def tree(self) -> "TriangleTree":
        from pointel.ops.triangles import TriangleTree  # its package imports torch

        return TriangleTree(self.corners, self.normals * (self.areas > 1e-12)[:, None])

    def offsets(self, points: np.ndarray) -> np.ndarray:
        return self.tree.query(points)[0]

    @cached_property
    def _edges(self) -> np.ndarray:
        """[F, 3]: the length from each corner to the next."""
        return lengths(self.corners - self.corners[:, [1, 2, 0]])

    @cached_property
    def _solid(self) -> np.ndarray:
        """The faces that are no slivers, which one exporter keeps and another drops."""
        heights = 2 * self.areas / (self._edges.max(1) + 1e-300)
        return np.flatnonzero(heights >= min(_SLIVER, heights.max()))

    @cached_property
    def _keys(self) -> np.ndarray:
        """[F, 3], equal for corners that coincide: an STL file does not say which they are."""
        return row_keys(self._stored.T)[self._faces]

    @cached_property
    def _distinct(self) -> np.ndarray:
        """For each vertex, one of its indices among all corners."""
        first = np.unique(self._keys[self._solid], return_index=True)[1]
        return self._solid[first // 3] * 3 + first % 3
