"""Which of a shape's fields could be its part labels."""

import re
from typing import NamedTuple

import numpy as np

from pointel.io.attributes import SPELLINGS, are_colours, are_normals
from pointel.io.columns import field_key, plain
from pointel.io.shape import Shape

LABEL_WORD = re.compile(
    r"(sem|semantic|part|class|gt)?"
    r"(label|class|classe|classification|part|seg|segment|segmentation|semantic|category|pid|gt)"
    r"s?(ids?)?"
)
ABOUT_LABELS = re.compile(r"confidence|conf|prob(ability)?|score|weight|flags?|red|green|blue")
KNOWN = {name for group in SPELLINGS.values() for names in group for name in names.split()}
NEVER_LABELS = re.compile(
    r"(original|predicted)?("
    + "|".join(sorted(KNOWN))
    + r"|a|alpha|rgba?|colou?rs?|gr[ae]y|nir|(near)?infrared|[xyzstuvw]|texture[uvw]|texnumber"
    r"|confidence|quality|curvature|radius|range|amplitude|deviation|ring|row|(row|column)index"
    r"|index|pointid|(original)?cloudindex|.*time.*|.*flags?|.*invalid.*|.*intensity"
    # LAS bookkeeping, as laspy, PDAL and CloudCompare spell it
    r"|return(number|index|count)|numberofreturns|scan(direction|angle|anglerank|(ner)?channel)"
    r"|edgeofflightline|flightlineedge|synthetic|keypoint|withheld|overlap|userdata|pointsourceid"
    r"|wavepacket.*|returnpointwavelocation|[xyz]t|extrabytes"
    r")\d*"
)
MOST_UNNAMED_PARTS = 64  # whole numbers with more values than this are a measurement or an index
SAMPLE_ROWS = 10_000


class Field(NamedTuple):
    name: str
    values: np.ndarray
    on_faces: bool


def all_fields(shape: Shape) -> list[Field]:
    return [
        *(Field(name, values, False) for name, values in shape.fields.items()),
        *(Field(name, values, True) for name, values in shape.face_fields.items()),
    ]


def candidates(shape: Shape) -> list[Field]:
    """Those named like labels; failing that, those whose values look like labels.

    A constant field counts like any other, so that all files of a set give the same answer.
    """
    fields = all_fields(shape)
    named = [each for each in fields if _is_named(each.name)]
    numeric = [each for each in named if each.values.dtype.kind in "biuf"]
    if classified := [each for each in numeric if not _is_unclassified(each)]:
        return classified
    taken = _positional(shape) | {each.name for each in named}
    others = [
        each
        for each in fields
        if each.name not in taken
        and not NEVER_LABELS.fullmatch(plain(each.name).removeprefix("scalar"))
        and _looks_like_ids(each.values)
    ]
    # Every LAS file has a classification, so there all zeros means that it has none.
    is_las = any(field_key(name) == "pointsourceid" for name in shape.fields)
    used = [each for each in numeric if each.values.any() or not is_las]
    varied = [each for each in used if (each.values != each.values[0]).any()]
    words = [each for each in named if each.values.dtype.kind not in "biuf"]
    return [*varied, *others] or used or words


def passed_over(shape: Shape, chosen: str) -> list[str]:
    """The other fields that a file without `chosen` might have had taken for its labels."""
    others = (each for each in all_fields(shape) if each.name != chosen)
    return [each.name for each in others if _looks_like_ids(each.values[:SAMPLE_ROWS])]


def _is_named(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(map(LABEL_WORD.fullmatch, words)) and not any(map(ABOUT_LABELS.fullmatch, words))


def _is_unclassified(field: Field) -> bool:
    """In LAS, 0 is "never classified" and 1 is "unclassified"."""
    if field_key(field.name) != "classification":
        return False
    return bool(((field.values == 0) | (field.values == 1)).all())


def _looks_like_ids(values: np.ndarray) -> bool:
    if values.dtype.kind not in "biuf":
        return False
    for rows in values[:SAMPLE_ROWS], values:  # the first rows spare most sorts
        ids = np.unique(rows)
        ids = ids[~np.isnan(ids)]
        if len(ids) > MOST_UNNAMED_PARTS or np.isinf(ids).any() or (ids != np.rint(ids)).any():
            return False
    return 0 < len(ids) <= max(len(values) // 2, 8)


def _positional(shape: Shape) -> set[str]:
    """The columns without a header that hold normals, colour or the intensity before a colour."""
    names = [
        name
        for name, values in shape.fields.items()
        if re.fullmatch(r"column\d+", name) and values.dtype.kind in "iuf"
    ]
    if len(names) < 3:
        return set()
    step = max(len(shape.points) // SAMPLE_ROWS, 1)
    table = np.column_stack([shape.fields[name][::step] for name in names])

    def holds(start: int) -> str | None:
        rows = table[:, start : start + 3]
        rows = rows[np.isfinite(rows).all(axis=1)]
        if rows.shape[1] < 3:
            return None
        return "normals" if are_normals(rows) else "colour" if are_colours(rows) else None

    if len(names) == 4 and holds(0) != "normals" and holds(1) == "colour":
        # "r g b label", unless it is "intensity r g b" or "r g b alpha"
        before, last = np.unique(table[:, 2]), np.unique(table[:, 3])
        is_channel = last.max() >= MOST_UNNAMED_PARTS and 2 * len(last) > len(before)
        if holds(0) is None or is_channel or last.min() == 255:
            return set(names)
    taken: set[str] = set()
    for start, name in enumerate(names):
        if name not in taken and holds(start):
            taken.update(names[start : start + 3])
    return taken
