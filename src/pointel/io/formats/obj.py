"""Wavefront OBJ. Our own, because trimesh fans concave polygons and regroups vertices by material.

Materials and textures are opened only when colour is asked for.
"""

import codecs
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointel.errors import PointelError
from pointel.io.checks import damaged
from pointel.io.columns import NORMALS, RGBA
from pointel.io.numeric import parse_records, parse_rows, unix_lines
from pointel.io.polygons import with_polygons
from pointel.io.shape import GROUP, Shape
from pointel.io.textures import find_beside, load_texture, sample_texture

CORNER_WITHOUT_OWN_NORMAL = re.compile(rb"(?<!\S)(?!(-?\d+)/-?\d*/\1(?!\S))\S")
FACE = re.compile(rb"\n[ \t]*f[ \t]([^\n#]*)")
MAP_OPTIONS = re.compile(r"^(-(imfchan|type)\s+\S+\s+|-\w+(\s+(on|off|[-+\d.,]+)(?=\s))*\s+)*")
UNNAMED = ("default", "(null)", "off")


def read_obj(path: Path) -> Shape:
    text = _text(path)
    faces, fields, names = _faces_in_groups(text)
    cloud = _vertices(text, face_text := b"\n".join(faces))
    corners, sizes = parse_rows(re.sub(rb"/\S*", b"", face_text))
    if len(sizes) < len(faces):
        raise damaged("an 'f' line has no corners")
    shape = with_polygons(cloud, _from_zero(corners, sizes, text, b"v"), sizes, fields)
    if shape.faces is None:
        return shape
    read_materials = _read_materials if b"mtllib" in text else None
    return replace(shape, group_names=names, read_materials=read_materials)


def _text(path: Path) -> bytes:
    text = unix_lines(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    return b"\n" + text.replace(b"\\\n", b" ")


def _statements(text: bytes, keyword: bytes) -> list[bytes]:
    end = text.find(b"\n", text.rfind(keyword[:1]))  # which usually spares a search of the faces
    pattern = re.compile(rb"\n[ \t]*" + keyword + rb"[ \t]([^\n#]*)")
    return pattern.findall(text, 0, end if end >= 0 else len(text))


def _vertices(text: bytes, face_text: bytes) -> Shape:
    vertices = _statements(text, b"v")
    if not vertices:
        raise damaged("it has no 'v' lines")
    values, lengths = parse_rows(b"\n".join(vertices))
    if len(lengths) < len(vertices) or lengths.min() < 3:
        raise damaged("a 'v' line has fewer than three numbers")
    starts = np.cumsum(lengths) - lengths
    colour = RGBA[: lengths.min() - 3] if lengths.min() >= 6 else ()
    fields = {name: values[starts + 3 + index] for index, name in enumerate(colour)}
    normals = _statements(text, b"vn") if b"vn" in text else []
    if len(normals) == len(vertices) and not CORNER_WITHOUT_OWN_NORMAL.search(face_text):
        fields.update(zip(NORMALS, parse_records(b"\n".join(normals), 3, "normals").T))
    return Shape(values[starts[:, None] + np.arange(3)], fields=fields)


def _from_zero(indices: np.ndarray, sizes: np.ndarray, text: bytes, keyword: bytes) -> np.ndarray:
    """Negative indices count back from the last `keyword` line before their face."""
    if (indices < 0).any():
        is_face = np.array(re.findall(rb"\n[ \t]*(f|%b)[ \t]" % keyword, text)) == b"f"
        before = np.repeat(np.cumsum(~is_face)[is_face], sizes)
        indices = np.where(indices < 0, indices + before + 1, indices)
    return indices - 1


def _sections(text: bytes, keywords: bytes) -> Iterator[tuple[dict[bytes, str], list[bytes]]]:
    """Runs of faces, each with the last argument that each of the keywords was given before it."""
    state: dict[bytes, str] = {}
    start = 0
    for mark in re.finditer(rb"\n[ \t]*(%b)(?:[ \t]([^\n]*)|(?=\n))" % keywords, text):
        if faces := FACE.findall(text, start, mark.start()):
            yield state, faces
        state, start = state | {mark[1]: _decoded(mark[2] or b"").strip()}, mark.end()
    if faces := FACE.findall(text, start):
        yield state, faces


def _decoded(name: bytes) -> str:
    try:
        return name.decode()
    except UnicodeDecodeError:
        return name.decode("cp1252", "replace")


def _faces_in_groups(text: bytes) -> tuple[list[bytes], dict[str, np.ndarray], tuple[str, ...]]:
    """The 'f' lines, each one's group, and the groups' names: by 'g' or by 'o' lines."""
    sections = list(_sections(text, b"[go]"))
    faces = [face for _, some in sections for face in some]
    groups, objects = (
        ["" if (name := state.get(key, "")).lower() in UNNAMED else name for state, _ in sections]
        for key in (b"g", b"o")
    )
    group_count, object_count = len({*groups} - {""}), len({*objects} - {""})
    if not group_count and not object_count:
        return faces, {}, ()
    # Whichever divides the mesh more finely; Blender adds a longer 'g' name to each 'o' name.
    named = objects if object_count >= max(group_count, 2) or not group_count else groups
    numbers = {name: number for number, name in enumerate(dict.fromkeys(named))}
    indices = np.array([numbers[name] for name in named], np.int32)
    return faces, {GROUP: np.repeat(indices, [len(some) for _, some in sections])}, tuple(numbers)


def _read_materials(path: Path) -> np.ndarray | None:
    text = _text(path)
    materials = _materials(_material_files(path, text))
    sections = list(_sections(text, b"usemtl"))
    used = [state.get(b"usemtl", "") for state, _ in sections]
    if not any(materials.get(name) for name in used):
        return None
    face_text = b"\n".join(face for _, some in sections for face in some)
    vertices, sizes = parse_rows(re.sub(rb"/\S*", b"", face_text))
    uv_indices = np.array([float(i or 0) for i in re.findall(rb"[^\s/]+/?(-?\d*)\S*", face_text)])
    uv_indices = _from_zero(uv_indices, sizes, text, b"vt").astype(np.intp)
    # Split the polygons as `read_obj` does, but with a vertex for each corner.
    points = _vertices(text, face_text).points[_from_zero(vertices, sizes, text, b"v").astype(int)]
    numbers = {name: number for number, name in enumerate(dict.fromkeys(used))}
    owners = np.repeat([numbers[name] for name in used], [len(some) for _, some in sections])
    mesh = with_polygons(Shape(points), np.arange(len(points)), sizes, {"material": owners})
    assert mesh.faces is not None
    values, lengths = parse_rows(b"\n".join(_statements(text, b"vt")))
    uv = values[(np.cumsum(lengths) - lengths)[:, None] + np.arange(2)]
    colours = np.ones((len(mesh.faces), 3, 3), np.float32)
    for name, number in numbers.items():
        material, own = materials.get(name, {}), mesh.face_fields["material"] == number
        if "kd" in material:
            colours[own] = parse_rows(material["kd"].encode())[0]
        own &= (uv_indices[mesh.faces] >= 0).all(axis=1)
        if "map_kd" in material and own.any():
            texture = load_texture(_texture_file(path, material))
            colours[own] = sample_texture(texture, uv[uv_indices[mesh.faces[own]]])
    return colours


def _material_files(path: Path, text: bytes) -> list[Path]:
    """A line may name several files, or one with spaces. Renamed pairs keep a stale line."""
    files = []
    for line in map(_decoded, _statements(text, b"mtllib")):
        for name in line, *line.split(), f"{path.stem}.mtl":
            with suppress(PointelError):
                files.append(find_beside(path.parent, name))
    return list(dict.fromkeys(files))


def _materials(files: list[Path]) -> dict[str, dict[str, str]]:
    """Each material's diffuse colour and texture, as written."""
    materials: dict[str, dict[str, str]] = {}
    for file in reversed(files):
        current: dict[str, str] = {}
        for key, value in re.findall(rb"(?i)\n[ \t]*(newmtl|kd|map_kd)[ \t]([^\n]*)", _text(file)):
            if key.lower() == b"newmtl":
                current = materials[_decoded(value).strip()] = {}
            else:
                current[key.lower().decode()] = _decoded(value).partition(" #")[0].strip()
    return materials


def _texture_file(path: Path, material: dict[str, str]) -> Path:
    return find_beside(path.parent, MAP_OPTIONS.sub("", material["map_kd"]))


def material_files(path: str) -> list[str]:
    """The material file of the same name, and its textures. The mesh itself is not opened."""
    files = list(filter(os.path.isfile, [f"{path[:-4]}.mtl", f"{path}.mtl"]))
    with suppress(PointelError, OSError):
        materials = _materials(list(map(Path, files))).values()
        files += [str(_texture_file(Path(path), each)) for each in materials if "map_kd" in each]
    return files
