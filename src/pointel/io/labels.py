"""A shape's part labels, from one of its fields or from a `.seg` file."""

import codecs
import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointel.errors import PointelError
from pointel.io.checks import opening
from pointel.io.columns import field_key
from pointel.io.formats.text.reader import MISSING
from pointel.io.label_fields import Field, all_fields, candidates, varying_fields
from pointel.io.painted import COLOUR, colour_ids, group_ids, name_id, part_name
from pointel.io.shape import GROUP, UNLABELLED, PolygonSource, Shape

SEG = ".seg"
SEG_SPELLINGS = ["".join(letters) for letters in product(".", "sS", "eE", "gG")]
EXACT_FLOATS = 2**53  # from here on, a float may be a neighbouring id after rounding


class PartLabels(NamedTuple):
    """Int64 `ids` for each vertex or each triangle, and the `field` (or ".seg") that held them."""

    ids: np.ndarray
    on_faces: bool
    field: str


def part_labels(
    shape: Shape, name: str, path: str | None = None, field: str | None = None
) -> PartLabels | None:
    """The labels in `field`; without one, in a `.seg` file or the only field that can be meant.

    Args:
        name: what messages call the shape.
        path: the shape's file, beside which a `.seg` file is looked for.
        field: a field's name, ".seg", "group" for named groups or nodes, or "colour" for paint.

    Raises:
        PointelError: if `field` is missing, several could be meant, or the values are not ids.
    """
    if field in (None, *SEG_SPELLINGS) and path is not None and (files := label_files(path)):
        with opening(files[0]) as file:
            return _read_seg(file, shape, name)
    try:
        if _means_colour(shape, field) and (painted := colour_ids(shape)):
            return PartLabels(*painted, COLOUR)
        found = candidates(shape) if field is None else _matching(shape, field, "--label-field")
        if len(found) > 1:
            raise PointelError(
                f"its part labels could be in {_listed(found, shape)}. "
                "Choose one with --label-field."
            )
        if not found:
            return None
        key, values, on_faces, no_data = found[0]
        holder = f"its field {key!r}"
        if key == GROUP and shape.group_names:
            ids = group_ids(shape, values.astype(np.intp))
        elif no_data is None:
            ids = _ids(values, holder)
        else:
            missing = values == no_data
            ids = np.where(missing, UNLABELLED, _ids(np.where(missing, 0, values), holder))
        return PartLabels(ids, on_faces, _spelled(found[0], shape))
    except PointelError as error:
        raise PointelError(f"{name}: {error}") from None


def part_names(shape: Shape, labels: PartLabels) -> dict[int, str]:
    """The names that the shape itself gives to the ids in `labels`: its groups' or its colours'."""
    if labels.field == GROUP:
        return {name_id(name): name for name in map(part_name, shape.group_names) if name}
    if labels.field == COLOUR and _means_colour(shape, COLOUR):
        return {part: f"#{part:06x}" for part in np.unique(labels.ids).tolist() if part >= 0}
    return {}


def possible_labels(shape: Shape) -> list[str]:
    """What `--label-field` could name to get several parts from this shape."""
    names = [_spelled(each, shape) for each in varying_fields(shape)]
    with suppress(PointelError):
        if (painted := colour_ids(shape)) and painted[0].min() < painted[0].max():
            names.append(COLOUR)
    return names


def _means_colour(shape: Shape, field: str | None) -> bool:
    """Whether `field` asks for painted colours, and no field of the shape is so called."""
    if field is None or field.lower() not in ("colour", "colours", "color", "colors"):
        return False
    return all(field_key(each.name) != field.lower() for each in all_fields(shape))


def label_files(path: str) -> list[str]:
    """The `.seg` files that exist for this file, the one that counts first. Lists no folder."""
    file = Path(path)
    folders = [file.parent]
    if (parent := file.absolute().parent).name.lower() == "points":
        folders.append(parent.with_name("points_label"))
    stems = [str(folder / file.stem) for folder in folders]
    spellings = ((stem + suffix for suffix in SEG_SPELLINGS) for stem in stems)
    return [found for each in spellings if (found := next(filter(os.path.isfile, each), None))]


def named_field(shape: Shape, name: str, flag: str) -> Field:
    """The per-point or per-face field that the user means by `name`, as the value of `flag`."""
    if len(found := _matching(shape, name, flag)) > 1:
        raise PointelError(f"{name!r} could be any of {_listed(found, shape)}. Correct {flag}.")
    return found[0]


def _matching(shape: Shape, wanted: str, flag: str) -> list[Field]:
    fields = all_fields(shape)
    exact = [each for each in fields if _spelled(each, shape) == wanted]
    found = exact or [each for each in fields if field_key(each.name) == field_key(wanted)]
    if not found:
        held = f"Its fields are {_listed(fields, shape)}" if fields else "It has only coordinates"
        raise PointelError(f"it has no field {wanted!r}. {held}. Correct {flag}, or leave it out.")
    return found


def _spelled(field: Field, shape: Shape) -> str:
    """The name that picks this field, even where vertices and faces both have one so called."""
    return f"face:{field.name}" if field.on_faces and field.name in shape.fields else field.name


def _listed(fields: list[Field], shape: Shape) -> str:
    return ", ".join(repr(_spelled(each, shape)) for each in fields)


def _ids(values: np.ndarray, holder: str) -> np.ndarray:
    def refuse(wrong: np.ndarray, cause: str) -> None:
        if wrong.any():
            row = int(wrong.argmax())
            raise PointelError(f"{holder} has {values[row]} in row {row + 1}, {cause}.")

    if values.dtype.kind not in "biuf":
        return _parsed(values.astype(bytes if values.dtype.kind == "S" else str).tolist(), holder)
    too_large = "which is too large to be held exactly. Give the parts smaller ids"
    if values.dtype.kind != "f":
        if values.dtype == np.uint64:
            refuse(values >= 2**63, too_large)
        return values.astype(np.int64)
    missing = np.isnan(values)
    numbers = np.where(missing, 0, values).astype(np.float64, copy=False)
    refuse(
        np.isinf(numbers) | (numbers != np.rint(numbers)),
        "but part ids are whole numbers. Round them, or choose another field with --label-field",
    )
    refuse(np.abs(numbers) >= EXACT_FLOATS, too_large)
    return np.where(missing, UNLABELLED, numbers.astype(np.int64))


def _parsed(cells: Sequence[bytes | str], holder: str) -> np.ndarray:
    with suppress(ValueError, OverflowError):  # as integers first, which keeps all 64 bits
        return np.fromiter(map(int, cells), np.int64, len(cells))
    numbers = np.empty(len(cells))
    for row, cell in enumerate(cells):
        try:
            numbers[row] = float(cell)
        except ValueError:
            text = cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)
            if text.strip().lower() not in MISSING:
                raise PointelError(
                    f"{holder} has {text[:40]!r} in row {row + 1}. "
                    "Give each row one whole number as its part id."
                ) from None
            numbers[row] = np.nan
    return _ids(numbers, holder)


def _read_seg(file: Path, shape: Shape, name: str) -> PartLabels:
    lines = file.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
    ids = _parsed(lines, "it")
    counts = {"points": len(shape.points)}
    repeats = shape.source.triangles if isinstance(shape.source, PolygonSource) else None
    if shape.faces is not None:
        if repeats is not None and repeats.sum() == len(shape.faces):
            counts["polygons"] = len(repeats)
        counts["triangles"] = len(shape.faces)
    # An empty line is a row without a label, unless it only pads the end of the file.
    filled = len(lines)
    while filled and not lines[filled - 1].strip():
        filled -= 1
    for rows, (things, count) in product([filled, len(lines)], counts.items()):
        if rows == count:
            found = ids[:rows]
            if things == "polygons" and repeats is not None:
                found = np.repeat(found, repeats)
            return PartLabels(found, things != "points", SEG)
    held = " and ".join(f"{count:,} {things}" for things, count in counts.items())
    raise PointelError(
        f"it has {filled:,} labels but {name} has {held}. "
        "Give one id a line, for each point or for each face."
    )
