"""Binary PLY. Our own, because plyfile is GPL and trimesh writes coordinates in float32."""

from typing import BinaryIO

import numpy as np

from pointel.io.columns import BLOCK_ROWS
from pointel.io.formats.ply.reader import C_TYPES
from pointel.io.labelled import Columns, Labelled, blocks, cannot_hold, holds, renamed
from pointel.io.notes import coordinate_notes, group_notes

# MeshLab and CloudCompare refuse a file with any other type, such as int64.
TYPE_NAMES = {code: name for name, code in C_TYPES.items()}
STAND_INS = {"b": ["u1"], "i": ["i4", "f8"], "u": ["u4", "f8"], "f": ["f4", "f8"]}
WORD_BYTES = 200  # CloudCompare's parser has room for 256


def write_ply(file: BinaryIO, labelled: Labelled) -> None:
    shape = labelled.shape
    vertices = dict(zip("xyz", shape.points.astype(np.float64, copy=False).T))
    fields = labelled.with_rgb()
    if labelled.is_coloured and "intensity" in fields and fields["intensity"].dtype.char in "ef":
        # MeshLab would show it as grey, in place of the colours.
        fields = renamed(fields, [], lambda name: f"scalar_{name}" if name == "intensity" else name)
    vertices |= renamed(fields, vertices, _word)
    vertex_types = _types(vertices)
    header = ["ply", "format binary_little_endian 1.0"]
    legend = [(labelled.unlabelled, "unlabelled"), *labelled.names.items()]
    for part, name in legend if labelled.label else []:
        header.append(f"comment {labelled.label} {part} {_word(name)}")
    header += [f"comment {note}" for note in coordinate_notes(shape) + group_notes(shape)]
    header += [f"element vertex {len(shape.points)}", *_properties(vertex_types)]
    elements = [(vertices, vertex_types)]
    if shape.faces is not None:
        own = renamed(labelled.face_fields, ["vertex_indices", "vertex_index"], _word)
        own_types = _types(own)
        header += [f"element face {len(shape.faces)}", "property list uchar int vertex_indices"]
        header += _properties(own_types)
        # The space keeps these apart from any field's name.
        corners = {" size": np.full(len(shape.faces), 3, np.uint8), " corners": shape.faces}
        elements.append((corners | own, {" size": "u1", " corners": "3i4"} | own_types))
    file.write("\n".join([*header, "end_header\n"]).encode())
    for columns, types in elements:
        record = np.dtype(list(types.items())).newbyteorder("<")
        for block in blocks(len(next(iter(columns.values()))), BLOCK_ROWS):
            records = np.empty(block.stop - block.start, record)
            for name, values in columns.items():
                records[name] = values[block]
            file.write(records.view(np.uint8).data)


def _word(text: str) -> str:
    """One word, that cannot end its line or, for a reader that searches, the header."""
    word = "".join(each if each.isprintable() and each != " " else "_" for each in text)
    return word.replace("end_header", "end-header").encode()[:WORD_BYTES].decode(errors="ignore")


def _types(columns: Columns) -> dict[str, str]:
    types = {}
    for name, values in columns.items():
        code = values.dtype.str[1:]
        if code not in TYPE_NAMES:
            stand_ins = STAND_INS.get(values.dtype.kind, [])
            code = next((each for each in stand_ins if holds(each, values)), "")
        if not code:
            raise cannot_hold("PLY", name, values)
        types[name] = code
    return types


def _properties(types: dict[str, str]) -> list[str]:
    return [f"property {TYPE_NAMES[code]} {name}" for name, code in types.items()]
