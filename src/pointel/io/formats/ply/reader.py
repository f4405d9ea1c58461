"""PLY. Our own, because plyfile is GPL, and trimesh refuses mixed polygon sizes in a binary file
and accepts a cut ASCII one."""

import struct
from dataclasses import replace
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pointel.errors import PointelError
from pointel.io.checks import check_complete, check_exact, check_limits, damaged
from pointel.io.columns import flattened, from_columns
from pointel.io.notes import with_notes
from pointel.io.numeric import Lines, as_declared, header_lines, parse_records, parse_rows
from pointel.io.polygons import ragged_range, strip_triangles, with_polygons
from pointel.io.shape import Shape
from pointel.io.textures import find_beside, load_texture, sample_texture

BYTE_ORDERS = {"ascii": "=", "binary_little_endian": "<", "binary_big_endian": ">"}
C_TYPES = {"char": "i1", "uchar": "u1", "short": "i2", "ushort": "u2", "int": "i4", "uint": "u4"}
C_TYPES |= {"float": "f4", "double": "f8"}
TYPES = C_TYPES | {np.dtype(code).name: code for code in [*C_TYPES.values(), "i8", "u8", "f2"]}
UV_NAMES = [("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t")]


class Property(NamedTuple):
    name: str
    dtype: np.dtype
    size_dtype: np.dtype | None = None  # only a list has one


class Element(NamedTuple):
    name: str
    rows: int
    properties: list[Property]


class Values(NamedTuple):
    scalars: dict[str, np.ndarray]
    lists: dict[str, tuple[np.ndarray, np.ndarray]]  # all the items, and each row's number of them


def read_ply(path: Path) -> Shape:
    found, comments = _read_file(path)
    shape = with_notes(_shape(found), (words[0] for words in comments))
    return replace(shape, read_materials=_read_texture) if _texture_names(comments) else shape


def _read_file(path: Path) -> tuple[dict[str, Values], list[list[str]]]:
    """Each element's values, and the words of each comment."""
    with path.open("rb") as file:
        encoding, elements, comments = _read_header(file)
        counts = {element.name: element.rows for element in elements}
        check_limits(counts.get("vertex", 0), counts.get("face", 0))
        elements = [element for element in elements if element.rows and element.properties]
        if encoding == "ascii":
            return _read_ascii(Lines(file.read()), elements), comments
        return _read_binary(np.fromfile(file, np.uint8), elements), comments


def _shape(found: dict[str, Values]) -> Shape:
    if "vertex" not in found:
        return Shape(np.empty((0, 3)))
    if "packed_position" in found["vertex"].scalars:
        raise PointelError(
            "it is a compressed Gaussian splat, which is not read. Export it as a plain PLY."
        )
    cloud = from_columns(found["vertex"].scalars)
    if "face" in found:
        return with_polygons(cloud, *_polygons(found["face"]), flattened(found["face"].scalars))
    if "tristrips" in found:
        items, sizes = found["tristrips"].lists["vertex_indices"]
        faces = strip_triangles(np.insert(items.astype(np.int64), np.cumsum(sizes), -1))
        return with_polygons(cloud, faces.ravel(), np.full(len(faces), 3))
    return cloud


def _polygons(faces: Values) -> tuple[np.ndarray, np.ndarray]:
    polygons = faces.lists.get("vertex_indices") or faces.lists.get("vertex_index")
    if polygons is None:
        raise damaged("its faces have no vertex_indices list")
    return polygons


def _texture_names(comments: list[list[str]]) -> list[str]:
    return [" ".join(words[1:]) for words in comments if words[0].lower() == "texturefile"]


def _read_texture(path: Path) -> np.ndarray | None:
    """As MeshLab writes it: coordinates on the faces' corners or on the vertices."""
    found, comments = _read_file(path)
    faces, vertices = found["face"], found["vertex"].scalars
    corners, sizes = _polygons(faces)
    corners = corners.astype(np.intp)
    if "texcoord" in faces.lists:
        uv = faces.lists["texcoord"][0].reshape(len(corners), 2)
    elif pairs := [pair for pair in UV_NAMES if set(pair) <= vertices.keys()]:
        uv = np.column_stack([vertices[name][corners] for name in pairs[0]])
    else:
        return None
    numbers = {"texture": faces.scalars.get("texnumber", np.zeros(len(sizes)))}
    cloud = Shape(from_columns(vertices).points[corners])  # a vertex for each corner
    mesh = with_polygons(cloud, np.arange(len(corners)), sizes, numbers)
    assert mesh.faces is not None
    colours = np.ones((len(mesh.faces), 3, 3), np.float32)
    for number, name in enumerate(_texture_names(comments)):
        own = mesh.face_fields["texture"] == number
        texture = load_texture(find_beside(path.parent, name))
        colours[own] = sample_texture(texture, uv[mesh.faces[own]])
    return colours


def _read_header(file: BinaryIO) -> tuple[str, list[Element], list[list[str]]]:
    lines = header_lines(file)
    if next(lines).decode("utf-8-sig", "replace").strip().lower() != "ply":
        raise damaged("it does not start with 'ply'")
    encoding, order = "", "="
    elements: list[Element] = []
    comments: list[list[str]] = []
    for line in lines:
        match line.decode(errors="replace").split():
            case ["end_header"] if encoding:
                return encoding, elements, comments
            case ["comment", *words] if words:
                comments.append(words)
            case ["format", encoding, _] if encoding in BYTE_ORDERS:
                order = BYTE_ORDERS[encoding]
            case ["element", name, rows] if rows.isdecimal():
                elements.append(Element(name, int(rows), []))
            case ["property", "list", size, kind, name] if elements and {size, kind} <= set(TYPES):
                dtypes = np.dtype(order + TYPES[kind]), np.dtype(order + TYPES[size])
                elements[-1].properties.append(Property(name, *dtypes))
            case ["property", kind, *words] if elements and words and kind in TYPES:
                dtype = np.dtype(order + TYPES[kind])
                name, properties = " ".join(words), elements[-1].properties
                is_taken = any(each.name == name for each in properties)
                properties.append(Property(name + f"_{len(properties) + 1}" * is_taken, dtype))
            case ["format" | "element" | "property", *_] as words:
                raise damaged(f"the header line {' '.join(words)[:80]!r} is not valid")
    raise damaged("its header lacks a format line or 'end_header'")


def _read_ascii(lines: Lines, elements: list[Element]) -> dict[str, Values]:
    found = {}
    for name, rows, properties in elements:
        text = lines.take(rows, f"{name} rows")
        if any(each.size_dtype is not None for each in properties):
            numbers = parse_rows(text)[0]
        else:
            numbers = parse_records(text, len(properties), f"{name} list").ravel()
        # Once parsed, this is a binary element in which everything is a double.
        double = numbers.dtype
        doubles = [
            Property(each.name, double, None if each.size_dtype is None else double)
            for each in properties
        ]
        (scalars, lists), used = _read_element(numbers.view(np.uint8), Element(name, rows, doubles))
        check_exact(used // double.itemsize, len(numbers), f"{name} values")
        dtypes = {each.name: each.dtype for each in properties}
        found[name] = Values(
            {key: as_declared(scalars[key], dtypes[key]) for key in scalars}, lists
        )
    lines.finish()
    return found


def _read_binary(data: np.ndarray, elements: list[Element]) -> dict[str, Values]:
    found = {}
    for element in elements:
        found[element.name], used = _read_element(data, element)
        data = data[used:]
    if data.tobytes().strip(b"\0\r\n "):
        raise damaged(f"it holds {len(data):,} more bytes than it declares")
    return found


def _read_element(data: np.ndarray, element: Element) -> tuple[Values, int]:
    """The element at the start of `data`, and its size in bytes."""
    name, rows, properties = element
    if all(each.size_dtype is None for each in properties):
        record = np.dtype([(each.name, each.dtype) for each in properties])
        check_complete(rows, len(data) // record.itemsize, f"{name} rows")
        records = np.frombuffer(data, record, rows)
        return Values({each.name: records[each.name] for each in properties}, {}), records.nbytes
    return _read_even(data, element) or _read_uneven(data, element)


def _read_even(data: np.ndarray, element: Element) -> tuple[Values, int] | None:
    """Without a loop over rows, if every row's lists are as long as the first row's."""
    _, (sizes,), row_bytes = _walk(data, element, 1)
    if row_bytes * element.rows > len(data):
        return None
    table = data[: row_bytes * element.rows].reshape(element.rows, row_bytes)
    values, start = Values({}, {}), 0
    for (name, dtype, size_dtype), size in zip(element.properties, sizes):
        if size_dtype is not None:
            if (table[:, start : start + size_dtype.itemsize].view(size_dtype) != size).any():
                return None
            start += size_dtype.itemsize
        items = table[:, start : start + size * dtype.itemsize].view(dtype).ravel()
        start += size * dtype.itemsize
        if size_dtype is None:
            values.scalars[name] = items
        else:
            values.lists[name] = items, np.full(element.rows, size)
    return values, table.size


def _read_uneven(data: np.ndarray, element: Element) -> tuple[Values, int]:
    all_starts, all_sizes, used = _walk(data, element, element.rows)
    values = Values({}, {})
    for each, starts, sizes in zip(element.properties, all_starts.T, all_sizes.T):
        width = each.dtype.itemsize
        offsets = np.repeat(starts, sizes) + ragged_range(sizes) * width
        items = data[offsets[:, None] + np.arange(width)].view(each.dtype).ravel()
        if each.size_dtype is None:
            values.scalars[each.name] = items
        else:
            values.lists[each.name] = items, sizes
    return values, used


def _walk(data: np.ndarray, element: Element, rows: int) -> tuple[np.ndarray, np.ndarray, int]:
    """Each property's first byte and number of items in the first rows, and where those end."""
    steps = [
        (dtype.itemsize, None if size is None else struct.Struct(_struct_code(size)))
        for _, dtype, size in element.properties
    ]
    buffer, total, position = data.data, len(data), 0
    starts, sizes = [], []
    for row in range(rows):
        for width, prefix in steps:
            size = 1
            if prefix:
                position += prefix.size
                if position <= total:
                    (size,) = prefix.unpack_from(buffer, position - prefix.size)
                if size < 0 or size % 1:
                    raise damaged(f"{element.name} {row + 1} has a list of {size} items")
            starts.append(position)
            sizes.append(int(size))
            position += sizes[-1] * width
        if position > total:
            check_complete(element.rows, row, f"{element.name} rows")
    return np.reshape(starts, (rows, -1)), np.reshape(sizes, (rows, -1)), position


def _struct_code(dtype: np.dtype) -> str:
    # A standard-size "l" is four bytes to struct, whatever it is to NumPy.
    code = {"i8": "q", "u8": "Q"}.get(dtype.str[1:], dtype.char)
    return (">" if dtype.str[0] == ">" else "<") + code
