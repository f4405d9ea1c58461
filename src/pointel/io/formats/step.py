"""STEP, meshed by OpenCASCADE through cascadio. An assembly is one shape, in millimetres."""

import re
import threading
from dataclasses import replace
from pathlib import Path

from pointel.errors import PointelError
from pointel.io.checks import damaged, import_extra
from pointel.io.formats.gltf.asset import Asset
from pointel.io.formats.gltf.reader import read_scene
from pointel.io.shape import Shape

# Relative to each edge, so that a part is meshed alike at any size. A circle gets about 50 sides.
LINEAR_DEFLECTION, ANGULAR_DEFLECTION = 0.01, 0.25
_LOCK = threading.Lock()  # OpenCASCADE's STEP reader has global settings


def read_step(path: Path) -> Shape:
    data = path.read_bytes()
    # OpenCASCADE reports these two only by printing.
    if (start := data.find(b"ISO-10303-21", 0, 4096)) < 0:
        raise damaged("it does not start with 'ISO-10303-21'")
    if not re.search(rb"END-ISO-10303-21", data[-65_536:]):
        raise damaged("truncated: it does not end with 'END-ISO-10303-21'")
    cascadio = import_extra("cascadio", "step", "STEP")
    with _LOCK:
        meshed = cascadio.load(
            data[start:],
            tol_linear=LINEAR_DEFLECTION,
            tol_angular=ANGULAR_DEFLECTION,
            tol_relative=True,
            use_parallel=False,  # its threads do not survive a fork
        )
    shape = read_scene(Asset(meshed, path.parent), named_by_mesh=True) if meshed else None
    if shape is None or shape.faces is None:
        raise PointelError(
            "OpenCASCADE finds no surface in it. Export the solid bodies as STEP again, or as STL."
        )
    # The result is glTF in metres, but with the STEP file's own axes.
    return replace(shape, points=shape.points * 1000, up="z")
