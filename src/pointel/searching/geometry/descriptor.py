"""A few numbers that an index stores for each shape, from which its possible copies are found.

They do not depend on position, rotation, mirroring or meshing. Each comes with its uncertainty,
which is small for a mesh and larger for a cloud.
"""

import math
from typing import NamedTuple

import numpy as np

from pointel.data.fingerprint import FINGERPRINT, MIN_THICKNESS, power_spectrum
from pointel.data.preprocess import Inliers
from pointel.errors import PointelError
from pointel.io import Shape
from pointel.searching.geometry.cloud import MAX_SKETCH, Cloud
from pointel.searching.geometry.mesh import Mesh
from pointel.searching.geometry.surface import Surface, lengths

# Lengths are in units of the RMS radius. A record of zeros stands for a shape not yet described.
DESCRIPTOR = np.dtype(
    [
        ("log_radius", "<f4"),
        ("count", "<f4"),  # of a cloud's points; 0 for a mesh
        ("in_metres", "<f4"),
        ("facet_error", "<f4"),
        ("reach", "<f4"),  # of a mesh's farthest vertex from its centre; 0 for a cloud
        ("axes", "<f4", 3),
        ("axis_errors", "<f4", 3),  # standard errors, from sampling
        ("spectrum", FINGERPRINT["spectrum"]),
    ]
)
DEFAULT_TOLERANCE = "0.25%"
_MAX_FACES = 50_000  # a mesh with more is taken to be smooth
_STANDARD_ERRORS = 4
_MESH_SPECTRUM_ERROR, _CLOUD_SPECTRUM_ERROR = 0.2, 5.5  # the second is over the root of the count


class Tolerance(NamedTuple):
    """How far apart two surfaces may lie: a fraction of their size, or a distance."""

    value: float
    is_relative: bool

    @classmethod
    def parse(cls, given: float | str | None) -> "Tolerance":
        text = str(DEFAULT_TOLERANCE if given is None else given).strip()
        try:
            value = float(text.removesuffix("%"))
        except ValueError:
            value = math.nan
        if not 0 <= value < math.inf:
            raise PointelError(
                f"--tolerance is {given!r}; give a distance in the files' units, such as 0.1, or "
                "a percentage of each shape's size, such as 1%"
            )
        return cls(value / 100, True) if text.endswith("%") else cls(value, False)

    def of(self, records: np.ndarray) -> np.ndarray:
        """In units of each shape's radius."""
        if not self.is_relative:
            return self.value * np.exp(-records["log_radius"].astype(float))
        # This is about the geometric mean of length, width and height. Against the length alone,
        # all sections of a long beam would be the same, and all thicknesses of a sheet.
        return self.value * 2.7 * np.cbrt(records["axes"].clip(0.002).prod(-1), dtype=float)


def surface_of(shape: Shape, inliers: Inliers) -> Surface:
    """Of a Cartesian shape. A cloud loses its outliers, and a mesh keeps even its smallest part."""
    points, faces, indices = np.asarray(shape.points, np.float64), shape.faces, inliers.indices
    surface: Surface
    if inliers.areas is None or faces is None:
        surface = Cloud(points if indices is None else points.take(indices, 0))
    else:
        if len(inliers.areas) < len(faces):  # some vertices may be no-data values
            kept = points.take(faces[indices].ravel(), 0)
            with np.errstate(all="ignore"):
                is_near = lengths(points - kept[0]) <= 100 * lengths(kept - kept[0]).max()
            faces = faces if is_near.all() else faces[is_near[faces].all(1)]
        surface = Mesh(points, faces)
    surface.up, surface.in_metres = shape.up, (shape.path or "").lower().endswith((".glb", ".gltf"))
    return surface


def describe(shape: Shape, inliers: Inliers) -> np.ndarray:
    """A `DESCRIPTOR` record of a Cartesian shape."""
    return describe_surface(surface_of(shape, inliers))


def describe_surface(surface: Surface) -> np.ndarray:
    points, count, facet_error = surface.sketch, 0, 0.0
    errors = np.full(3, surface.rounding if isinstance(surface, Mesh) else 0.0)
    if isinstance(surface, Cloud):
        count, squares = surface.count, np.square(points.T, order="C")
        errors = squares.std(1) / (2 * surface.axes * count**0.5 + 1e-12)
    elif isinstance(surface, Mesh) and len(surface.corners) <= _MAX_FACES:
        facet_error = surface.facet_errors.max()
    reach = lengths(surface.corners).max() if isinstance(surface, Mesh) else 0
    spectrum = power_spectrum(points, np.ones(len(points)))[2]
    sizes = np.log(surface.radius), count, surface.in_metres, facet_error, reach
    return np.array((*sizes, surface.axes, errors, spectrum), DESCRIPTOR)


def is_described(records: np.ndarray) -> np.ndarray:
    return records["axes"][..., 0] > 0


def scaled(records: np.ndarray, scale: float | np.ndarray) -> np.ndarray:
    """The records of the same shapes at another size."""
    records = np.array(records)
    records["log_radius"] += np.log(scale)
    return records


def mismatch(
    references: np.ndarray, others: np.ndarray, tolerance: Tolerance, any_size: bool = False
) -> np.ndarray:
    """How unlike pairs of records are. Above 1, the shapes cannot be copies of each other."""
    log_ratios = (others["log_radius"] - references["log_radius"]).clip(-9, 9)
    ratios = np.exp(log_ratios * (not any_size))[..., None]
    axes, allowed = references["axes"], tolerance.of(references)
    moved = (allowed + facet_margin(references, others))[..., None]
    # Moving a surface also changes its area here and there, and with it the weight of its parts.
    reweighted = np.minimum(0.25 * moved / (axes[..., 2:] + 1e-9), 0.02 + allowed[..., None])
    errors = np.hypot(references["axis_errors"], others["axis_errors"])
    window = moved + axes * reweighted + _STANDARD_ERRORS * errors + 1e-6
    if any_size:  # the ratio of the radii is as uncertain as the axes
        window = window + axes * (window * axes).sum(-1, keepdims=True) / 2
    by_axes = (np.abs(others["axes"] * ratios - axes) / window).max(-1)
    by_spectrum = lengths(others["spectrum"] - references["spectrum"]) / (
        np.hypot(spectrum_error(references), spectrum_error(others))
        + allowed / np.hypot(axes[..., 2], MIN_THICKNESS)
    )
    reaches = references["reach"], others["reach"] * np.squeeze(ratios, -1)
    coarsest = np.maximum(references["facet_error"], others["facet_error"])
    by_reach = np.abs(np.subtract(*reaches)) / (
        3 * allowed + coarsest / 2 + 5 * errors.max(-1) + 1e-3
    )
    by_axes = np.maximum(by_axes, by_reach * (np.minimum(*reaches) > 0))
    # The axes of two meshes are exact, and so are those of two clouds with the same points. They
    # rank such candidates better than a sampled spectrum does.
    is_exact = (references["count"] == others["count"]) & (
        (references["count"] == 0) | (by_axes < 0.01)
    )
    return np.where(is_exact & (by_spectrum < 1), by_axes, np.maximum(by_axes, by_spectrum))


def facet_margin(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far the axes of two meshings of one part may differ. Equally coarse ones shrink alike."""
    a, b = first["facet_error"], second["facet_error"]
    return np.abs(a - b) + 0.15 * np.maximum(a, b)


def spectrum_error(records: np.ndarray) -> np.ndarray:
    """A bound on how far sampling moves each spectrum."""
    counts = records["count"]
    return np.where(
        counts > 0,
        _CLOUD_SPECTRUM_ERROR / np.sqrt(counts.clip(1, MAX_SKETCH)),
        _MESH_SPECTRUM_ERROR,
    )
