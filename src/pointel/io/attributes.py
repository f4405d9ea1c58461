"""Find colour, normals and intensity among a shape's fields."""

from typing import Literal

import numpy as np

from pointel.io.columns import field_key, numbered, plain
from pointel.io.shape import Shape

Kind = Literal["colour", "normals", "intensity"]
# Each is a set of names as `plain` gives them, without CloudCompare's "scalar_".
SPELLINGS = {
    "colour": [
        *(f"{prefix}red {prefix}green {prefix}blue" for prefix in ("", "diffuse", "color")),
        "r g b",
        "rf gf bf",
        *(f"{key}0 {key}1 {key}2" for key in ("rgb", "color", "colors", "colour", "colours")),
    ],
    "normals": [
        *(f"{prefix}x {prefix}y {prefix}z" for prefix in ("n", "normal", "nornormal")),
        *(f"{key}0 {key}1 {key}2" for key in ("normal", "normals")),
    ],
    "intensity": ["intensity", "intensities", "reflectance", "reflectivity", "remission", "i"],
}


def attribute(shape: Shape, kind: Kind) -> np.ndarray | None:
    """Float32 colour [N, 3] in 0..1, unit normals [N, 3] or raw intensity [N, 1], if it has them.

    A value that is not finite, or a normal without length, comes back as zeros.
    """
    with np.errstate(all="ignore"):
        found = _named(shape, kind)
        if found is None:
            found = _by_position(shape).get(kind)
        if found is None:
            return None
        values = np.nan_to_num(found.astype(np.float32), posinf=0, neginf=0)
        if kind == "intensity":
            return values
        # LAS has room for 16-bit colour, and many tools for normals, whether or not there are any.
        if not values.any() and (kind == "normals" or found.dtype == np.uint16):
            return None
        if kind == "normals":
            lengths = np.linalg.norm(values, axis=1, keepdims=True)
            return values / np.where(lengths > 0, lengths, np.float32(1))
        # The type does not tell the range: LAS often holds 8-bit colour in its 16 bits.
        top = values.max()
        white = 1 if top <= 1.001 and found.dtype.kind == "f" else 255 if top <= 255 else 65_535
        return np.clip(values / white, 0, 1)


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
    fields = {
        plain(name).removeprefix("scalar"): values
        for name, values in shape.fields.items()
        if values.dtype.kind in "fiu"
    }
    for names in map(str.split, SPELLINGS[kind]):
        if all(name in fields for name in names):
            return np.column_stack([fields[name] for name in names])
    packed = fields.get("rgb", fields.get("rgba"))
    if kind != "colour" or packed is None:
        return None
    bits = packed.astype(np.float32).view(np.uint32) if packed.dtype.kind == "f" else packed
    return (bits.astype(np.uint32)[:, None] >> [16, 8, 0]).astype(np.uint8)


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
    top = 255 if (values % 1 == 0).all() else 1
    return len(values) > 0 and bool(values.min() >= 0 and values.max() <= top)
