"""Decide whether two surfaces are the same geometry: align them, and measure between them."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from pointel.searching.geometry.alignment import Search, alignments, inverse, moved, scale_of
from pointel.searching.geometry.cloud import MAX_SKETCH, Cloud
from pointel.searching.geometry.descriptor import Tolerance, facet_margin, spectrum_error
from pointel.searching.geometry.facets import CREASE
from pointel.searching.geometry.mesh import Mesh
from pointel.searching.geometry.surface import Surface, lengths

_MAX_PROBES, _MIXED_POINTS = 100_000, 4096  # of a cloud
_FIRST_PROBES, _WITNESSES = 256, 6
_NONE = np.empty((0, 3))


class Described(NamedTuple):
    """A surface and its `DESCRIPTOR` record."""

    surface: Surface
    record: np.ndarray


class Fit(NamedTuple):
    """How one surface lies on a reference, in the reference's frame and units of its radius."""

    pose: np.ndarray
    distance: float


class Verdict(NamedTuple):
    """On one pose: the distance if it is allowed, or else points of the moving surface at fault."""

    distance: float | None
    witnesses: np.ndarray = _NONE


def fit(
    reference: Described,
    other: Described,
    tolerance: Tolerance,
    scale: float | None,
    mirrored: bool = False,
) -> Fit | None:
    """How `other` lies on `reference`, or None if it is another shape.

    Args:
        scale: what the other's coordinates are multiplied by, or None for whatever fits.
        mirrored: whether to compare its mirror image.
    """
    allowed = float(tolerance.of(reference.record))
    factor = 1.0 if scale is None else scale * other.surface.radius / reference.surface.radius
    # Distances to a mesh are exact, and those to a cloud are the finer the denser it is.
    is_swapped = 0 < reference.record["count"] < (other.record["count"] or np.inf)
    moving, fixed = (reference, other) if is_swapped else (other, reference)
    if is_swapped:
        allowed, factor = allowed / factor, 1 / factor
    allowed += moving.surface.rounding + fixed.surface.rounding
    signed = -factor if mirrored else factor
    search = Search(
        moving.surface, fixed.surface, fixed.surface.offsets, signed, scale is None, allowed / 20
    )
    for attempt, judge in _attempts(search, moving.record, fixed.record, allowed):
        witnesses: list[np.ndarray] = []
        for pose in alignments(attempt, witnesses):
            distance, faults = judge(pose)
            if distance is not None:
                if is_swapped:
                    return Fit(inverse(pose), distance / scale_of(pose))
                return Fit(pose, distance)
            witnesses.extend(faults)
    return None


def _attempts(
    search: Search, moving_record: np.ndarray, fixed_record: np.ndarray, allowed: float
) -> Iterator[tuple[Search, Callable[[np.ndarray], Verdict]]]:
    """The ways in which the two may be the same, each with the test of a pose."""
    moving, fixed = search.moving, search.fixed
    if isinstance(moving, Mesh):
        assert isinstance(fixed, Mesh)
        # How near the surface comes to the centre tells most other shapes apart, before any search.
        ours, theirs = (lengths(mesh.offsets(np.zeros((1, 3))))[0] for mesh in (moving, fixed))
        facets = moving_record["facet_error"] + fixed_record["facet_error"]
        if abs(ours * abs(search.scale) - theirs) > 3 * allowed + facets + 1e-3:
            return
        # Two sizes of a coarse cylinder may lie within its facets' error, but their axes differ.
        margin = allowed / 2 + facet_margin(moving_record, fixed_record)
        is_lenient = np.abs(moving.axes * abs(search.scale) - fixed.axes)[1:].max() <= margin
        yield search, lambda pose: _meshes(moving, fixed, pose, allowed, is_lenient)
        return
    assert isinstance(moving, Cloud)
    if isinstance(fixed, Mesh) or _may_share_points(moving_record, fixed_record):
        yield search, lambda pose: _cloud_on(moving, fixed, pose, allowed)
    # The same points, scaled or stretched, are no second sampling, however near their planes lie.
    gap = lengths(moving_record["spectrum"] - fixed_record["spectrum"])
    are_same_points = gap < 0.1 * spectrum_error(moving_record)
    if isinstance(fixed, Cloud) and not are_same_points and fixed.planes.is_surface:
        # Rounding that both clouds have is already in the distances of the held-out points.
        finer = allowed - 2 * min(moving.rounding, fixed.rounding)
        on_planes = search._replace(offsets=fixed.planes.offsets)
        yield on_planes, lambda pose: _samplings(moving, fixed, pose, finer)


def _may_share_points(sparser: np.ndarray, denser: np.ndarray) -> bool:
    """Whether two clouds differ no more than leaving out some points explains."""
    if denser["count"] > MAX_SKETCH:
        return True
    left_out = 1 - sparser["count"] / denser["count"]
    gap = lengths(sparser["spectrum"] - denser["spectrum"])
    return bool(gap < (0.3 + np.sqrt(left_out)) * spectrum_error(sparser))


def _meshes(
    moving: Mesh, fixed: Mesh, pose: np.ndarray, allowed: float, is_lenient: bool
) -> Verdict:
    """The Hausdorff distance, from probes on every triangle of both."""
    count = len(moving.probes.points)
    for step in (count // _FIRST_PROBES, 1):  # most wrong poses fail on a few probes
        forward, excess = _one_way(moving, fixed, pose, allowed, is_lenient, step)
        if (excess > 0).any():
            return _rejected(moving.probes.points[::step], excess)
    backward, excess = _one_way(fixed, moving, inverse(pose), allowed, is_lenient, 1)
    if (excess > 0).any():
        return Verdict(None)
    return Verdict(max(forward, backward * scale_of(pose)))


def _one_way(
    source: Mesh, target: Mesh, pose: np.ndarray, allowed: float, is_lenient: bool, step: int
) -> tuple[float, np.ndarray]:
    """The largest distance of every `step`th probe, and how far each exceeds what is allowed."""
    points, faces = moved(source.probes.points[::step], pose), source.probes.faces[::step]
    distances = lengths(target.offsets(points))
    excess = distances - allowed
    if is_lenient and len(far := np.flatnonzero(excess > 0)):
        # Coarse facets excuse only a gap between like surfaces, and not the wall of a hole.
        facing = source.normals[faces[far]] @ pose[:3] / scale_of(pose)
        offsets, nearest = target.tree.query(points[far], facing, np.cos(1.5 * CREASE))
        errors = source.facet_errors[faces[far]] + target.facet_errors[nearest]
        excess[far] = np.minimum(excess[far], lengths(offsets) - allowed - errors)
    return float(distances.max()), excess


def _cloud_on(cloud: Cloud, fixed: Surface, pose: np.ndarray, allowed: float) -> Verdict:
    """Every point lies on the mesh, or on a point of the denser cloud, and they cover it."""
    for count in (_FIRST_PROBES, _MAX_PROBES):
        points = moved(cloud.samples[:count], pose)
        if isinstance(fixed, Mesh):
            offsets, faces = fixed.tree.query(points)
            limits = allowed + fixed.facet_errors[faces]
        else:
            offsets, limits = fixed.offsets(points), allowed
        excess = lengths(offsets) - limits
        # Whether a stray point counts as an outlier can depend on how the cloud lies.
        if (excess > 0).sum() > (len(cloud.samples) // 500 if isinstance(fixed, Cloud) else 0):
            is_near = (excess > 0).mean() < 0.5
            return _rejected(cloud.samples, excess) if is_near else Verdict(None)
    is_covered = _covers(cloud, fixed, inverse(pose), allowed)
    return Verdict(float(lengths(offsets[excess <= 0]).max()) if is_covered else None)


def _samplings(moving: Cloud, fixed: Cloud, pose: np.ndarray, allowed: float) -> Verdict:
    """Each lies on the other's tangent planes, and neither has a part that the other lacks."""
    forward = fixed.planes.distance(moved(moving.samples[:_MAX_PROBES], pose))
    # Half, as this distance is a lower bound, and aligning has split any difference in size.
    if forward > allowed / 2 or not moving.planes.is_surface:
        return Verdict(None)
    backward = moving.planes.distance(moved(fixed.samples[:_MAX_PROBES], inverse(pose)))
    is_same = (
        backward <= allowed / 2
        and _covers(fixed, moving, pose, allowed)
        and _covers(moving, fixed, inverse(pose), allowed)
        and not _has_lone_patch(moving, fixed, pose, allowed)
    )
    return Verdict(max(forward, backward) if is_same else None)


def _has_lone_patch(moving: Cloud, fixed: Cloud, pose: np.ndarray, allowed: float) -> bool:
    """Whether a point's neighbours all come from its own cloud, as on a rib that the other lacks.

    Two samplings of one surface mix like tosses of a coin, so a long run has one chance in a
    thousand. Thin shapes are stretched first, so that a low rib stands clear of its plate.
    """
    from scipy.spatial import cKDTree

    count = min(len(moving.samples), len(fixed.samples), _MIXED_POINTS)
    points = np.concatenate([moved(moving.samples[:count], pose), fixed.samples[:count]])
    points /= np.hypot(fixed.axes, 10 * allowed + 1e-4)
    tree, rows = cKDTree(points), np.arange(2 * count)
    for run in (5, round(np.log2(2000 * count)) + 1):
        near = tree.query(points[rows], run)[1]
        rows = rows[((near < count) == (rows[:, None] < count)).all(1)]
    return bool(len(rows))


def _covers(cloud: Cloud, source: Surface, pose: np.ndarray, allowed: float) -> bool:
    """Whether no more of the source lies far from the cloud than chance would leave."""
    points = source.samples[:_MAX_PROBES]
    excess = lengths(cloud.offsets(moved(points, pose))) - allowed - cloud.gap
    by_chance = 2 + 4 * len(points) / len(cloud.samples)
    return bool((excess > 0).sum() <= by_chance)


def _rejected(points: np.ndarray, excess: np.ndarray) -> Verdict:
    """With the worst point, and others that may lie on another feature."""
    far = np.flatnonzero(excess > 0)
    worst = far[np.argsort(-excess[far])]
    return Verdict(None, points[worst[:: len(worst) // _WITNESSES + 1]])
