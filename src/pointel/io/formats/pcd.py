"""PCD. Our own, because pypcd4 refuses runs of spaces, which PCL's own tutorial files have."""

import struct
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np

from pointel.io.checks import check_complete, check_exact, check_limits, damaged
from pointel.io.columns import from_columns
from pointel.io.numeric import Lines, as_declared, header_lines, parse_records
from pointel.io.shape import Shape

PADDING = "_"
LZF_MOST_GROWTH = 88  # three bytes stand for at most 264


class Field(NamedTuple):
    name: str
    dtype: np.dtype
    width: int

    @property
    def size(self) -> int:
        return self.dtype.itemsize * self.width


def read_pcd(path: Path) -> Shape:
    with path.open("rb") as file:
        header = _read_header(file)
        fields, rows = _fields(header), _rows(header)
        check_limits(rows)
        if rows == 0:
            return Shape(np.empty((0, 3)))
        match [word.lower() for word in header["DATA"]]:
            case ["ascii"]:
                columns = _read_ascii(file, fields, rows)
            case ["binary"]:
                columns = _read_binary(file, fields, rows)
            case ["binary_compressed"]:
                fields = [field for field in fields if field.name != PADDING]
                columns = _read_compressed(file, fields, rows)
            case other:
                raise damaged(f"DATA {' '.join(other)[:40]!r} is not a PCD encoding")
    return from_columns(
        {
            field.name: column[:, 0] if field.width == 1 else column
            for field, column in zip(fields, columns)
            if field.name != PADDING
        }
    )


def _read_header(file: BinaryIO) -> dict[str, list[str]]:
    header = {}
    for line in header_lines(file):
        if words := line.decode("utf-8-sig", "replace").partition("#")[0].split():
            header[words[0].upper()] = words[1:]
        if "DATA" in header:
            return header
    raise damaged("its header has no DATA line")


def _fields(header: dict[str, list[str]]) -> list[Field]:
    # The oldest headers say COLUMNS, and leave everything a single float.
    names = header.get("FIELDS") or header.get("COLUMNS", [])
    kinds, sizes, counts = (
        header.get(key, [default] * len(names))
        for key, default in [("TYPE", "F"), ("SIZE", "4"), ("COUNT", "1")]
    )
    if not 0 < len(names) == len(kinds) == len(sizes) == len(counts):
        raise damaged("FIELDS, SIZE, TYPE and COUNT do not list the same number of fields")
    if not set("".join(kinds).upper()) <= set("FIU") or not "".join(sizes + counts).isdecimal():
        raise damaged("its SIZE, TYPE or COUNT line is not valid")
    return [
        Field(name, np.dtype(f"<{kind.lower()}{size}"), int(count))
        for name, kind, size, count in zip(names, kinds, sizes, counts)
    ]


def _rows(header: dict[str, list[str]]) -> int:
    if "POINTS" in header:
        return int(header["POINTS"][0])
    return int(header["WIDTH"][0]) * int(header.get("HEIGHT", ["1"])[0])


def _read_ascii(file: BinaryIO, fields: list[Field], rows: int) -> list[np.ndarray]:
    lines = Lines(file.read())
    ends = np.cumsum([field.width for field in fields])
    table = parse_records(lines.take(rows, "points"), ends[-1], "points")
    lines.finish()
    # PCL prints a packed colour as an integer even where it declares a float.
    return [
        as_declared(column, np.dtype("u4") if field.name in ("rgb", "rgba") else field.dtype)
        for field, column in zip(fields, np.split(table, ends[:-1], axis=1))
    ]


def _read_binary(file: BinaryIO, fields: list[Field], rows: int) -> list[np.ndarray]:
    data = np.fromfile(file, np.uint8)
    ends = np.cumsum([field.size for field in fields])
    check_complete(rows, len(data) // ends[-1], "points")
    columns = np.split(data[: rows * ends[-1]].reshape(rows, -1), ends[:-1], axis=1)
    return [column.view(field.dtype) for field, column in zip(fields, columns)]


def _read_compressed(file: BinaryIO, fields: list[Field], rows: int) -> list[np.ndarray]:
    import lzf

    packed_size, size = struct.unpack("<II", file.read(8))
    packed = file.read()[:packed_size]
    check_complete(packed_size, len(packed), "compressed bytes")
    ends = np.cumsum([rows * field.size for field in fields])
    check_exact(ends[-1], min(size, LZF_MOST_GROWTH * packed_size), "bytes of points")
    data = np.frombuffer(bytearray(lzf.decompress(packed, size) or b""), np.uint8)
    check_exact(size, len(data), "bytes of points")
    columns = np.split(data, ends[:-1])
    return [column.view(field.dtype).reshape(rows, -1) for field, column in zip(fields, columns)]
