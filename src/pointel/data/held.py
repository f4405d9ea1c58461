"""A data set's shape that is held in memory, not in a file."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from pointel import io
from pointel.errors import PointelError
from pointel.io.objects import as_shape


class Held(NamedTuple):
    """Converted only when it is read, so that a large batch is never copied whole.

    Attributes:
        content: An array, a `Shape`, a file's path, or the error that converting it gave.
        part_ids: A label for each point or face, if the caller gave them.
        stamp: Changes whenever the content or its labels do.
    """

    content: Any
    part_ids: np.ndarray | None
    stamp: str

    def shape(self, name: str) -> io.Shape:
        if isinstance(self.content, PointelError):
            raise self.content
        is_file = isinstance(self.content, Path)
        return io.read(self.content) if is_file else as_shape(self.content, name)

    def part_labels(self, shape: io.Shape, name: str, field: str | None) -> io.PartLabels | None:
        """The labels that the caller gave or, failing those, the shape's own."""
        if self.part_ids is None:
            return io.part_labels(shape, name, None, field)
        given, count = {"labels": self.part_ids}, len(self.part_ids)
        if count == len(shape.points):
            return io.part_labels(io.Shape(shape.points, None, given), name, None, "labels")
        if shape.faces is not None and count == len(shape.faces):
            on_faces = io.Shape(shape.points, shape.faces, face_fields=given)
            return io.part_labels(on_faces, name, None, "labels")
        raise PointelError(
            f"{name}: has {len(shape.points):,} points and {count:,} labels; give one for each"
        )
