"""What comparing needs of a shape, whether it is a mesh or a cloud."""

from abc import ABC, abstractmethod

import numpy as np

from pointel.io import Axis


class Surface(ABC):
    """Centred, on its principal axes, and in units of its RMS radius.

    Attributes:
        radius: that radius, in the file's units.
        axes: [3], the principal standard deviations, longest first.
        frame: [3, 3], the rotation that took rows of the file's coordinates here.
        vertices: [V, 3], the distinct points that make up the object.
        samples: [N, 3], spread evenly over it.
        up: the file's axis that points up.
        in_metres: whether the file's format declares metres.
    """

    vertices: np.ndarray
    samples: np.ndarray
    up: Axis = "z"
    in_metres = False

    def __init__(self, covariance: np.ndarray) -> None:
        variances, directions = np.linalg.eigh(covariance)
        self.radius = float(np.sqrt(variances.sum())) or 1.0
        self.axes = np.sqrt(variances[::-1].clip(0)) / self.radius
        self.frame = directions[:, ::-1] * [1, 1, -np.sign(np.linalg.det(directions))]

    def heights(self) -> np.ndarray:
        """How far it reaches below and above its centre."""
        heights = self.vertices @ self.frame["xyz".index(self.up)]
        return np.array([heights.min(), heights.max()])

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

    @property
    def sketch(self) -> np.ndarray:
        """[N, 3]: a few thousand samples at most."""
        return self.samples

    @abstractmethod
    def offsets(self, points: np.ndarray) -> np.ndarray:
        """[N, 3]: each point minus its closest point on the surface."""


def spread(count: int, total: int) -> np.ndarray:
    """`count` indices below `total`, of which any first few are spread evenly too."""
    return (np.arange(1, count + 1) * 0.6180339887498949 % 1 * total).astype(int)


def float_step(points: np.ndarray, kind: type[np.floating]) -> float:
    """The spacing of a type's values around the points, if they were stored as that type."""
    with np.errstate(over="ignore"):
        fits = (points.astype(kind) == points).all()
    return float(np.finfo(kind).eps) * float(np.abs(points).max()) if fits else 0.0


def lengths(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("...i,...i->...", vectors, vectors))
