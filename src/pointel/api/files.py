"""Look at files and data sets, with no model."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pointel.config.keywords import StrPath
    from pointel.io import Shape


def read(path: StrPath) -> Shape:
    """Read a point cloud or a mesh.

    Args:
        path: A file in any supported format.

    Returns:
        The file's own rows and float64 coordinates, with its faces and other fields.

    Raises:
        PointelError: If the file cannot be read.
    """
    from pointel import io

    return io.read(path)


def inspect(path: StrPath, *, objects: str | None = None) -> dict[str, Any]:
    """Say what was read from a file or a data set, and what is wrong with it.

    Args:
        path: A file, a folder of shapes, or a table of files and labels.
        objects: A field of ids. Each id is then taken as one shape, and those are counted.

    Returns:
        What `pointel inspect` prints. For a file that is its counts, bounds, fields and `problems`;
        for a data set, its layout, classes, splits, duplicates and `unreadable` files.
    """
    from pointel.data import inspection

    return inspection.inspect(Path(path), objects)
