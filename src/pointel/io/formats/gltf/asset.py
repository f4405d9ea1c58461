"""A glTF file's JSON tree, and the arrays that it points to."""

import base64
import json
import os
import re
import struct
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import numpy as np

from pointel.errors import PointelError
from pointel.io.checks import check_complete, check_limits, damaged, import_extra

Json = dict[str, Any]
COMPONENTS = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
WIDTHS = {"SCALAR": 1, "VEC2": 2, "VEC3": 3, "VEC4": 4, "MAT4": 16}
LARGE_BYTES = 1_000_000
DRACO = "KHR_draco_mesh_compression"
UNREADABLE = {
    "EXT_meshopt_compression": "meshopt compression",
    "KHR_meshopt_compression": "meshopt compression",
    "EXT_mesh_gpu_instancing": "GPU instancing",
}


class Asset:
    def __init__(self, data: bytes, folder: Path) -> None:
        text, self._embedded = _split_glb(data) if data.startswith(b"glTF") else (data, b"")
        self.tree: Json = json.loads(text)
        self.folder = folder
        self._buffers: dict[int, bytes] = {}
        if not str(self.tree["asset"]["version"]).startswith("2"):
            raise PointelError("only glTF 2 is read. Export it as glTF 2.0.")
        for extension in self.tree.get("extensionsRequired", []):
            if extension in UNREADABLE:
                raise unreadable(extension)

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
        return _normalised(values, accessor)

    def arrays(self, primitive: Json, names: list[str]) -> dict[str, np.ndarray]:
        """Those of a primitive's attributes, and its "indices" if it has any."""
        accessors, attributes = self.tree["accessors"], primitive["attributes"]
        draco = primitive.get("extensions", {}).get(DRACO)
        found = {}
        # Where Draco is optional, the accessors hold the same data uncompressed.
        if draco and "bufferView" not in accessors[attributes["POSITION"]]:
            decoder = import_extra("DracoPy", "draco", "Draco compression")
            mesh = decoder.decode(bytes(self.view_bytes(draco["bufferView"])))
            for name in draco["attributes"].keys() & names:
                values = mesh.get_attribute_by_unique_id(draco["attributes"][name])["data"]
                found[name] = _normalised(values, accessors[attributes[name]])
            if hasattr(mesh, "faces"):
                found["indices"] = np.asarray(mesh.faces)
        elif "indices" in primitive:
            found["indices"] = self.array(primitive["indices"])
        return {name: self.array(attributes[name]) for name in names if name not in found} | found

    def view_bytes(self, index: int) -> memoryview:
        view = self.tree["bufferViews"][index]
        data = memoryview(self._buffer(view["buffer"]))
        return data[view.get("byteOffset", 0) :][: view["byteLength"]]

    def _view(self, source: Json, dtype: np.dtype, count: int, width: int) -> np.ndarray:
        view = self.tree["bufferViews"][source["bufferView"]]
        data = self.view_bytes(source["bufferView"])[source.get("byteOffset", 0) :]
        row_bytes = width * dtype.itemsize
        stride = max(view.get("byteStride", 0), row_bytes)
        check_complete(count, (len(data) - row_bytes) // stride + 1, "rows in an accessor")
        return np.ndarray((count, width), dtype, data, strides=(stride, dtype.itemsize))

    def _buffer(self, index: int) -> bytes:
        if index not in self._buffers:
            buffer = self.tree["buffers"][index]
            data = self.load(buffer["uri"]) if "uri" in buffer else self._embedded
            check_complete(buffer["byteLength"], len(data), "bytes in a buffer")
            self._buffers[index] = data
        return self._buffers[index]

    def load(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        # The name counts, not where a link leads: caches and annexes keep every file as a link.
        name = Path(os.path.normpath(unquote(uri)))
        file = self.folder / name
        if urlsplit(uri).scheme or name.anchor or ".." in name.parts:
            raise PointelError(
                f"it refers to {uri[:200]!r}, outside its own folder. "
                "Export it as GLB, or with its buffers beside it."
            )
        if not file.is_file():
            raise PointelError(f"its buffer {uri[:200]!r} is missing. Copy that file too.")
        return file.read_bytes()


def buffer_files(path: str) -> list[str]:
    """The files in which a .gltf file keeps its geometry and its textures."""
    file = Path(path)
    try:
        if file.stat().st_size > LARGE_BYTES:  # its data is embedded, and slow to search
            return [str(file.with_suffix(".bin"))]
        uris = re.findall(rb'"uri"\s*:\s*("(?!data:)(?:[^"\\]|\\.)*")', file.read_bytes())
        return [str(file.parent / unquote(json.loads(uri))) for uri in uris]
    except (OSError, ValueError):
        return []


def _normalised(values: np.ndarray, accessor: Json) -> np.ndarray:
    if accessor.get("normalized") and values.dtype.kind != "f":
        return np.maximum(values / np.iinfo(values.dtype).max, -1)
    return values


def unreadable(extension: str) -> PointelError:
    return PointelError(
        f"it uses {UNREADABLE[extension]} ({extension}), which is not read. Export it without."
    )


def _split_glb(data: bytes) -> tuple[bytes, bytes]:
    """The JSON chunk and the binary one, each of which follows eight bytes of its own header."""
    size, text_size = struct.unpack_from("<II", data, 8)
    check_complete(size, len(data), "bytes")
    return data[20 : 20 + text_size], data[28 + text_size : size]
