"""A mesh or a cloud in its principal frame, with what comparing it needs."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from pointel.data.fingerprint import rounding_step
from pointel.data.preprocess import Inliers
from pointel.io import Shape
from pointel.searching.geometry.facets import facet_errors
from pointel.utils.arrays import row_keys

if TYPE_CHECKING:
    from scipy.spatial import cKDTree

    from pointel.ops.triangles import TriangleTree
    from pointel.searching.geometry.planes import TangentPlanes

_SAMPLES = 1024
# The R2 sequence (Roberts 2018): any run of it covers the unit square evenly.
_SQUARE = np.arange(1, _SAMPLES + 1)[:, None] * np.array([0.7548776662, 0.5698402910]) % 1
_WEIGHTS = np.diff(np.sort(_SQUARE), prepend=0, append=1)  # barycentric
_SLIVER = 1e-5  # of the radius; the normal of a thinner triangle is mostly rounding
_MAX_FACET_ERROR = 0.055  # of the middle axis: a cylinder with twelve sides has this much
_MAX_ROUNDING = 0.03  # of the radius; a coarser grid is the shape's design


class Probes(NamedTuple):
    """Points [N, 3] on a mesh, and the face [N] that each lies on."""

    points: np.ndarray
    faces: np.ndarray


class Surface(ABC):
    """Centred, on its principal axes, and in units of its RMS radius.

    Attributes:
        radius: that radius, in the file's units.
        axes: [3], the principal standard deviations, longest first.
        frame: [3, 3], the rotation that took rows of the file's coordinates here.
        vertices: [V, 3], the distinct points that make up the object.
        samples: [N, 3], spread evenly over it.
    """

    vertices: np.ndarray
    samples: np.ndarray

    def __init__(self, covariance: np.ndarray) -> None:
        variances, directions = np.linalg.eigh(covariance)
        self.radius = float(np.sqrt(variances.sum())) or 1.0
        self.axes = np.sqrt(variances[::-1].clip(0)) / self.radius
        self.frame = directions[:, ::-1] * [1, 1, -np.sign(np.linalg.det(directions))]

    @property
    @abstractmethod
    def nbytes(self) -> int:
        """About how much memory it takes once it has been compared."""

    @property
    @abstractmethod
    def rounding(self) -> float:
        """How far storing its coordinates may have moved a point."""

    @property
    @abstractmethod
    def features(self) -> np.ndarray:
        """[N, 3]: points of which some lie on every feature, however small."""

    @abstractmethod
    def offsets(self, points: np.ndarray) -> np.ndarray:
        """[N, 3]: each point minus its closest point on the surface."""


class Mesh(Surface):
    """Its moments are integrals over its triangles, so they do not depend on the meshing."""

    def __init__(self, vertices: np.ndarray, faces: np.ndarray) -> None:
        if not (finite := np.isfinite(vertices)).all():
            faces = faces[finite.all(1)[faces].all(1)]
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
        self._centre, self._weights = origin + mean, weights
        self.areas = areas / (2 * self.radius**2)
        self.corners = ((corners - mean).reshape(-1, 3) @ (self.frame / self.radius)).reshape(
            -1, 3, 3
        )
        cuts = (np.arange(_SAMPLES) + 0.5) / _SAMPLES
        self._sampled = np.cumsum(weights).searchsorted(cuts)
        self.samples = np.einsum("ij,ijk->ik", _WEIGHTS, self.corners.take(self._sampled, 0))

    @property
    def nbytes(self) -> int:
        return 6 * self.corners.nbytes + 4 * self.samples.nbytes

    @cached_property
    def rounding(self) -> float:
        return 2.0**-23 * float(np.abs(self._centre).max() / self.radius + 4)  # of float32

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
        from pointel.ops.triangles import TriangleTree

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


class Cloud(Surface):
    """Its points are in the order of a hash, so that the first few are a random sample."""

    def __init__(self, points: np.ndarray) -> None:
        points = points.take(np.unique(row_keys(points.T), return_index=True)[1], 0)
        self._stored = points[:256].copy()
        offsets = points - points[0]
        offsets -= np.ones(len(points)) @ offsets / len(points)
        super().__init__(offsets.T @ offsets / len(points))
        self.samples = self.vertices = offsets @ (self.frame / self.radius)

    @property
    def nbytes(self) -> int:
        return 6 * self.samples.nbytes

    @property
    def features(self) -> np.ndarray:
        return self.samples

    @cached_property
    def rounding(self) -> float:
        with np.errstate(over="ignore"):
            is_half = (self._stored.astype(np.float16) == self._stored).all()
        step = np.abs(self._stored).max() * (2.0**-10 if is_half else 2.0**-23)
        error = 0.87 * max(step, rounding_step(self._stored[:32])) / self.radius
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
    def planes(self) -> "TangentPlanes":
        from pointel.searching.geometry.planes import TangentPlanes

        return TangentPlanes(self.samples)

    def offsets(self, points: np.ndarray) -> np.ndarray:
        return points - self.samples.take(self.tree.query(points)[1], 0)


def surface_of(shape: Shape, inliers: Inliers) -> Surface:
    """Of a Cartesian shape. A cloud loses its outliers, and a mesh keeps even its smallest part."""
    points = np.asarray(shape.points, np.float64)
    if inliers.areas is not None:
        assert shape.faces is not None
        return Mesh(points, shape.faces)
    return Cloud(points if inliers.indices is None else points.take(inliers.indices, 0))


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
