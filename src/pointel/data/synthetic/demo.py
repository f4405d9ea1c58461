"""Generated meshes of eight kinds of part, for the demo."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from trimesh import Trimesh, creation, sample, transformations, util

from pointel.errors import PointelError
from pointel.utils.fs import replacing, write_text
from pointel.utils.logging import logger

Draw = Callable[[float, float], float]
_NOTE = "These meshes are synthetic: `pointel demo` generated them, and none is a scan.\n"
_FORMATS = "stl", "ply", "obj", "off"
_OF_EACH_CLASS, _LABELLED, _CHAIRS, _UNSEEN = 12, 4, 16, 999


def _box(size: tuple[float, float, float], x: float = 0, y: float = 0, z: float = 0) -> Trimesh:
    """Standing on height z."""
    return creation.box(size).apply_translation([x, y, z + size[2] / 2])


def _turned(*profile: tuple[float, float], sides: int = 24) -> Trimesh:
    """A (radius, height) profile, turned about the up axis."""
    return creation.revolve(np.array(profile), sections=sides)


def _ring(inner: float, outer: float, height: float, sides: int = 24) -> Trimesh:
    return _turned(
        (inner, 0), (outer, 0), (outer, height), (inner, height), (inner, 0), sides=sides
    )


def _legs(u: Draw, width: float, depth: float, height: float) -> list[Trimesh]:
    thick, inset = u(0.04, 0.12), u(0.36, 0.46)
    corners = [(x * width * inset, y * depth * inset) for x in (-1, 1) for y in (-1, 1)]
    return [_box((thick, thick, height), x, y) for x, y in corners]


def _bolt(u: Draw) -> list[Trimesh]:
    length = u(3, 12)
    head = _turned(
        (0, length), (r := u(1.5, 2.2), length), (r, top := length + u(0.8, 1.8)), (0, top), sides=6
    )
    return [_turned((0, 0), (0.8, 0), (1, 0.3), (1, length)), head]


def _bottle(u: Draw) -> list[Trimesh]:
    body, neck = u(2, 5), u(0.25, 0.6)
    top = (shoulder := body + u(0.4, 1.8)) + u(0.3, 1.6)
    return [_turned((0, 0), (u(0.8, 1), 0), (1, body), (neck, shoulder), (neck, top), (0, top))]


def _bracket(u: Draw) -> list[Trimesh]:
    width, thick, length = u(0.4, 1.4), u(0.04, 0.18), u(0.8, 2)
    return [_box((length, width, thick), length / 2), _box((thick, width, u(0.6, 1.8)))]


def _chair(u: Draw) -> list[Trimesh]:
    width, depth, height = u(0.8, 1.3), u(0.8, 1.1), u(0.7, 1.3)
    back = _box((width, u(0.05, 0.15), u(0.4, 1.3)), 0, depth / 2, height)
    return [_box((width, depth, u(0.05, 0.2)), z=height), back, *_legs(u, width, depth, height)]


def _gear(u: Draw) -> list[Trimesh]:
    height, count, reach = u(0.15, 0.7), int(u(7, 18)), u(0.35, 0.6)
    teeth = [_box((reach, 3 / count, height), 1.05) for _ in range(count)]
    for index, tooth in enumerate(teeth):
        tooth.apply_transform(transformations.rotation_matrix(index * math.tau / count, [0, 0, 1]))
    return [_ring(u(0.15, 0.55), 1, height), *teeth]


def _mug(u: Draw) -> list[Trimesh]:
    height, foot, wall = u(1.6, 3.2), u(0.7, 1), u(0.06, 0.15)
    cup = _turned(
        (0, 0), (foot, 0), (1, height), (1 - wall, height), (foot - wall, wall), (0, wall)
    )
    radius = u(0.22, 0.33) * height
    handle = creation.torus(radius, u(0.07, 0.14), 16, 8)
    handle.update_faces(handle.triangles_center[:, 0] > 0)
    handle.apply_transform(transformations.rotation_matrix(math.pi / 2, [1, 0, 0]))
    return [cup, handle.apply_translation([foot, 0, height / 2])]


def _nut(u: Draw) -> list[Trimesh]:
    return [_ring(u(0.4, 0.68), 1, u(0.35, 1.1), sides=6 if u(0, 1) < 0.8 else 4)]


def _table(u: Draw) -> list[Trimesh]:
    width, depth, height = u(1, 2.6), u(0.8, 1.4), u(0.5, 1.3)
    return [_box((width, depth, u(0.04, 0.2)), z=height), *_legs(u, width, depth, height)]


_KINDS = {
    make.__name__[1:]: make
    for make in (_bolt, _bottle, _bracket, _chair, _gear, _mug, _nut, _table)
}


def make_mesh(kind: str, seed: int) -> Trimesh:
    """One with random proportions, heading, units and position. Its faces know their piece."""
    random = np.random.default_rng([seed, list(_KINDS).index(kind)])
    pieces = _KINDS[kind](random.uniform)
    mesh = util.concatenate(pieces)
    assert isinstance(mesh, Trimesh)
    # The pieces after the second are all legs.
    mesh.face_attributes["label"] = np.concatenate(
        [np.full(len(piece.faces), min(index, 2), np.uint8) for index, piece in enumerate(pieces)]
    )
    mesh.apply_transform(transformations.rotation_matrix(random.uniform(0, math.tau), [0, 0, 1]))
    return mesh.apply_translation(random.uniform(-5, 5, 3)).apply_scale(10 ** random.uniform(-1, 2))


class DemoFiles(NamedTuple):
    """Shapes, a table that labels a few, and one more; labelled chairs, and a scan of another."""

    shapes: Path
    table: Path
    new_file: Path
    chairs: Path
    scan: Path


def write_demo_files(out: Path) -> DemoFiles:
    """Those that an earlier demo wrote are kept."""
    names = "shapes", "labels.csv", "unseen-mug.stl", "chairs", "unseen-chair.xyz"
    made, note = DemoFiles(*(out / name for name in names)), out / "SYNTHETIC.txt"
    if not note.exists():
        results = [out / name for name in ("run", "parts-run", "labelled-chair.ply")]
        if taken := [path for path in (*made, *results) if path.exists()]:
            raise PointelError(f"{taken[0]}: is not the demo's; choose another --out")
        write_text(note, _NOTE)
    files = {
        made.shapes / kind / f"{kind}_{seed:02}.{_FORMATS[seed % len(_FORMATS)]}": (kind, seed)
        for kind in _KINDS
        for seed in range(_OF_EACH_CLASS)
    }
    rows = (
        f"{path.relative_to(out).as_posix()},{kind if seed < _LABELLED else ''}\n"
        for path, (kind, seed) in files.items()
    )
    write_text(made.table, "file,label\n" + "".join(rows))
    files |= {made.chairs / f"chair_{n:02}.ply": ("chair", 1000 + n) for n in range(_CHAIRS)}
    logger.info(f"Generating {len(files)} synthetic meshes in {out}")
    for path, (kind, seed) in (files | {made.new_file: ("mug", _UNSEEN)}).items():
        if not path.exists():
            mesh = make_mesh(kind, seed)
            if path.parent != made.chairs:
                mesh.face_attributes.clear()
            with replacing(path) as file:
                mesh.export(file, path.suffix[1:])
    write_text(made.chairs / "part_names.csv", "id,name\n0,seat\n1,back\n2,leg\n")
    with replacing(made.scan) as file:
        np.savetxt(file, sample.sample_surface(make_mesh("chair", _UNSEEN), 20_000, seed=0)[0])
    return made
