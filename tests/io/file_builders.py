"""Small files, written here from the formats' specifications."""

import json
import struct

import lzf
import numpy as np

PLY_ORDERS = {"ascii": "", "binary_little_endian": "<", "binary_big_endian": ">"}
SQUARE = np.array([[0, 0, 0], [1, 0, 0], [1, 1, 0], [0, 1, 0]], float)


def lines(rows, separator=" "):
    return "".join(separator.join(map(str, row)) + "\n" for row in rows)


def ply(points, polygons=(), encoding="ascii"):
    """Each vertex has its row as `label`, and each face its row as `part`."""
    header = (
        f"ply\nformat {encoding} 1.0\ncomment é\nelement vertex {len(points)}\n"
        "property short label\nproperty double x\nproperty double y\nproperty double z\n"
        f"element face {len(polygons)}\nproperty list uchar int vertex_indices\n"
        "property ushort part\nend_header\n"
    )
    rows = [("h3d", [row, *point]) for row, point in enumerate(points.tolist())]
    rows += [(f"B{len(ring)}iH", [len(ring), *ring, row]) for row, ring in enumerate(polygons)]
    if encoding == "ascii":
        return (header + lines(values for _, values in rows)).encode()
    order = PLY_ORDERS[encoding]
    return header.encode() + b"".join(struct.pack(order + code, *values) for code, values in rows)


def pcd(points, encoding="ascii"):
    """Each point has its row as `label`."""
    header = (
        "# .PCD v0.7\nVERSION 0.7\nFIELDS x y z label\nSIZE 8 8 8 4\nTYPE F F F U\nCOUNT 1 1 1 1\n"
        f"WIDTH {len(points)}\nHEIGHT 1\nPOINTS {len(points)}\nDATA {encoding}\n"
    ).encode()
    rows = [[*point, row] for row, point in enumerate(points.tolist())]
    if encoding == "ascii":
        return header + lines(rows, "   ").encode()
    if encoding == "binary":
        return header + b"".join(struct.pack("<3dI", *row) for row in rows)
    plain = points.T.tobytes() + np.arange(len(points), dtype="<u4").tobytes()
    packed = lzf.compress(plain, 2 * len(plain))
    return header + struct.pack("<II", len(packed), len(plain)) + packed


def off(points, polygons=()):
    faces = lines([len(ring), *ring] for ring in polygons)
    return f"OFF\n{len(points)} {len(polygons)} 0\n{lines(points.tolist())}{faces}".encode()


def obj(points, polygons=()):
    faces = lines(["f", *(f"{row + 1}/1" for row in ring)] for ring in polygons)
    return (lines(["v", *point] for point in points.tolist()) + faces).encode()


def stl(corners, binary):
    if binary:
        triangles = (struct.pack("<12fH", 0, 0, 1, *each.ravel(), 0) for each in corners)
        return b"solid".ljust(80) + struct.pack("<I", len(corners)) + b"".join(triangles)
    facets = "".join(
        f"facet normal 0 0 1\nouter loop\n{lines(['vertex', *point] for point in each)}"
        "endloop\nendfacet\n"
        for each in corners.tolist()
    )
    return f"solid vertex 1\n{facets}endsolid\n".encode()


def gltf(points, rows, mode=4, **changes):
    """The JSON tree of one mesh, and its buffer."""
    positions, indices = points.astype("<f4").tobytes(), np.array(rows, "<u4").tobytes()
    tree = {
        "asset": {"version": "2.0"},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"mesh": 0}],
        "meshes": [{"primitives": [{"attributes": {"POSITION": 0}, "indices": 1, "mode": mode}]}],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "type": "VEC3", "count": len(points)},
            {"bufferView": 1, "componentType": 5125, "type": "SCALAR", "count": len(rows)},
        ],
        "bufferViews": [
            {"buffer": 0, "byteLength": len(positions)},
            {"buffer": 0, "byteOffset": len(positions), "byteLength": len(indices)},
        ],
        "buffers": [{"byteLength": len(positions + indices)}],
    }
    return tree | changes, positions + indices


def glb(tree, buffer):
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text
    chunks += struct.pack("<I4s", len(buffer), b"BIN\0") + buffer
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def add_view(tree, buffer, data):
    """The buffer with `data` as its last view. The tree is changed in place."""
    tree["bufferViews"].append({"buffer": 0, "byteOffset": len(buffer), "byteLength": len(data)})
    buffer += data + bytes(-len(data) % 4)
    tree["buffers"][0]["byteLength"] = len(buffer)
    return buffer


def add_attribute(tree, buffer, name, values):
    tree["meshes"][0]["primitives"][0]["attributes"][name] = len(tree["accessors"])
    accessor = {"bufferView": len(tree["bufferViews"]), "count": len(values)}
    accessor["componentType"] = 5121 if values.dtype == np.uint8 else 5126
    tree["accessors"].append(accessor | {"type": f"VEC{values.shape[1]}"})
    return add_view(tree, buffer, values.tobytes())
