"""Polygons to triangles. A fan, as most libraries make, covers the outside of a concave polygon."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from pointel.io.checks import check_limits, damaged
from pointel.io.shape import PolygonSource, Shape


def ragged_range(sizes: np.ndarray) -> np.ndarray:
    """Each item's index within its run: sizes [2, 3] give [0, 1, 0, 1, 2]."""
    return np.arange(sizes.sum()) - np.repeat(np.cumsum(sizes) - sizes, sizes)


def strip_triangles(rows: np.ndarray) -> np.ndarray:
    """[F, 3] from triangle strips with a -1 between them, all wound alike."""
    first = np.arange(len(rows) - 2)
    odd = (first - np.maximum.accumulate(np.where(rows[:-2] == -1, first + 1, 0))) % 2
    faces = rows[np.column_stack([first + odd, first + 1 - odd, first + 2])]
    return faces[(faces != -1).all(axis=1)]


def with_polygons(
    cloud: Shape,
    corners: np.ndarray,
    sizes: np.ndarray,
    fields: Mapping[str, np.ndarray] | None = None,
) -> Shape:
    """Add polygons: all their rows of `cloud.points` in one array, and how many each one has.

    A polygon of n corners gives n - 2 triangles, which keep its winding and its `fields`.
    """
    rows = corners.astype(np.int64)
    valid = (rows >= 0) & (rows < len(cloud.points)) & (rows == corners)
    if not valid.all():
        raise damaged(
            f"a face uses vertex {corners[~valid][0]:.12g}, counting from 0, "
            f"but there are {len(cloud.points):,} vertices"
        )
    counts = np.maximum(sizes - 2, 0)
    check_limits(faces=int(counts.sum()))
    if not counts.any():
        return cloud
    if (sizes == 3).all():
        faces, source = rows.reshape(-1, 3), None
    else:
        faces, source = _split(cloud.points, rows, sizes, counts), PolygonSource(counts)
    face_fields = {name: np.repeat(values, counts) for name, values in (fields or {}).items()}
    return replace(cloud, faces=faces, face_fields=face_fields, source=source)


def _split(
    points: np.ndarray, rows: np.ndarray, sizes: np.ndarray, counts: np.ndarray
) -> np.ndarray:
    starts, first_faces = np.cumsum(sizes) - sizes, np.cumsum(counts) - counts
    owners = np.repeat(np.arange(len(sizes)), counts)
    hubs = starts[owners]
    rims = hubs + ragged_range(counts) + 1
    faces = rows[np.column_stack([hubs, rims, rims + 1])]

    # A fan is right exactly when none of its triangles faces against the whole polygon.
    hub, second, third = (points[corner] for corner in faces.T)
    crosses = np.cross(second - hub, third - hub)
    normals = np.column_stack([np.bincount(owners, axis, len(sizes)) for axis in crosses.T])
    folded = np.einsum("ij,ij->i", crosses, normals[owners]) < 0
    for polygon in np.unique(owners[folded]):
        ring = rows[starts[polygon] : starts[polygon] + sizes[polygon]]
        if np.isfinite(normals[polygon]).all():
            ears = _clip_ears(points[ring], normals[polygon])
            faces[first_faces[polygon] : first_faces[polygon] + len(ears)] = ring[ears]
    return faces


def _clip_ears(ring: np.ndarray, normal: np.ndarray) -> np.ndarray:
    from mapbox_earcut import triangulate_float64

    flat = np.ascontiguousarray(np.delete(ring - ring[0], np.abs(normal).argmax(), axis=1))
    found = triangulate_float64(flat, np.array([len(ring)], np.uint32)).reshape(-1, 3)
    # Earcut skips corners in a straight line; triangles without area stand in for them.
    ears = np.zeros((len(ring) - 2, 3), np.int64)
    ears[: len(found)] = np.sort(found, axis=1)  # corners in ring order keep the ring's winding
    return ears
