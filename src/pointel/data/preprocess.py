"""A `Shape` -> the network's input: one function for training and prediction.

Outliers are left out first. Which of the other points are kept, and in what order, follows from a
hash of where each lies in their bounding box. That is a uniform random sample which does not depend
on row order, position or units.
"""

from typing import NamedTuple

import numpy as np

from pointel.config import Input, Preparation
from pointel.data.outliers import cloud_outliers, mesh_outliers
from pointel.errors import PointelError
from pointel.io import PartLabels, Shape, attribute, to_cartesian, withheld
from pointel.utils.arrays import in_blocks

VERSION = 4  # raise it when the output changes, so that caches are rebuilt

_CELLS = 4096  # of the hash, along the box's longest side
_SNAP = 2.0**15  # outputs lie on this grid, so that rounding in the input leaves no trace
_OFF_GRID = 0.41421356  # keeps cell borders away from the round numbers that CAD shapes sit on
_MESH_OVERSAMPLING = 4
_MAX_UNNORMALISED = 1000
_QUARTER_TURN = np.array([[0.0, 1, 0], [-1, 0, 0], [0, 0, 1]])  # anticlockwise, on rows
_TO_Z_UP = {
    "x": np.array([[0.0, 1, 0], [0, 0, 1], [1, 0, 0]]),
    "y": np.array([[1.0, 0, 0], [0, 0, -1], [0, 1, 0]]),
    "z": np.eye(3),
}


class Sample(NamedTuple):
    """The network's input, and where its points came from.

    Attributes:
        points: float32 [points, channels]. A small cloud's distinct points repeat to fill it.
        anchors: float64 [distinct points, 3], in the coordinates of `to_cartesian(shape)`.
        ids: int64 [points], the part of each.
    """

    points: np.ndarray
    anchors: np.ndarray
    ids: np.ndarray | None


class Inliers(NamedTuple):
    """The points of a cloud, or the faces of a mesh, that are the object.

    Attributes:
        indices: int64 [n], rows of the shape's points or faces; None for all of a cloud's.
        areas: float64 [n], twice the area of each of those faces; None for a cloud.
        outliers: how many points or faces were left out as outliers or filler.
        withheld: how many points were left out because the file marks them as deleted.
    """

    indices: np.ndarray | None
    areas: np.ndarray | None = None
    outliers: int = 0
    withheld: int = 0


def find_inliers(shape: Shape, name: str) -> Inliers:
    """Leave out outliers, filler, withheld and non-finite points, and faces without an area.

    The shape must have been through `to_cartesian`.
    """
    points = np.asarray(shape.points, np.float64)
    if shape.faces is not None and len(shape.faces):
        faces, areas = face_areas(points, shape.faces)
        if not len(faces):
            raise PointelError(f"{name}: none of its faces has any area")
        with np.errstate(all="ignore"):
            specks = mesh_outliers(points, shape.faces.take(faces, 0), areas)
        if specks is None:
            return Inliers(faces, areas)
        return Inliers(faces[~specks], areas[~specks], int(specks.sum()))
    marked, indices = withheld(shape), None
    withheld_count = 0 if marked is None else int(marked.sum())
    if withheld_count or not np.isfinite(points).all():
        usable = np.isfinite(points) @ np.ones(3, np.uint8) == 3
        indices = np.flatnonzero(usable if marked is None else usable & ~marked)
        points = points.take(indices, 0)
    if not len(points) and withheld_count:
        raise PointelError(f"{name}: all its points are marked as withheld; clear that flag")
    if not len(points):
        raise PointelError(f"{name}: holds no point with finite coordinates")
    with np.errstate(all="ignore"):
        outliers = cloud_outliers(points)
    if outliers is None:
        return Inliers(indices, None, 0, withheld_count)
    indices = np.flatnonzero(~outliers) if indices is None else indices[~outliers]
    return Inliers(indices, None, int(outliers.sum()), withheld_count)


def prepare(shape: Shape, preparation: Preparation, name: str) -> np.ndarray:
    """float32 [points, channels]: Z up, centred, in the unit ball; then the chosen inputs."""
    return sample(shape, preparation, name).points


def sample(
    shape: Shape,
    preparation: Preparation,
    name: str,
    labels: PartLabels | None = None,
    inliers: Inliers | None = None,
) -> Sample:
    """Prepare a shape, and say where each prepared point came from.

    Args:
        shape: a cloud or a mesh.
        preparation: the model's settings.
        name: what messages call the shape.
        labels: part labels to carry over to the prepared points.
        inliers: the result of `find_inliers`, if the caller has it already for a Cartesian shape.
    """
    if inliers is None:
        shape = to_cartesian(shape, name)
        inliers = find_inliers(shape, name)
    points, count = np.asarray(shape.points, np.float64), preparation.points
    indices, areas = inliers.indices, inliers.areas
    extras: dict = {
        kind: _attribute(shape, kind, name) for kind in preparation.inputs if kind != "size"
    }
    origin, ids = np.zeros(3), None if labels is None else labels.ids
    with np.errstate(all="ignore"):  # overflow and 0/0 end in the errors below
        if areas is not None:
            assert shape.faces is not None and indices is not None
            faces = shape.faces.take(indices, 0)
            surface = _sample_surface(points, faces, areas, extras, count, name)
            points, origin, extras = surface.offsets, surface.origin, surface.extras
            if labels is not None:
                ids = labels.ids[indices[surface.faces] if labels.on_faces else surface.vertices]
        if areas is None and indices is not None:
            rows = indices[_choose(points.take(indices, 0), count, name)]
        else:
            rows = _choose(points, count, name)
        chosen = points.take(rows, 0)
        anchors, kept = chosen + origin, chosen - chosen[0]
        kept -= kept.mean(0)
        radius = np.sqrt(np.einsum("ij,ij->i", kept, kept).max())
    if not 0 < radius < np.inf:
        raise PointelError(f"{name}: its coordinates are too large or too small to measure")
    turn = _TO_Z_UP[preparation.up or shape.up].T
    turn = turn @ np.linalg.matrix_power(_QUARTER_TURN, preparation.quarter_turns)
    kept = np.floor(kept @ turn * (_SNAP / radius) + _OFF_GRID) / _SNAP
    # Farthest-point sampling starts at row 0, so put there a point that noise will not change.
    order = np.arange(len(rows))
    outermost = np.einsum("ij,ij->i", kept, kept).argmax()
    order[[0, outermost]] = outermost, 0
    if not preparation.normalise and np.abs(anchors).max() > _MAX_UNNORMALISED:
        raise PointelError(
            f"{name}: has coordinates past {_MAX_UNNORMALISED:,}, and this model takes them as "
            "they are; centre the shape and give it the units that the model was trained in"
        )
    columns = [kept if preparation.normalise else anchors @ turn]
    for kind in preparation.inputs:
        if kind == "size":
            columns.append(np.full((len(rows), 1), np.log(radius)))
        else:
            columns.append(_as_input(kind, extras[kind][rows], turn))
    filled = np.resize(order, count)
    prepared = np.hstack(columns, dtype=np.float32).take(filled, 0)
    return Sample(prepared, anchors.take(order, 0), None if ids is None else ids[rows][filled])


def labelled_points(shape: Shape, labels: PartLabels) -> np.ndarray:
    """Where each label is: at a point, or at the centre of a face."""
    points = to_cartesian(shape).points
    return points[shape.faces].mean(1) if labels.on_faces else points


def face_areas(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the faces that have an area, and twice that area."""
    with np.errstate(all="ignore"):
        crosses = (_cross(vertices, some) for some in in_blocks(faces))
        areas = np.concatenate([np.sqrt(np.einsum("ij,ij->i", c, c)) for c in crosses])
    real = np.isfinite(areas) & (areas > 0)
    return np.flatnonzero(real), areas[real]


def _attribute(shape: Shape, kind: Input, name: str) -> np.ndarray | None:
    assert kind != "size"
    values = attribute(shape, kind)
    if values is None and not (kind == "normals" and shape.faces is not None):
        raise PointelError(
            f"{name}: has no {kind}, which this model takes as an input; "
            f"export the file with it, or train without it in --inputs"
        )
    return values


def _as_input(kind: Input, values: np.ndarray, turn: np.ndarray) -> np.ndarray:
    values = np.nan_to_num(values, posinf=0, neginf=0)
    if kind == "normals":
        return values @ turn / np.linalg.norm(values, axis=1, keepdims=True).clip(1e-30)
    # Scanners give intensity in 0 to 1, or up to 65,535.
    return np.arcsinh(values) if kind == "intensity" else values


def _mix(keys: np.ndarray) -> np.ndarray:
    """The SplitMix64 finaliser."""
    keys = (keys ^ keys >> np.uint64(30)) * np.uint64(0xBF58476D1CE4E5B9)
    keys = (keys ^ keys >> np.uint64(27)) * np.uint64(0x94D049BB133111EB)
    return keys ^ keys >> np.uint64(31)


def _uniform(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(11)) * 2.0**-53


def _position_keys(points: np.ndarray, name: str) -> np.ndarray:
    """A hash of each point's cell in the bounding box. The points must be finite."""
    blocks = in_blocks(points)
    # NumPy reduces contiguous columns many times faster than it does an axis of width 3.
    bounds = np.array([(c.min(1), c.max(1)) for c in (block.T.copy() for block in blocks)])
    low, high = bounds[:, 0].min(0), bounds[:, 1].max(0)
    extent = (high - low).max()
    if extent == 0:
        raise PointelError(f"{name}: all its points coincide, so it has no shape")
    keys = []
    for block in blocks:
        cells = np.subtract(block.T, low[:, None], order="C")
        cells *= _CELLS / extent
        cells += _OFF_GRID
        x, y, z = cells.astype(np.int64)
        keys.append(_mix(((x << 32 | y << 16 | z) + 0x5851F42D4C957F2D).view(np.uint64)))
    return np.concatenate(keys)


def _choose(points: np.ndarray, count: int, name: str) -> np.ndarray:
    """The rows of up to `count` distinct points, in the order of their keys."""
    keys, wanted = _position_keys(points, name), 2 * count
    while True:
        fraction = min(wanted / len(points), 1.0)
        rows = np.flatnonzero(keys <= min(int(fraction * 2**64), 2**64 - 1))
        rows = rows[keys[rows].argsort()]
        if (keys[rows[1:]] == keys[rows[:-1]]).any():
            rows = rows[np.lexsort((*points[rows].T, keys[rows]))]
            rows = rows[np.append(True, np.diff(points[rows], axis=0).any(1))]
        if len(rows) >= count or fraction == 1:
            return rows[:count]
        wanted *= 8


class _Surface(NamedTuple):
    """Points on a mesh, with the face that each is on and the corner that it is nearest."""

    offsets: np.ndarray
    origin: np.ndarray
    extras: dict
    faces: np.ndarray
    vertices: np.ndarray


def _sample_surface(
    vertices: np.ndarray, faces: np.ndarray, areas: np.ndarray, extras: dict, count: int, name: str
) -> _Surface:
    """Points spread by area, a few times more than `count`, with their attributes blended."""
    used = np.zeros(len(vertices), bool)
    used[faces] = True
    vertex_keys = np.zeros(len(vertices), np.uint64)
    vertex_keys[used] = _position_keys(vertices[used], name)
    face_keys = _mix(sum(vertex_keys[corner] for corner in faces.T))  # type: ignore[arg-type]

    expected = areas * (count * _MESH_OVERSAMPLING / areas.sum())
    counts = (expected + _uniform(face_keys)).astype(np.int64)
    face = np.repeat(np.arange(len(faces)), counts)
    nth = np.arange(1, len(face) + 1) - (np.cumsum(counts) - counts)[face]
    corners = faces.take(face, 0)
    # A weight is drawn for each corner from that corner's key, so that their order is immaterial.
    draws = _mix(_mix(face_keys[face] + nth.view(np.uint64))[:, None] ^ vertex_keys[corners])
    weights = -np.log1p(-_uniform(draws))
    weights /= weights.sum(1, keepdims=True)

    def blend(values: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ijk->ik", weights, values)

    blended = {
        kind: _cross(vertices, corners) if values is None else blend(values[corners])
        for kind, values in extras.items()
    }
    origin, nearest = vertices[faces[0, 0]], corners[np.arange(len(face)), weights.argmax(1)]
    return _Surface(blend(vertices.take(corners, 0) - origin), origin, blended, face, nearest)


def _cross(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each face's normal, with twice the face's area as its length."""
    a, b, c = (vertices.take(corner, 0) for corner in faces.T)
    return np.cross(b - a, c - a)
