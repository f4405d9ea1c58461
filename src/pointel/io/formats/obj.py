"""Wavefront OBJ. Our own, because trimesh fans concave polygons and regroups vertices by material.

Materials and textures are never opened.
"""

import codecs
import re
from pathlib import Path

import numpy as np

from pointel.io.checks import damaged
from pointel.io.columns import NORMALS, RGBA
from pointel.io.numeric import parse_records, parse_rows, unix_lines
from pointel.io.polygons import with_polygons
from pointel.io.shape import Shape

CORNER_WITHOUT_OWN_NORMAL = re.compile(rb"(?<!\S)(?!(-?\d+)/-?\d*/\1(?!\S))\S")


def read_obj(path: Path) -> Shape:
    text = unix_lines(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    text = b"\n" + text.replace(b"\\\n", b" ")
    vertices, normals, faces = (_statements(text, keyword) for keyword in (b"v", b"vn", b"f"))
    if not vertices:
        raise damaged("it has no 'v' lines")
    values, lengths = parse_rows(b"\n".join(vertices))
    if len(lengths) < len(vertices) or lengths.min() < 3:
        raise damaged("a 'v' line has fewer than three numbers")
    starts = np.cumsum(lengths) - lengths
    colour = RGBA[: lengths.min() - 3] if lengths.min() >= 6 else ()
    fields = {name: values[starts + 3 + index] for index, name in enumerate(colour)}

    face_text = b"\n".join(faces)
    if len(normals) == len(vertices) and not CORNER_WITHOUT_OWN_NORMAL.search(face_text):
        fields.update(zip(NORMALS, parse_records(b"\n".join(normals), 3, "normals").T))
    cloud = Shape(values[starts[:, None] + np.arange(3)], fields=fields)

    corners, sizes = parse_rows(re.sub(rb"/\S*", b"", face_text))
    if len(sizes) < len(faces):
        raise damaged("an 'f' line has no corners")
    if (corners < 0).any():  # these count back from the last vertex before the face
        is_vertex = np.array(re.findall(rb"\n[ \t]*([vf])[ \t]", text)) == b"v"
        vertices_before = np.repeat(np.cumsum(is_vertex)[~is_vertex], sizes)
        corners = np.where(corners < 0, corners + vertices_before + 1, corners)
    return with_polygons(cloud, corners - 1, sizes)


def _statements(text: bytes, keyword: bytes) -> list[bytes]:
    return re.findall(rb"\n[ \t]*" + keyword + rb"[ \t]([^\n#]*)", text)
