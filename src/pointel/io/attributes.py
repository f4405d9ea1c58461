"""Find colour, normals and intensity among a shape's fields."""

from typing import Literal

import numpy as np

from pointel.io.colour import CHANNEL_NAMES, in_unit_range, stored_colour, surface_colour
from pointel.io.columns import field_key, numbered, numeric_by_name
from pointel.io.shape import Shape

Kind = Literal["colour", "normals", "intensity"]
# Each is a set of names as `plain` gives them, without CloudCompare's "scalar_".
SPELLINGS = {
    "colour": CHANNEL_NAMES,
    "normals": [
        *(f"{prefix}x {prefix}y {prefix}z" for prefix in ("n", "normal", "nornormal")),
        *(f"{key}0 {key}1 {key}2" for key in ("normal", "normals")),
    ],
    "intensity": [
        "normalisedintensity",  # E57's, within the limits that the scan declares
        "originalintensity",  # in a labelled LAS file, whose own dimension could not hold it
        *("intensity", "intensities", "reflectance", "reflectivity", "remission", "i", "strength"),
    ],
}


def attribute(shape: Shape, kind: Kind) -> np.ndarray | None:
    """A shape's colour, normals or intensity, whatever its file calls them.

    Returns:
        Float32 colour [N, 3] in 0..1, unit normals [N, 3] or intensity [N, 1], or None if the shape
        has none. A value that is not finite, or a normal without length, comes back as zeros.
    """
    with np.errstate(all="ignore"):
        found = stored_colour(shape.fields) if kind == "colour" else _named(shape, kind)
        if found is None:
            found = _by_position(shape).get(kind)
        if kind == "colour":
            return _colour(shape, found)
        if found is None:
            return None
        values = np.nan_to_num(found.astype(np.float32), posinf=0, neginf=0)
        if kind == "intensity":
            return values
        if not values.any():  # many tools write normals whether or not there are any
            return None
        lengths = np.linalg.norm(values, axis=1, keepdims=True)
        return values / np.where(lengths > 0, lengths, np.float32(1))


def _colour(shape: Shape, stored: np.ndarray | None) -> np.ndarray | None:
    # LAS has room for 16-bit colour, and E57 may flag all of it invalid.
    if stored is None or (stored.dtype == np.uint16 and not stored.any()) or np.isnan(stored).all():
        return surface_colour(shape)
    colour = in_unit_range(stored)
    if shape.faces is not None and colour.min() == 1:  # white vertices let a texture show
        surface = surface_colour(shape)
        return colour if surface is None else surface
    return colour


def withheld(shape: Shape) -> np.ndarray | None:
    """Bool [N]: the rows that the file marks as not to be used, or None if there are none.

    These are LAS's withheld points, also in a file that was converted from LAS. The noise classes
    7 and 18 are not among them, because many sets use the classification for ids of their own.
    """
    for name, values in shape.fields.items():
        if "withheld" in name.lower() and field_key(name) in ("withheld", "withheldflag"):
            marked = values == 1
            return marked if marked.any() else None
    return None


def _named(shape: Shape, kind: Kind) -> np.ndarray | None:
    fields = numeric_by_name(shape.fields)
    for names in map(str.split, SPELLINGS[kind]):
        if all(name in fields for name in names):
            return np.column_stack([fields[name] for name in names])
    return None


def _by_position(shape: Shape) -> dict[str, np.ndarray]:
    """What columns without a header hold by convention, where their values leave one reading."""
    names = [name for name in numbered(11)[3:] if name in shape.fields]
    if not names:
        return {}
    table = np.column_stack([shape.fields[name] for name in names])
    if len(names) == 1:
        return {"intensity": table}
    starts = {3: [0], 4: [0, 1], 6: [0, 3], 7: [0, 1, 3, 4]}.get(len(names), [])
    if len(names) == 4 and (table[:, 3] == 255).all():  # opaque alpha
        starts = [0]
    rows = table[np.isfinite(table).all(axis=1)]
    normals = [start for start in starts if are_normals(rows[:, start : start + 3])]
    colours = [
        start
        for start in starts
        if all(abs(start - taken) >= 3 for taken in normals)
        and are_colours(rows[:, start : start + 3])
    ]
    found = {
        kind: table[:, indices[0] : indices[0] + 3]
        for kind, indices in [("normals", normals), ("colour", colours)]
        if len(indices) == 1
    }
    if colours == [1]:  # x y z intensity r g b
        found["intensity"] = table[:, :1]
    return found


def are_normals(values: np.ndarray) -> bool:
    lengths = np.linalg.norm(values.astype(np.float32), axis=1)
    lengths = lengths[lengths > 0]
    return len(lengths) > 0 and bool(np.mean(np.abs(lengths - 1) < 0.02) > 0.95)


def are_colours(values: np.ndarray) -> bool:
    if len(values) == 0 or values.min() < 0:
        return False
    if (values % 1 == 0).all():
        return bool(values.max() <= 255)
    return bool(values.max() <= 1.1 and np.mean(values > 1) < 0.05)  # a few may overshoot
