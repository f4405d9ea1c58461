"""Poses, and the parts of a scene or an assembly joined into one shape."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from pointel.io.columns import NORMALS, merge
from pointel.io.shape import GROUP, Shape


def rotation_matrix(w: float, x: float, y: float, z: float) -> np.ndarray:
    """From a quaternion of any length; all zeros, as some scanners write, is no rotation.

    SciPy's is too slow to import for this.
    """
    cross = np.array([[0, -z, y], [z, 0, -x], [-y, x, 0]])
    squared_length = w * w + x * x + y * y + z * z or 1
    return np.eye(3) + 2 * (w * cross + cross @ cross) / squared_length


def transformed(shape: Shape, transform: np.ndarray) -> Shape:
    """With its points and normals moved by a 4 x 4 matrix."""
    linear, fields, faces = transform[:3, :3], dict(shape.fields), shape.faces
    if all(name in fields for name in NORMALS):
        normals = np.column_stack([fields[name] for name in NORMALS]) @ np.linalg.pinv(linear)
        fields |= dict(zip(NORMALS, normals.T))
    if faces is not None and np.linalg.det(linear) < 0:  # a mirror turns faces inside out
        faces = faces[:, ::-1]
    points = shape.points @ linear.T + transform[:3, 3]
    return replace(shape, points=points, faces=faces, fields=fields)


def assembled(parts: Sequence[Shape], names: Sequence[str]) -> Shape:
    """The parts as one shape, with a `group` field that numbers them. A name may be empty."""
    shape = merge(parts)
    if len(parts) < 2 and not any(names):
        return shape
    if shape.faces is None:
        fields, sizes = shape.fields, [len(part.points) for part in parts]
    else:
        fields = shape.face_fields
        sizes = [0 if part.faces is None else len(part.faces) for part in parts]
    fields[GROUP] = np.repeat(np.arange(len(parts), dtype=np.int32), sizes)
    return replace(shape, group_names=tuple(names))
