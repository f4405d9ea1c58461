"""A shape's colour, in whichever way its file stores it."""

from collections.abc import Mapping

import numpy as np

from pointel.errors import PointelError
from pointel.io.checks import opening
from pointel.io.columns import numeric_by_name
from pointel.io.shape import Shape

CHANNEL_NAMES = [
    *(f"{prefix}red {prefix}green {prefix}blue" for prefix in ("", "diffuse", "color")),
    "r g b",
    "rf gf bf",
    *(f"{key}0 {key}1 {key}2" for key in ("rgb", "color", "colors", "colour", "colours")),
]
SPLAT_CHANNELS = "fdc0 fdc1 fdc2"
SPHERICAL_HARMONIC_0 = 0.28209479177387814


def stored_colour(fields: Mapping[str, np.ndarray]) -> np.ndarray | None:
    """[N, 3] in the file's own range: from three channels, a packed field, or a Gaussian splat."""
    fields = numeric_by_name(fields)
    for names in map(str.split, CHANNEL_NAMES):
        if all(name in fields for name in names):
            return np.column_stack([fields[name] for name in names])
    if (packed := fields.get("rgb", fields.get("rgba"))) is not None:
        # PCL keeps the bits in a float32; in text, they may be spelled as a whole number.
        is_whole = packed.dtype.kind != "f" or (
            packed.itemsize == 8 and ((packed % 1 == 0) & (packed >= 0) & (packed < 2**32)).all()
        )
        bits = packed.astype(np.uint32) if is_whole else packed.astype(np.float32).view(np.uint32)
        return (bits[:, None] >> [16, 8, 0]).astype(np.uint8)
    if all(name in fields for name in SPLAT_CHANNELS.split()):
        weights = np.column_stack([fields[name] for name in SPLAT_CHANNELS.split()])
        return np.clip(0.5 + SPHERICAL_HARMONIC_0 * weights, 0, 1)
    return None


def in_unit_range(stored: np.ndarray) -> np.ndarray:
    """Float32 in 0..1. The type does not tell the range: LAS often has 8-bit colour in 16 bits."""
    values = np.nan_to_num(stored.astype(np.float32), posinf=0, neginf=0)
    top, white = values.max(), 65_535
    if stored.dtype.kind == "f" and (top <= 1.001 or _overshoots_one(values, top)):
        white = 1
    elif top <= 255 or (top < 512 and np.mean(values > 255) < 0.01):
        white = 255
    return np.clip(values / white, 0, 1)


def _overshoots_one(values: np.ndarray, top: float) -> bool:
    """Whether fractions up to 1 have a few values past it, as filters and lighting leave them."""
    low = values[values < 1]
    return bool((low > 0).any() and (top < 2 or np.mean(values > 1.001) < 0.05))


def as_bytes(colour: np.ndarray) -> np.ndarray:
    """Uint8 from 0..1. Programs widen 8 bits to 16 by 256 or by 257, and both come back exactly."""
    wide = np.rint(colour * 65_535).astype(np.uint16)
    return (np.rint(colour * 255) if (wide & 255).any() else wide >> 8).astype(np.uint8)


def corner_colours(shape: Shape) -> np.ndarray | None:
    """Float32 [F, 3, 3] in 0..1 at each triangle's corners, from face colours or materials.

    None if there are neither, or a material or texture cannot be read.
    """
    if shape.faces is None:
        return None
    if (stored := stored_colour(shape.face_fields)) is not None:
        return np.repeat(in_unit_range(stored)[:, None], 3, axis=1)
    if shape.read_materials is None or shape.path is None:
        return None
    try:
        with opening(shape.path) as file:
            colours = shape.read_materials(file)
    except PointelError:
        return None
    return colours.clip(0, 1) if colours is not None and len(colours) == len(shape.faces) else None


def surface_colour(shape: Shape) -> np.ndarray | None:
    """Float32 [N, 3]: at each vertex, the mean of `corner_colours`."""
    corners = corner_colours(shape)
    if corners is None or shape.faces is None:
        return None
    vertices, count = shape.faces.ravel(), len(shape.points)
    sums = [np.bincount(vertices, channel, count) for channel in corners.reshape(-1, 3).T]
    uses = np.bincount(vertices, minlength=count).clip(1)
    return (np.column_stack(sums) / uses[:, None]).astype(np.float32)
