"""Parts that users mark without a field of ids: named groups, and painted colours.

A part's id follows from its name or its colour alone, so it is the same in every file. It has 24
bits, which viewers that hold labels as float32 keep exactly.
"""

import hashlib
import re
import unicodedata

import numpy as np

from pointel.errors import PointelError
from pointel.io.attributes import attribute
from pointel.io.colour import as_bytes, corner_colours
from pointel.io.shape import UNLABELLED, Shape

COLOUR = "colour"
COPY_NUMBER = re.compile(r"(\.\d{3}|:\d+|<\d+>)$")  # as Blender and CAD programs number copies
FEW_COLOURS = 16  # with more, the rare ones are blends at the borders, or it is a photograph
MOST_COLOURS = 256
LEAST_FRACTION, LEAST_COVERED = 0.001, 0.8


def part_name(group_name: str) -> str:
    """The same for "Leg", "leg" and "leg.001"."""
    return COPY_NUMBER.sub("", unicodedata.normalize("NFC", group_name).strip()).strip().lower()


def name_id(name: str) -> int:
    return int.from_bytes(hashlib.sha256(name.encode(errors="replace")).digest()[:3])


def group_ids(shape: Shape, groups: np.ndarray) -> np.ndarray:
    """Int64 part ids for the values of the shape's `group` field."""
    names = map(part_name, shape.group_names)
    return np.array([name_id(name) if name else UNLABELLED for name in names], np.int64)[groups]


def colour_ids(shape: Shape) -> tuple[np.ndarray, bool] | None:
    """Int64 ids 0xRRGGBB and whether they are for faces, or None if the shape has no colour.

    Raises:
        PointelError: if the colours are not a few flat ones.
    """
    corners, vertices = corner_colours(shape), attribute(shape, "colour")
    if vertices is None:
        return None
    ids, on_faces = _packed(vertices), False
    if corners is not None:
        first, second, third = (_packed(corners[:, corner]) for corner in range(3))
        faces = np.where(second == third, second, first)
        if np.ptp(faces) or not np.ptp(ids):  # one material may lie under painted vertices
            ids, on_faces = faces, True
    distinct, counts = np.unique(ids, return_counts=True)
    if len(distinct) <= FEW_COLOURS:
        return ids, on_faces
    flat = counts >= max(LEAST_FRACTION * len(ids), 4)
    if flat.sum() > MOST_COLOURS or counts[flat].sum() < LEAST_COVERED * len(ids):
        raise PointelError(
            f"it has {len(distinct):,} different colours, which are no painted parts. "
            "Paint each part in one flat colour, with a hard brush."
        )
    return np.where(np.isin(ids, distinct[flat]), ids, UNLABELLED), on_faces


def _packed(colour: np.ndarray) -> np.ndarray:
    return as_bytes(colour) @ np.array([1 << 16, 1 << 8, 1], np.int64)
