"""Other libraries' objects as `Shape`s: arrays, tensors, trimesh geometry and laspy data.

Whoever holds such an object has imported its library, so this looks in `sys.modules` and imports
nothing for anyone else.
"""

import sys
from collections.abc import Mapping
from dataclasses import replace
from io import BytesIO
from typing import Any, Protocol

import numpy as np

from pointel.errors import PointelError
from pointel.io.columns import NORMALS, RGBA, flattened, merge
from pointel.io.formats.las.reader import decoded, read_stream
from pointel.io.formats.npy import from_array
from pointel.io.placement import transformed
from pointel.io.shape import Shape


# For type checkers, each library's objects are known by a member that they have.
class _Array(Protocol):
    def __array__(self) -> Any: ...


class _Geometry(Protocol):
    def apply_transform(self, matrix: Any, /) -> Any: ...


class _LasPoints(Protocol):
    @property
    def point_format(self) -> Any: ...


ShapeObject = Shape | _Array | _Geometry | _LasPoints


def is_shape_object(item: object) -> bool:
    """Whether it is a `Shape`, or one shape of trimesh or laspy."""
    return isinstance(item, Shape) or _is_trimesh(item) or _is_laspy(item)


def without_tensor(item: Any) -> Any:
    """A torch tensor as a NumPy array. Anything else is returned as it is."""
    if not _is_instance(item, "torch", "Tensor"):
        return item
    item = item.detach().cpu()
    is_half = item.is_floating_point() and item.element_size() < 4  # NumPy has no bfloat16
    return (item.float() if is_half else item).numpy()


def as_shape(item: Any, name: str) -> Shape:
    """One shape in memory, with its colours and fields. The caller's object is not changed.

    Raises:
        PointelError: If it is no shape. The message starts with `name`.
    """
    if isinstance(item, Shape):
        return item
    if not is_shape_object(item):
        return from_array(without_tensor(item), name)
    shape = _from_trimesh(item) if _is_trimesh(item) else _from_laspy(item)
    if not len(shape.points):
        raise PointelError(f"{name}: it holds no points or faces.")
    return shape


def _is_instance(item: object, library: str, *kinds: str) -> bool:
    module = sys.modules.get(library)
    return isinstance(item, tuple(getattr(module, kind, ()) for kind in kinds))


def _is_trimesh(item: object) -> bool:
    return _is_instance(item, "trimesh", "Trimesh", "PointCloud", "Scene")


def _is_laspy(item: object) -> bool:
    return _is_instance(item, "laspy", "LasData", "ScaleAwarePointRecord")


def _from_laspy(data: Any) -> Shape:
    import laspy

    if not isinstance(data, laspy.LasData):  # a chunk, which has its own scales and offsets
        return decoded(data, np.atleast_1d(data.array))
    # Through the file's bytes, so that labelled output keeps the header and its coordinate system.
    buffer = BytesIO()
    data.write(buffer, do_compress=False)
    return read_stream(buffer)


def _from_trimesh(geometry: Any) -> Shape:
    if _is_instance(geometry, "trimesh", "Scene"):
        shape = _from_scene(geometry)
    else:
        shape = _from_geometry(geometry)
    # trimesh keeps a file's axes, and glTF prescribes Y up.
    file_type = getattr(getattr(geometry, "source", None), "file_type", None)
    return replace(shape, up="y") if file_type in ("glb", "gltf") else shape


def _from_scene(scene: Any) -> Shape:
    parts = []
    for node in scene.graph.nodes_geometry:
        transform, name = scene.graph[node]
        if _is_trimesh(scene.geometry[name]):  # not lines or voxels
            parts.append(transformed(_from_geometry(scene.geometry[name]), transform))
    return merge(parts)


def _from_geometry(geometry: Any) -> Shape:
    points = np.array(geometry.vertices, np.float64).reshape(-1, 3)
    faces = np.array(getattr(geometry, "faces", ()), np.int64).reshape(-1, 3)
    fields = _ply_properties(geometry, points)
    fields |= _columns(getattr(geometry, "vertex_attributes", {}), len(points))
    face_fields = _columns(getattr(geometry, "face_attributes", {}), len(faces))
    visual = geometry.visual
    if visual.kind == "texture":
        visual = visual.to_color()
    if visual.kind == "face":
        face_fields |= dict(zip(RGBA, np.array(visual.face_colors).T))
    if visual.kind in ("face", "vertex") and np.size(visual.vertex_colors):
        fields |= dict(zip(RGBA, np.broadcast_to(visual.vertex_colors, (len(points), 4)).T.copy()))
    return Shape(points, faces if len(faces) else None, fields, face_fields)


def _ply_properties(geometry: Any, points: np.ndarray) -> dict[str, np.ndarray]:
    """A PLY file's other vertex properties, which trimesh keeps only among its metadata."""
    stored = geometry.metadata.get("_ply_raw", {}).get("vertex", {}).get("data", {})
    names = stored.dtype.names if isinstance(stored, np.ndarray) else stored
    columns = _columns({name: np.ravel(stored[name]) for name in names}, len(points))
    if not all(axis in columns for axis in "xyz"):  # the vertices were merged or selected
        return {}
    if not np.array_equal(np.column_stack([columns[axis] for axis in "xyz"]), points):
        columns = {name: values for name, values in columns.items() if name not in NORMALS}
    return {name: values for name, values in columns.items() if name not in ("x", "y", "z")}


def _columns(attributes: Mapping[str, Any], count: int) -> dict[str, np.ndarray]:
    """The attributes that have a row for each of `count` vertices or faces."""
    arrays = {str(name): np.array(values) for name, values in attributes.items()}
    return flattened(
        {
            name: values.ravel() if values.size == count else values
            for name, values in arrays.items()
            if values.ndim in (1, 2) and len(values) == count and not values.dtype.hasobject
        }
    )
