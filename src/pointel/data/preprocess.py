"""A `Shape` -> the network's input: one function for training and prediction.

Which points are kept, and in what order, follows from a hash of where each lies in the shape's
bounding box. That is a uniform random sample which does not depend on row order, position or units.
"""

from typing import NamedTuple

import numpy as np

from pointel.config import Input, Preparation
from pointel.errors import PointelError
from pointel.io import PartLabels, Shape, attribute, to_cartesian

VERSION = 2  # raise it when the output changes, so that caches are rebuilt

_CELLS = 4096  # of the hash, along the box's longest side
_SNAP = 2.0**15  # outputs lie on this grid, so that rounding in the input leaves no trace
_OFF_GRID = 0.41421356  # keeps cell borders away from the round numbers that CAD shapes sit on
_MESH_OVERSAMPLING = 4
_ROWS_AT_ONCE = 1 << 15
_FARTHEST_AS_GIVEN = 1000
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


def prepare(shape: Shape, preparation: Preparation, name: str) -> np.ndarray:
    """float32 [points, channels]: Z up, centred, in the unit ball; then the chosen inputs."""
    return sample(shape, preparation, name).points


def sample(
    shape: Shape, preparation: Preparation, name: str, labels: PartLabels | None = None
) -> Sample:
    shape = to_cartesian(shape, name)
    points, count = np.asarray(shape.points, np.float64), preparation.points
    extras: dict = {
        kind: _attribute(shape, kind, name) for kind in preparation.inputs if kind != "size"
    }
    origin, ids = np.zeros(3), None if labels is None else labels.ids
    with np.errstate(all="ignore"):  # overflow and 0/0 end in the errors below
        if shape.faces is not None and len(shape.faces):
            surface = _sample_surface(points, shape.faces, extras, count, name)
            points, origin, extras = surface.offsets, surface.origin, surface.extras
            if labels is not None:
                ids = labels.ids[surface.faces if labels.on_faces else surface.vertices]
        rows = _choose(points, count, name)
        anchors = points[rows] + origin
        kept = points[rows] - points[rows[0]]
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
    if not preparation.normalise and np.abs(anchors).max() > _FARTHEST_AS_GIVEN:
        raise PointelError(
            f"{name}: has coordinates past {_FARTHEST_AS_GIVEN:,}, and this model takes them as "
            "they are; centre the shape and give it the units that the model was trained in"
        )
    columns = [kept if preparation.normalise else anchors @ turn]
    for kind in preparation.inputs:
        if kind == "size":
            columns.append(np.full((len(rows), 1), np.log(radius)))
        else:
            columns.append(_as_input(kind, extras[kind][rows], turn))
    filled = np.resize(order, count)
    prepared = np.hstack(columns, dtype=np.float32)[filled]
    return Sample(prepared, anchors[order], None if ids is None else ids[rows][filled])


def labelled_points(shape: Shape, labels: PartLabels) -> np.ndarray:
    """Where each label is: at a point, or at the centre of a face."""
    points = to_cartesian(shape).points
    return points[shape.faces].mean(1) if labels.on_faces else points


def in_blocks(rows: np.ndarray) -> list[np.ndarray]:
    """Views small enough that NumPy's temporaries stay in the cache."""
    return [rows[start : start + _ROWS_AT_ONCE] for start in range(0, len(rows), _ROWS_AT_ONCE)]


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
    # NumPy reduces a column many times faster than it does an axis of width 3.
    low = np.min([[column.min() for column in block.T] for block in blocks], 0)
    high = np.max([[column.max() for column in block.T] for block in blocks], 0)
    extent = (high - low).max()
    if extent == 0:
        raise PointelError(f"{name}: all its points coincide, so it has no shape")
    keys = []
    for block in blocks:
        x, y, z = (
            ((column - start) * (_CELLS / extent) + _OFF_GRID).astype(np.int64)
            for column, start in zip(block.T, low)
        )
        keys.append(_mix(((x << 32 | y << 16 | z) + 0x5851F42D4C957F2D).view(np.uint64)))
    return np.concatenate(keys)


def _choose(points: np.ndarray, count: int, name: str) -> np.ndarray:
    """The rows of up to `count` distinct finite points, in the order of their keys."""
    if not len(points) or not np.isfinite(points).all():
        finite = np.flatnonzero(np.isfinite(points) @ np.ones(3, np.uint8) == 3)
        if not len(finite):
            raise PointelError(f"{name}: holds no point with finite coordinates")
        return finite[_choose(points[finite], count, name)]
    keys, wanted = _position_keys(points, name), 2 * count
    while True:
        share = min(wanted / len(points), 1.0)
        rows = np.flatnonzero(keys <= min(int(share * 2**64), 2**64 - 1))
        rows = rows[keys[rows].argsort()]
        if (keys[rows[1:]] == keys[rows[:-1]]).any():
            rows = rows[np.lexsort((*points[rows].T, keys[rows]))]
            rows = rows[np.append(True, np.diff(points[rows], axis=0).any(1))]
        if len(rows) >= count or share == 1:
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
    vertices: np.ndarray, faces: np.ndarray, extras: dict, count: int, name: str
) -> _Surface:
    """Points spread by area, a few times more than `count`, with their attributes blended."""
    real, areas = face_areas(vertices, faces)
    if not len(faces := faces[real]):
        raise PointelError(f"{name}: none of its faces has any area")
    used = np.zeros(len(vertices), bool)
    used[faces] = True
    vertex_keys = np.zeros(len(vertices), np.uint64)
    vertex_keys[used] = _position_keys(vertices[used], name)
    face_keys = _mix(sum(vertex_keys[corner] for corner in faces.T))  # type: ignore[arg-type]

    shares = areas * (count * _MESH_OVERSAMPLING / areas.sum())
    counts = (shares + _uniform(face_keys)).astype(np.int64)
    face = np.repeat(np.arange(len(faces)), counts)
    nth = np.arange(1, len(face) + 1) - (np.cumsum(counts) - counts)[face]
    corners = faces[face]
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
    return _Surface(blend(vertices[corners] - origin), origin, blended, real[face], nearest)


def _cross(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """Each face's normal, with twice the face's area as its length."""
    a, b, c = (vertices.take(corner, 0) for corner in faces.T)
    return np.cross(b - a, c - a)
