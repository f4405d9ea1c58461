"""3MF, in millimetres. Our own, because trimesh needs lxml and NetworkX for it, and takes longer
to import than a part takes to read."""

import zipfile
from array import array
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote
from xml.parsers import expat

import numpy as np

from pointel.io.checks import check_limits, damaged
from pointel.io.columns import RGBA
from pointel.io.placement import assembled, transformed
from pointel.io.polygons import with_polygons
from pointel.io.shape import Shape

MILLIMETRES = {"micron": 1e-3, "millimeter": 1, "centimeter": 10, "meter": 1000}
MILLIMETRES |= {"inch": 25.4, "foot": 304.8}
USUAL_MODEL = "/3D/3dmodel.model"
NO_COLOUR = -1
MOST_PLACEMENTS, DEEPEST = 1_000_000, 100


class Placement(NamedTuple):
    """A build item or a component: which object of which model part, and where."""

    part: str
    object_id: str
    transform: np.ndarray


@dataclass
class Object:
    name: str = ""
    is_support: bool = False
    colour: tuple[str | None, str] = (None, "0")  # the group and index that triangles default to
    vertices: "array[float]" = field(default_factory=lambda: array("d"))
    corners: "array[int]" = field(default_factory=lambda: array("q"))
    colours: "array[int]" = field(default_factory=lambda: array("q"))
    components: list[Placement] = field(default_factory=list)


class Model:
    """One XML part of the package, parsed as a stream."""

    def __init__(self, archive: zipfile.ZipFile, part: str) -> None:
        self.part, self.scale = part, 1.0
        self.objects: dict[str, Object] = {}
        self.build: list[Placement] = []
        self._palettes: dict[str | None, list[int]] = {}
        self._object, self._palette = Object(), list[int]()
        _parse(archive, part, self._start)

    def _start(self, tag: str, given: dict[str, str]) -> None:
        current = self._object
        match tag.rpartition(":")[2]:
            case "vertex":
                current.vertices.extend(float(given[axis].replace(",", ".")) for axis in "xyz")
            case "triangle":
                current.corners.extend((int(given["v1"]), int(given["v2"]), int(given["v3"])))
                palette = self._palettes.get(given.get("pid", current.colour[0]))
                index = given.get("p1", current.colour[1])
                current.colours.append(palette[int(index)] if palette else NO_COLOUR)
            case "object":
                is_support = given.get("type", "").endswith("support")
                colour = given.get("pid"), given.get("pindex", "0")
                self._object = Object(given.get("name", ""), is_support, colour)
                self.objects[given["id"]] = self._object
            case "component":
                current.components.append(self._placement(given))
            case "item":
                self.build.append(self._placement(given))
            case "basematerials" | "colorgroup":
                self._palette = self._palettes[given["id"]] = []
            case "base" | "color":
                text = given.get("displaycolor") or given.get("color") or "#FFFFFF"
                self._palette.append(int(text[1:7], 16))
            case "model":
                self.scale = MILLIMETRES[given.get("unit", "millimeter")]

    def _placement(self, given: dict[str, str]) -> Placement:
        part = next((value for key, value in given.items() if key.endswith(":path")), self.part)
        transform = np.eye(4)
        if numbers := given.get("transform", "").replace(",", ".").split():
            transform[:3] = np.array(numbers, np.float64).reshape(4, 3).T
            transform[:3, 3] *= self.scale
        return Placement(part, given["objectid"], transform)


def read_3mf(path: Path) -> Shape:
    with zipfile.ZipFile(path) as archive:
        placed = list(_placed_meshes(archive))
    check_limits(
        sum(len(mesh.vertices) for mesh, _, _ in placed) // 3,
        sum(len(mesh.colours) for mesh, _, _ in placed),
    )
    is_coloured = any(max(mesh.colours, default=NO_COLOUR) >= 0 for mesh, _, _ in placed)
    parts = [transformed(_shape(mesh, is_coloured), transform) for mesh, _, transform in placed]
    return assembled(parts, [name for _, name, _ in placed])


def _placed_meshes(archive: zipfile.ZipFile) -> Iterator[tuple[Object, str, np.ndarray]]:
    """Each use of a mesh in the build, with its name and its transform to millimetres."""
    root = Model(archive, _root_part(archive))
    models = {root.part: root}
    pending = [(item, np.eye(4), "", 0) for item in reversed(root.build)]
    for _ in range(MOST_PLACEMENTS):
        if not pending:
            return
        (part, object_id, local), parent, inherited, depth = pending.pop()
        if depth > DEEPEST:
            raise damaged(f"the object {object_id[:20]!r} contains itself")
        if part not in models:
            models[part] = Model(archive, part)
        if (found := models[part].objects.get(object_id)) is None:
            raise damaged(f"it uses the object {object_id[:20]!r}, which it does not hold")
        if found.is_support:
            continue
        transform, name = parent @ local, found.name or inherited
        if found.vertices:
            yield found, name, transform @ np.diag([*[models[part].scale] * 3, 1])
        pending += [(each, transform, name, depth + 1) for each in reversed(found.components)]
    raise damaged(f"it has more than {MOST_PLACEMENTS:,} components")


def _shape(mesh: Object, is_coloured: bool) -> Shape:
    packed = np.array(mesh.colours)  # NO_COLOUR has all bits set, which is white
    channels = [(packed >> shift).astype(np.uint8) for shift in (16, 8, 0) if is_coloured]
    cloud = Shape(np.array(mesh.vertices).reshape(-1, 3))
    sizes = np.full(len(packed), 3)
    return with_polygons(cloud, np.array(mesh.corners), sizes, dict(zip(RGBA, channels)))


def _root_part(archive: zipfile.ZipFile) -> str:
    targets = []

    def start(_: str, given: dict[str, str]) -> None:
        if given.get("Type", "").endswith("/3dmodel"):
            targets.append(given["Target"])

    if "_rels/.rels" in archive.namelist():
        _parse(archive, "_rels/.rels", start)
    return targets[0] if targets else USUAL_MODEL


def _parse(
    archive: zipfile.ZipFile, part: str, start: Callable[[str, dict[str, str]], None]
) -> None:
    members = {unquote(name).lower().lstrip("/"): name for name in archive.namelist()}
    if (member := members.get(unquote(part).lower().lstrip("/"))) is None:
        raise damaged(f"its part {part[:80]!r} is missing")
    parser = expat.ParserCreate()
    parser.StartElementHandler, parser.StartDoctypeDeclHandler = start, _refuse_doctype
    with archive.open(member) as stream:
        parser.ParseFile(stream)


def _refuse_doctype(*_: object) -> None:
    raise damaged("its XML has a DOCTYPE, which 3MF forbids")
