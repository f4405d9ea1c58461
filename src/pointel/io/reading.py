"""Choose the reader for a file and check what it gives."""

import os
from dataclasses import replace

from pointel.errors import PointelError
from pointel.io.checks import check_limits, opening
from pointel.io.formats import e57, gltf, obj, off, pcd, stl
from pointel.io.formats.las import reader as las
from pointel.io.formats.numpy import reader as arrays
from pointel.io.formats.ply import reader as ply
from pointel.io.formats.text import reader as text
from pointel.io.shape import Shape

READERS = {
    ".ply": ply.read,
    ".pcd": pcd.read,
    ".e57": e57.read,
    ".obj": obj.read,
    ".stl": stl.read,
    **dict.fromkeys([".las", ".laz"], las.read),
    **dict.fromkeys([".off", ".coff"], off.read),
    **dict.fromkeys([".gltf", ".glb"], gltf.read),
    **dict.fromkeys([".npy", ".npz"], arrays.read),
    **dict.fromkeys([".xyz", ".pts", ".txt", ".csv", ".asc"], text.read),
}
SUFFIXES = frozenset(READERS)


def read(path: str | os.PathLike[str]) -> Shape:
    """Read a point cloud or a mesh: the file's own rows, in its own order and coordinates.

    Raises:
        PointelError: for any file that cannot be read. The message starts with the path.
    """
    with opening(path) as file:
        reader = READERS.get(file.suffix.lower())
        if reader is None:
            raise PointelError(
                f"the suffix {file.suffix!r} is not a known format. "
                f"Convert it to one of {', '.join(sorted(SUFFIXES))}."
            )
        shape = reader(file)
        if len(shape.points) == 0:
            raise PointelError("it holds no points. Check what was selected for export.")
        check_limits(len(shape.points), 0 if shape.faces is None else len(shape.faces))
        return replace(shape, path=str(file.absolute()))
