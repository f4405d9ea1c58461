"""glTF 2 and GLB. Our own, because trimesh gives zeros for Draco and takes a second to import.

The default scene is read at rest: skins, morph targets and textures are left out.
"""

import base64
import json
import os
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from pointel.errors import PointelError
from pointel.io.checks import check_complete, check_limits, damaged
from pointel.io.columns import NORMALS, RGBA, merge
from pointel.io.placement import rotation_matrix
from pointel.io.polygons import strip_triangles, with_polygons
from pointel.io.shape import Shape

Json = dict[str, Any]
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4}
TRIANGLES, STRIP, FAN = 4, 5, 6
UNREADABLE = {
    "KHR_draco_mesh_compression": "Draco compression",
    "EXT_meshopt_compression": "meshopt compression",
    "KHR_meshopt_compression": "meshopt compression",
    "EXT_mesh_gpu_instancing": "GPU instancing",
}


def read_gltf(path: Path) -> Shape:
    asset = Asset(path)
    placed = [
        (primitive, transform)
        for mesh, transform in _placed_meshes(asset.tree)
        for primitive in asset.tree["meshes"][mesh]["primitives"]
        if "POSITION" in primitive["attributes"]
    ]
    accessors = asset.tree.get("accessors", [])
    check_limits(
        sum(accessors[each["attributes"]["POSITION"]]["count"] for each, _ in placed),
        sum(accessors[each["indices"]]["count"] for each, _ in placed if "indices" in each) // 3,
    )
    return merge([_read_primitive(asset, *each) for each in placed])


class Asset:
    """The JSON tree, and the arrays that it points to."""

    def __init__(self, path: Path) -> None:
        data = path.read_bytes()
        text, self._embedded = _split_glb(data) if data.startswith(b"glTF") else (data, b"")
        self.tree: Json = json.loads(text)
        self._folder = path.parent
        self._buffers: dict[int, bytes] = {}
        if not str(self.tree["asset"]["version"]).startswith("2"):
            raise PointelError("only glTF 2 is read. Export it as glTF 2.0.")
        for extension in self.tree.get("extensionsRequired", []):
            if extension in UNREADABLE:
                raise _unreadable(extension)

    def array(self, index: int) -> np.ndarray:
        """An accessor's values, [count, width]."""
        accessor = self.tree["accessors"][index]
        dtype = np.dtype(COMPONENTS[accessor["componentType"]])
        count, width = accessor["count"], WIDTHS[accessor["type"]]
        check_limits(count // 3)
        if "bufferView" in accessor:
            values = self._view(accessor, dtype, count, width).copy()
        elif "sparse" in accessor:
            values = np.zeros((count, width), dtype)
        else:
            raise damaged(f"accessor {index} has no data")
        if sparse := accessor.get("sparse"):
            row_dtype = np.dtype(COMPONENTS[sparse["indices"]["componentType"]])
            rows = self._view(sparse["indices"], row_dtype, sparse["count"], 1)[:, 0]
            values[rows] = self._view(sparse["values"], dtype, sparse["count"], width)
        if accessor.get("normalized"):
            return np.maximum(values / np.iinfo(dtype).max, -1)
        return values

    def _view(self, source: Json, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        view = self.tree["bufferViews"][source["bufferView"]]
        data = memoryview(self._buffer(view["buffer"]))[view.get("byteOffset", 0) :]
        data = data[source.get("byteOffset", 0) : view["byteLength"]]
        row_bytes = width * dtype.itemsize
        stride = max(view.get("byteStride", 0), row_bytes)
        check_complete(count, (len(data) - row_bytes) // stride + 1, "rows in an accessor")
        return np.ndarray((count, width), dtype, data, strides=(stride, dtype.itemsize))

    def _buffer(self, index: int) -> bytes:
        if index not in self._buffers:
            buffer = self.tree["buffers"][index]
            data = self._load(buffer["uri"]) if "uri" in buffer else self._embedded
            check_complete(buffer["byteLength"], len(data), "bytes in a buffer")
            self._buffers[index] = data
        return self._buffers[index]

    def _load(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        file = Path(os.path.realpath(self._folder / unquote(uri)))
        if urlsplit(uri).scheme or not file.is_relative_to(self._folder.resolve()):
            raise PointelError(
                f"it refers to {uri[:200]!r}, outside its own folder. "
                "Export it as GLB, or with its buffers beside it."
            )
        if not file.is_file():
            raise PointelError(f"its buffer {uri[:200]!r} is missing. Copy that file too.")
        return file.read_bytes()


def _unreadable(extension: str) -> PointelError:
    return PointelError(
        f"it uses {UNREADABLE[extension]} ({extension}), which is not read. Export it without."
    )


def _split_glb(data: bytes) -> tuple[bytes, bytes]:
    """The JSON chunk and the binary one, each of which follows eight bytes of its own header."""
    size, text_size = struct.unpack_from("<II", data, 8)
    check_complete(size, len(data), "bytes")
    return data[20 : 20 + text_size], data[28 + text_size : size]


def _placed_meshes(tree: Json) -> Iterator[tuple[int, np.ndarray]]:
    """Each use of a mesh, depth first, with its 4 x 4 transform."""
    nodes = tree.get("nodes", [])
    if not nodes:
        yield from ((mesh, np.eye(4)) for mesh in range(len(tree.get("meshes", []))))
        return
    if tree.get("scenes"):
        roots = tree["scenes"][tree.get("scene", 0)].get("nodes", [])
    else:
        children = {child for node in nodes for child in node.get("children", [])}
        roots = [index for index in range(len(nodes)) if index not in children]
    pending, seen = [(root, np.eye(4)) for root in reversed(roots)], set()
    while pending:
        index, parent = pending.pop()
        if index in seen:
            raise damaged(f"node {index} occurs twice in the scene")
        seen.add(index)
        node = nodes[index]
        if "EXT_mesh_gpu_instancing" in node.get("extensions", {}):
            raise _unreadable("EXT_mesh_gpu_instancing")
        transform = parent @ _local_transform(node)
        if "mesh" in node:
            yield node["mesh"], transform
        pending += [(child, transform) for child in reversed(node.get("children", []))]


def _local_transform(node: Json) -> np.ndarray:
    if "matrix" in node:
        return np.array(node["matrix"], np.float64).reshape(4, 4).T
    x, y, z, w = node.get("rotation", (0, 0, 0, 1))
    transform = np.eye(4)
    transform[:3, :3] = rotation_matrix(w, x, y, z) * node.get("scale", 1)
    transform[:3, 3] = node.get("translation", 0)
    return transform


def _read_primitive(asset: Asset, primitive: Json, transform: np.ndarray) -> Shape:
    attributes, linear = primitive["attributes"], transform[:3, :3]
    if "KHR_draco_mesh_compression" in primitive.get("extensions", {}):
        raise _unreadable("KHR_draco_mesh_compression")
    points = asset.array(attributes["POSITION"]) @ linear.T + transform[:3, 3]
    fields: dict[str, np.ndarray] = {}
    for name, index in attributes.items():
        if name not in ("COLOR_0", "NORMAL") and not name.startswith("_"):
            continue
        values = asset.array(index)
        if len(values) != len(points):
            raise damaged(f"{name} has {len(values):,} rows for {len(points):,} vertices")
        if name == "COLOR_0":
            fields.update(zip(RGBA, values.T))
        elif name == "NORMAL":
            fields.update(zip(NORMALS, (values @ np.linalg.pinv(linear)).T))
        elif values.shape[1] == 1:
            fields[name] = values[:, 0]

    has_indices = "indices" in primitive
    rows = asset.array(primitive["indices"]).ravel() if has_indices else np.arange(len(points))
    faces = _triangles(rows, primitive.get("mode", TRIANGLES))
    if np.linalg.det(linear) < 0:  # a mirror turns the faces inside out
        faces = faces[:, ::-1]
    cloud = Shape(points, fields=fields, up="y")
    return with_polygons(cloud, faces.ravel(), np.full(len(faces), 3))


def _triangles(rows: np.ndarray, mode: int) -> np.ndarray:
    if mode == TRIANGLES:
        return rows.reshape(-1, 3)
    if mode == STRIP:
        return strip_triangles(rows)
    first = np.arange(len(rows) - 2 if mode == FAN else 0)  # points and lines have no faces
    return rows[np.column_stack([0 * first, first + 1, first + 2])]
