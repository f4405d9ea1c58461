"""A shape that holds many objects, told apart by an id on each point or face."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path

import numpy as np

from pointel import io
from pointel.errors import PointelError
from pointel.io.colour import corner_colours
from pointel.io.formats.text.reader import MISSING
from pointel.io.label_fields import Field
from pointel.io.labels import EXACT_FLOATS, named_field
from pointel.io.shape import GROUP, TextSource

ObjectId = int | str
MIN_POINTS = 10  # fewer have no shape to tell

# What programs write for "no object" without declaring it. 2**31 and 2**32 are limits in float32.
_NO_DATA = {-1, -99, -999, -9999, -99_999, -(2**15), 1 - 2**31, -(2**31), -(2**63)}
_NO_DATA |= {2**16 - 1, 2**31 - 1, 2**31, 2**32 - 1, 2**32, 2**63 - 1, 2**64 - 1}
# These number an object in some files, and everything between the objects in others.
_MAYBE_BACKGROUND = {0, 255, 999, 9999, 2**15 - 1, 99_999}
_BACKGROUND_COVERS, _BACKGROUND_EXCEEDS = 0.8, 2.5  # the tile's width, and the median object's
_SAMPLED_OBJECTS, _SAMPLED_POINTS = 64, 10_000


class NoSuchFieldError(PointelError):
    """The shape has no field of the name that was to hold its objects' ids."""


class Tile:
    """The objects of a scan, or the parts of an assembly.

    Args:
        shape: The whole cloud or mesh.
        field: The name of the per-point or per-face field that holds the ids.
        name: What messages call the shape.

    Attributes:
        ids: Those of the objects that can be used, in ascending order.
        too_small: The size of each object with under `MIN_POINTS` usable points, or no face.
        background: An id, such as 0, that marks the points between the objects. It is in neither
            of those, but can still be cut out.
        on_faces: Whether the ids are on a mesh's faces.
    """

    def __init__(self, shape: io.Shape, field: str, name: str) -> None:
        self.shape, self.name = shape, name
        self._is_mesh = shape.faces is not None and len(shape.faces) > 0
        try:
            found = self._field(field)
            self._rows = _rows_by_id(found)
        except PointelError as error:
            raise type(error)(f"{name}: {error}") from None
        self.field, self.on_faces = found.name, found.on_faces
        self._faces = self._rows if self.on_faces else self._faces_by_id()
        self.background = None if self._is_mesh else self._find_background()
        sizes = self._usable_sizes()
        sizes.pop(self.background, None)  # type: ignore[arg-type]
        least = 1 if self._is_mesh else MIN_POINTS
        self.ids = [each for each, size in sizes.items() if size >= least]
        self.too_small = {each: size for each, size in sizes.items() if size < least}

    def __contains__(self, object_id: ObjectId) -> bool:
        return object_id in self._rows

    def rows(self, object_id: ObjectId) -> np.ndarray:
        """The indices of the object's points or, if `on_faces`, of its faces."""
        return self._rows[object_id]

    def vertices(self, object_id: ObjectId) -> np.ndarray:
        """The indices of the object's points, in the order in which `cut` gives them."""
        rows = self._rows[object_id]
        return np.unique(self.shape.faces[rows]) if self.on_faces else rows  # type: ignore[index]

    def object_name(self, object_id: ObjectId) -> str | None:
        """What the file calls this part of an assembly, group or node."""
        names = self.shape.group_names if self.field == GROUP else ()
        is_named = isinstance(object_id, int) and 0 <= object_id < len(names)
        return (names[int(object_id)] or None) if is_named else None

    def find(self, text: str) -> ObjectId:
        """The object that a table's cell means: by its id, or by a part's name."""
        if (object_id := parse_id(text)) in self._rows:
            return object_id
        named = self._ids_by_name.get(text.casefold(), [])
        if len(named) > 1:
            raise PointelError(
                f"{self.name} has {len(named):,} parts named {text!r}; give one of their numbers, "
                f"such as {named[0]}"
            )
        if not named:
            raise PointelError(
                f"{self.name} has no object {text!r} in its field {self.field!r}; correct the "
                "row, or --objects"
            )
        return named[0]

    def cut(self, object_id: ObjectId) -> io.Shape:
        """One object as a shape, in the tile's coordinates and with all its fields."""
        if object_id not in self._rows:
            raise PointelError(f"{self.name}: has no object {object_id} in {self.field!r}")
        shape, vertices = self.shape, self.vertices(object_id)
        cloud = replace(
            shape,
            points=shape.points.take(vertices, 0),
            faces=None,
            fields={name: values[vertices] for name, values in shape.fields.items()},
            face_fields={},
            source=shape.source if isinstance(shape.source, TextSource) else None,
            read_materials=None,
        )
        if shape.faces is None or not self._is_mesh:
            return cloud
        faces = self._faces.get(object_id, vertices[:0])

        def read_materials(path: Path) -> np.ndarray | None:
            return None if self._colours is None else self._colours[faces]

        return replace(
            cloud,
            faces=vertices.searchsorted(shape.faces[faces]),
            face_fields={name: values[faces] for name, values in shape.face_fields.items()},
            read_materials=shape.read_materials and read_materials,
        )

    @cached_property
    def _colours(self) -> np.ndarray | None:
        return corner_colours(self.shape)

    @cached_property
    def _ids_by_name(self) -> dict[str, list[ObjectId]]:
        found: dict[str, list[ObjectId]] = {}
        for each in self._rows:
            if name := self.object_name(each):
                found.setdefault(name.strip().casefold(), []).append(each)
        return found

    def _field(self, name: str) -> Field:
        shape = self.shape
        try:
            return named_field(shape, name, "--objects")
        except PointelError as error:
            if name.lower() != GROUP or shape.faces is None or GROUP in shape.face_fields:
                raise NoSuchFieldError(str(error)) from None
            return Field(GROUP, np.zeros(len(shape.faces), np.int8), True)  # a mesh of one part

    def _faces_by_id(self) -> dict[ObjectId, np.ndarray]:
        """With ids on the vertices, an object has the faces whose corners are all its own."""
        if self.shape.faces is None or not self._is_mesh:
            return {}
        owner, ids = np.full(len(self.shape.points), -1), list(self._rows)
        for index, rows in enumerate(self._rows.values()):
            owner[rows] = index
        a, b, c = owner[self.shape.faces.T]
        groups = _grouped(np.where((a == b) & (b == c), a, -1))
        return {ids[index]: faces for index, faces in groups.items() if index >= 0}

    def _usable_sizes(self) -> dict[ObjectId, int]:
        if self._is_mesh:
            return {each: len(self._faces.get(each, ())) for each in self._rows}
        usable = np.isfinite(self.shape.points) @ np.ones(3, np.uint8) == 3
        if (withheld := io.withheld(self.shape)) is not None:
            usable &= ~withheld
        if usable.all():
            return {each: len(rows) for each, rows in self._rows.items()}
        return {each: int(usable[rows].sum()) for each, rows in self._rows.items()}

    def _find_background(self) -> ObjectId | None:
        """The lowest or highest id, if it is a usual filler and its points lie all over."""
        ids = list(self._rows)
        for candidate in (ids[0], ids[-1]) if len(ids) > 1 else ():
            if candidate in _MAYBE_BACKGROUND:
                others = [each for each in ids if each != candidate]
                sampled = others[:: max(1, len(others) // _SAMPLED_OBJECTS)]
                usual = np.median([self._width(self._rows[each]) for each in sampled])
                whole = self._width(np.arange(len(self.shape.points)))
                least = max(_BACKGROUND_COVERS * whole, _BACKGROUND_EXCEEDS * usual)
                if self._width(self._rows[candidate]) > least:
                    return candidate
        return None

    def _width(self, rows: np.ndarray) -> float:
        """Of these points as seen from above, without the few that lie farthest out."""
        points = self.shape.points[rows[:: max(1, len(rows) // _SAMPLED_POINTS)]]
        level = np.delete(points[np.isfinite(points).all(1)], "xyz".index(self.shape.up), 1)
        if not len(level):
            return 0.0
        low, high = np.percentile(level, [2, 98], axis=0)
        return float(np.hypot(*(high - low)))


def parse_id(text: str) -> ObjectId:
    """A whole number, also as a spreadsheet writes it ("12.0", "12,00"); or else the text."""
    whole, _, fraction = text.strip().replace(",", ".").partition(".")
    is_number = whole.removeprefix("-").isdecimal() and not fraction.strip("0")
    return int(whole) if is_number else text.strip()


def _grouped(values: np.ndarray) -> dict:
    """Each distinct value, in ascending order, with the ascending indices that have it."""
    order = values.argsort(stable=True)
    ordered = values[order]
    starts = np.flatnonzero(ordered[1:] != ordered[:-1]) + 1
    distinct = ordered[np.append(0, starts)].tolist() if len(values) else []
    return dict(zip(distinct, np.split(order, starts)))


def _rows_by_id(field: Field) -> dict[ObjectId, np.ndarray]:
    """The rows of each id, without those that mean "no data"."""
    values, found = field.values, {}
    if values.dtype.kind == "f":
        with np.errstate(invalid="ignore"):
            is_missing = ~(np.abs(values) < EXACT_FLOATS) | (values == field.no_data)
        values = np.where(is_missing, -1, values)
        if len(wrong := np.flatnonzero(values != np.rint(values))):
            raise PointelError(
                f"its field {field.name!r} has {values[wrong[0]]} in row {wrong[0] + 1}, but ids "
                "of objects are whole numbers or names. Choose another field with --objects."
            )
        found = _grouped(values.astype(np.int64))
    elif values.dtype.kind in "biu":
        found = {int(value): rows for value, rows in _grouped(values).items()}
    else:
        for word, rows in _grouped(
            values.astype(str) if values.dtype.hasobject else values
        ).items():
            text = word.decode(errors="replace") if isinstance(word, bytes) else word
            if text.strip().lower() not in (*MISSING, "nan"):
                key = parse_id(text)
                found[key] = np.union1d(found[key], rows) if key in found else rows
        found = dict(sorted(found.items(), key=lambda pair: (isinstance(pair[0], str), pair[0])))

    def is_no_data(value: ObjectId) -> bool:
        if value not in _NO_DATA or isinstance(value, str):
            return value == field.no_data
        # A count that runs through one of these values has an object there.
        return value in (-1, field.no_data) or value - (1 if value > 0 else -1) not in found

    return {value: rows for value, rows in found.items() if not is_no_data(value)}
