"""What every writer is given, and how it fits names and types to its format."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from itertools import chain, count
from typing import NamedTuple

import numpy as np

from pointel.errors import PointelError
from pointel.io.attributes import attribute
from pointel.io.colour import CHANNEL_NAMES, as_bytes
from pointel.io.columns import RGB, RGBA, field_key
from pointel.io.shape import Shape

Columns = dict[str, np.ndarray]


class Labelled(NamedTuple):
    """A shape with its new labels, as a format's writer receives it."""

    shape: Shape
    fields: Columns  # all that is written for each point but its coordinates, in order
    face_fields: Columns
    label: str | None  # the name of the new labels among `fields`, if they are ids
    unlabelled: int
    names: Mapping[int, str]
    is_coloured: bool  # whether red, green and blue are the parts' colours

    def legend(self) -> str:
        names = {str(part): name for part, name in self.names.items()}
        return json.dumps({"field": self.label, "unlabelled": self.unlabelled, "names": names})

    def with_rgb(self, dtype: type[np.uint8 | np.uint16] = np.uint8) -> Columns:
        """The fields, with the colour as `red`, `green` and `blue` over the whole of this type."""
        if self.is_coloured:
            scale = dtype(np.iinfo(dtype).max // 255)
            return self.fields | {name: self.fields[name] * scale for name in RGB}
        if (colour := attribute(self.shape, "colour")) is None:
            return dict(self.fields)
        scaled = as_bytes(colour) if dtype == np.uint8 else np.rint(colour * 65_535).astype(dtype)
        channels = dict(zip(RGB, scaled.T))
        if all(np.array_equal(self.fields.get(n, []), channels[n]) for n in RGB):
            return self.fields | channels
        return channels | uncoloured(self.fields)

    def with_plain_colour(self) -> Columns:
        """The fields, with a colour that is packed or on the surface also as three channels."""
        has_channels = _channel_names(self.fields) or "column6" in self.fields
        return dict(self.fields) if has_channels else self.with_rgb()


def _channel_names(columns: Columns) -> set[str]:
    keys = set(map(field_key, columns))
    return {key for names in map(str.split, CHANNEL_NAMES) if keys >= {*names} for key in names}


def uncoloured(columns: Columns) -> Columns:
    """With whatever a viewer would show as colour under another name."""
    shown = {*RGBA, "rgb", "rgba", *_channel_names(columns)}
    result: Columns = {}
    for name, values in columns.items():
        is_shown = field_key(name) in shown
        result[free_name(name, "original", [*columns, *result]) if is_shown else name] = values
    return result


def free_name(name: str, prefix: str, taken: Iterable[str]) -> str:
    """The first of `name`, `prefix_name`, `prefix_name_2`, ... that is like none of `taken`."""
    keys = set(map(field_key, taken))
    choices = chain([name, f"{prefix}_{name}"], (f"{prefix}_{name}_{n}" for n in count(2)))
    return next(choice for choice in choices if field_key(choice) not in keys)


def renamed(columns: Columns, reserved: Collection[str], spell: Callable[[str], str]) -> Columns:
    """Under names that the format can hold. One that is then not free gets `original_`."""
    result: Columns = {}
    for name, values in columns.items():
        new = spell(name) or "unnamed"
        if new in reserved or new in result or (new != name and new in columns):
            new = free_name(new, "original", [*reserved, *result, *columns])
        result[new] = values
    return result


def holds(dtype: np.dtype | str, values: np.ndarray) -> bool:
    """Whether this type holds each of the values exactly."""
    dtype = np.dtype(dtype)
    if values.dtype.kind not in "biuf":
        return False
    if values.dtype == dtype:
        return True
    with np.errstate(all="ignore"):
        cast = values.astype(dtype)
        if dtype.kind != "f":
            return bool((cast == values).all())
        # Compared in the values' own type: as floats, neighbouring large integers are equal.
        return np.array_equal(cast.astype(values.dtype), values, equal_nan=True)


def cannot_hold(kind: str, name: str, values: np.ndarray) -> PointelError:
    is_text = values.dtype.kind in "SU"
    what, others = ("words", ".csv or .npz") if is_text else (f"{values.dtype} values", ".npz")
    return PointelError(f"{kind} cannot hold the {what} of the field {name!r}. Write {others}.")


def blocks(rows: int, size: int) -> Iterator[slice]:
    return (slice(start, min(start + size, rows)) for start in range(0, rows, size))
