"""From per-point columns to a `Shape`."""

import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

import numpy as np

from pointel.errors import PointelError
from pointel.io.shape import Crs, Shape

RGBA = ("red", "green", "blue", "alpha")
RGB = RGBA[:3]
NORMALS = ("nx", "ny", "nz")
UNIT = re.compile(r"\s*(\([^()]*\)|\[[^][]*\])")
AXIS_SPELLINGS = [
    re.compile(rf"(pos|position|point|coord)?{axis}(m|mm|cm|coord|coordinate)?|{others}")
    for axis, others in [
        ("x", "east|easting|points0"),
        ("y", "north|northing|points1"),
        ("z", "elevation|elev|height|altitude|points2"),
    ]
]
GEOGRAPHIC_SPELLINGS = [
    re.compile(rf"({names})(deg|degrees|dd|m)?")
    for names in ("lon|long|lng|longitude", "lat|latitude", "alt|h")
]
BLOCK_ROWS = 16_384


@lru_cache(4096)
def plain(name: str) -> str:
    """A column's name without letter case, punctuation or a bracketed unit."""
    return re.sub(r"[\W_]+", "", UNIT.sub("", name)).casefold()


def field_key(name: str) -> str:
    """What stays of a field's name when it passes through CloudCompare or another format."""
    return re.sub(r"[\W_]+", "", re.sub(r"(?i)^scalar[_ ]", "", name)).casefold() or name


def numeric_by_name(fields: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The fields of numbers, by their plain names without CloudCompare's "scalar_"."""
    return {
        plain(name).removeprefix("scalar"): values
        for name, values in fields.items()
        if values.dtype.kind in "fiu"
    }


def axis_names(names: Iterable[str]) -> list[str | None]:
    """Which of the names mean x, y and z. A bare letter wins over any other spelling."""
    ranked = sorted(((plain(name), name) for name in names), key=lambda pair: len(pair[0]))

    def find(spellings: list[re.Pattern[str]]) -> list[str | None]:
        return [
            next((name for key, name in ranked if spelling.fullmatch(key)), None)
            for spelling in spellings
        ]

    x, y, z = find(AXIS_SPELLINGS)
    if x is None and y is None:
        longitude, latitude, height = find(GEOGRAPHIC_SPELLINGS)
        if longitude and latitude:
            return [longitude, latitude, z or height]
    return [x, y, z]


def _named_crs(x_name: str) -> Crs | None:
    return Crs("geographic") if GEOGRAPHIC_SPELLINGS[0].fullmatch(plain(x_name)) else None


def numbered(width: int) -> list[str]:
    """The names of columns that have no header."""
    return ["x", "y", "z", *(f"column{number}" for number in range(4, width + 1))]


def stack(columns: Sequence[np.ndarray]) -> np.ndarray:
    """Float64 [N, C]. Block by block, so that interleaved records are fetched from memory once."""
    table = np.empty((len(columns[0]), len(columns)))
    for start in range(0, len(table), BLOCK_ROWS):
        block = slice(start, start + BLOCK_ROWS)
        for index, column in enumerate(columns):
            table[block, index] = column[block]
    return table


def flattened(columns: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each as [N] in native byte order; an [N, C] column becomes `name_0`, `name_1`, ..."""
    flat = {}
    for name, values in columns.items():
        values = values.astype(values.dtype.newbyteorder("="), copy=False)
        if values.ndim == 1:
            flat[name] = values
        else:
            flat |= {f"{name}_{index}": column for index, column in enumerate(values.T)}
    return flat


def from_columns(columns: Mapping[str, np.ndarray]) -> Shape:
    axes = [name for name in axis_names(columns) if name is not None]
    if len(axes) < 3:
        raise PointelError(
            f"its columns are {', '.join(columns) or 'missing'}. Name three of them x, y and z."
        )
    fields = {name: values for name, values in columns.items() if name not in axes}
    points = stack([columns[axis] for axis in axes])
    return Shape(points, fields=flattened(fields), crs=_named_crs(axes[0]))


def from_table(table: np.ndarray, names: Sequence[str]) -> Shape:
    if axis_names(names) == list(names):
        return Shape(np.ascontiguousarray(table, np.float64), crs=_named_crs(names[0]))
    return from_columns(dict(zip(names, table.T)))


def joined(parts: Sequence[np.ndarray]) -> np.ndarray:
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


def merge(parts: Sequence[Shape]) -> Shape:
    """The parts one after another, with the fields that all of them have."""
    if not parts:
        return Shape(np.empty((0, 3)))
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.points) for part in parts)])
    faces = [part.faces + start for part, start in zip(parts, starts) if part.faces is not None]
    return Shape(
        joined([part.points for part in parts]),
        joined(faces) if faces else None,
        _shared([part.fields for part in parts]),
        _shared([part.face_fields for part in parts if part.faces is not None]),
        up=parts[0].up,
    )


def _shared(tables: list[dict[str, np.ndarray]]) -> dict[str, np.ndarray]:
    names = [name for first in tables[:1] for name in first if all(name in t for t in tables)]
    return {name: joined([table[name] for table in tables]) for name in names}
