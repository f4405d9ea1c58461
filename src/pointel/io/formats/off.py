"""OFF and its kin. Our own, because trimesh takes a second to import and fans concave polygons."""

import re
from pathlib import Path

import numpy as np

from pointel.io.checks import check_limits, damaged
from pointel.io.columns import NORMALS, RGBA, from_table, numbered
from pointel.io.numeric import Lines, parse_records, parse_rows
from pointel.io.polygons import ragged_range, with_polygons
from pointel.io.shape import Shape

# Many ModelNet files have the counts glued to the keyword.
HEADER = re.compile(rb"(?:\xef\xbb\xbf)?\s*(?:ST)?([CN]*)OFF\s*(\d+)[ \t]+(\d+)(?:[ \t]+\d+)?")


def read_off(path: Path) -> Shape:
    text = re.sub(rb"#[^\r\n]*", b"", path.read_bytes())
    header = HEADER.match(text)
    if header is None:
        raise damaged("it does not start with OFF and its counts, as a 3D text OFF file does")
    vertex_count, face_count = int(header[2]), int(header[3])
    check_limits(vertex_count, face_count)
    lines = Lines(text[header.end() :])
    vertices, faces = lines.take(vertex_count, "vertices"), lines.take(face_count, "faces")
    lines.finish()

    width = max(3, len(vertices.partition(b"\n")[0].split()))
    extras = [*NORMALS * (b"N" in header[1]), *RGBA * (b"C" in header[1])][: width - 3]
    names = numbered(width)
    names[3 : 3 + len(extras)] = extras
    cloud = from_table(parse_records(vertices, width, "vertices"), names)
    return _with_faces(cloud, *parse_rows(faces)) if face_count else cloud


def _with_faces(cloud: Shape, values: np.ndarray, lengths: np.ndarray) -> Shape:
    """Each line is a number of corners, the corners, and perhaps a colour."""
    starts = np.cumsum(lengths) - lengths
    sizes = values[starts].astype(np.int64)
    if len(wrong := np.flatnonzero((sizes != values[starts]) | (sizes < 0) | (sizes >= lengths))):
        raise damaged(f"face {wrong[0] + 1} does not list the corners that it declares")
    corners = values[np.repeat(starts + 1, sizes) + ragged_range(sizes)]
    channels = (lengths - sizes - 1).min()
    names = RGBA[:channels] if channels >= 3 else ()
    colour = {name: values[starts + 1 + sizes + index] for index, name in enumerate(names)}
    return with_polygons(cloud, corners, sizes, colour)
