"""STL. Our own, because importing trimesh takes far longer than reading a part.

Each triangle has three vertices of its own, as in the file.
"""

import codecs
import re
from pathlib import Path

import numpy as np

from pointel.io.checks import check_complete, check_exact, check_limits, damaged
from pointel.io.numeric import parse_records
from pointel.io.shape import Shape

HEADER_BYTES = 84
TRIANGLE = np.dtype([("normal", "<f4", 3), ("corners", "<f4", (3, 3)), ("attribute", "<u2")])


def read_stl(path: Path) -> Shape:
    data = path.read_bytes()
    # Binary headers may start with "solid" too, but their count or first triangles hold a zero.
    start = data[:512].removeprefix(codecs.BOM_UTF8).lstrip().lower()
    is_text = start.startswith(b"solid") and b"\0" not in start
    points = _read_text(data.lower()) if is_text else _read_binary(data)
    return Shape(points, np.arange(len(points)).reshape(-1, 3))


def _read_binary(data: bytes) -> np.ndarray:
    check_complete(HEADER_BYTES, len(data), "header bytes")
    count = int.from_bytes(data[HEADER_BYTES - 4 : HEADER_BYTES], "little")
    held, spare = divmod(len(data) - HEADER_BYTES, TRIANGLE.itemsize)
    if count == 0 and not data[len(data) - spare :].strip(b"\0\r\n "):
        count = held  # a program that writes as it goes may never return to fill it in
    check_limits(3 * count, count)
    is_padded = not data[HEADER_BYTES + count * TRIANGLE.itemsize :].strip(b"\0\r\n ")
    (check_complete if is_padded else check_exact)(count, held, "triangles")
    corners = np.frombuffer(data, TRIANGLE, count, HEADER_BYTES)["corners"]
    return corners.astype(np.float64).reshape(-1, 3)


def _read_text(text: bytes) -> np.ndarray:
    if not re.search(rb"end ?solid", text[max(0, text.rfind(b"endloop")) :]):
        raise damaged("truncated: it does not end with 'endsolid'")
    text = re.sub(rb"solid[^\r\n]*", b"", text)  # a solid's name may be any word
    vertices = re.findall(rb"vertex[ \t]([^\r\n]*)", text)
    points = parse_records(b"\n".join(vertices), 3, "vertices")
    check_exact(3 * text.count(b"endloop"), len(points), "triangle corners")
    return points
