"""Which of a shape's fields could be its part labels."""

import re
from typing import NamedTuple

import numpy as np

from pointel.io.attributes import SPELLINGS, are_colours, are_normals
from pointel.io.columns import plain
from pointel.io.shape import GROUP, Shape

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
    r"|(point|vertex|face|row|col|column|line|pixel)?(index|idx)|point(id|number)|col|column(?!\d)"
    r"|.*(time|flag|valid|intensit|reflect|amplitude|angle|azimuth|sourceid|returns|echo).*"
    # How the scanner was set up, or which of its parts saw the point
    r"|(scan(ner|line)?|laser|beam|ring|channel|sensor|lidar|frame|sweep|pulse|return|station"
    r"|flight(line)?|strip|swath|line)(id|ids|index|idx|number|num|no|count|type|width)?"
    r"|gps.*|ambient|signal|noise|snr|tag|elongation|numberofneighbou?rs|valence|frest|fdc"
    # LAS bookkeeping, as laspy, PDAL and CloudCompare spell it
    r"|scan(direction|(ner)?channel)|edgeofflightline|flightlineedge|synthetic|keypoint|withheld"
    r"|overlap|userdata|wave(packet|form).*|returnpoint.*|[xyz]t|extrabytes"
    r")\d*"
)
MOST_UNNAMED_PARTS = 64  # whole numbers with more values than this are a measurement or an index
FEW_PARTS = 8  # more values than this must form regions to be taken for parts
SAMPLE_ROWS = 10_000
CLOUD_INDEX = re.compile(r"(original)?cloudindex")  # what CloudCompare adds when it merges clouds


class Field(NamedTuple):
    name: str
    values: np.ndarray
    on_faces: bool
    no_data: float | None = None

    def known(self, rows: slice = slice(None)) -> np.ndarray:
        """The values that are not declared missing."""
        values = self.values[rows]
        return values if self.no_data is None else values[values != self.no_data]


def all_fields(shape: Shape) -> list[Field]:
    return [
        *(
            Field(name, values, False, shape.no_data.get(name))
            for name, values in shape.fields.items()
        ),
        *(Field(name, values, True) for name, values in shape.face_fields.items()),
    ]


def candidates(shape: Shape) -> list[Field]:
    """Those named like labels; failing that, those whose values look like labels.

    A constant field counts like any other, so that all files of a set give the same answer.
    """
    fields = [each for each in all_fields(shape) if not _is_copy(each, shape)]
    named = [each for each in fields if _is_named(each.name)]
    numeric = [each for each in named if each.values.dtype.kind in "biuf"]
    if classified := [each for each in numeric if not _is_unclassified(each)]:
        return classified
    taken = _positional(shape) | {each.name for each in named}
    if shape.group_names:  # most meshes have some, so they are labels only when asked for
        taken.add(GROUP)
    others = [
        each
        for each in fields
        if each.name not in taken
        and not NEVER_LABELS.fullmatch(_bare(each.name))
        and _looks_like_ids(each)
        and _forms_parts(each, shape)
    ]
    merged = [each for each in others if CLOUD_INDEX.fullmatch(_bare(each.name))]
    others = [each for each in others if not CLOUD_INDEX.fullmatch(_bare(each.name))]
    # Every LAS file has a classification, so there all zeros means that it has none.
    is_las = any(_bare(name) == "pointsourceid" for name in shape.fields)
    used = [each for each in numeric if each.values.any() or not is_las]
    varied = [each for each in used if (each.values != each.values[0]).any()]
    words = [each for each in named if each.values.dtype.kind not in "biuf"]
    return [*varied, *others] or merged or used or words


def passed_over(shape: Shape, chosen: str) -> list[str]:
    """The other fields that a file without `chosen` might have had taken for its labels."""
    others = (each for each in all_fields(shape) if each.name != chosen)
    return [each.name for each in others if _looks_like_ids(each, SAMPLE_ROWS)]


def varying_fields(shape: Shape) -> list[Field]:
    """The fields of whole numbers that vary, other than colour, normals and intensity."""
    return [
        each
        for each in all_fields(shape)
        if each.values.dtype.kind in "biuf"
        and _bare(each.name) not in KNOWN
        and len(values := np.unique(each.known()[~np.isnan(each.known())])) > 1
        and (values == np.rint(values)).all()
    ]


def _is_copy(field: Field, shape: Shape) -> bool:
    """Whether it is a field that was saved twice, and numbered by its reader."""
    name, _, number = field.name.rpartition("_")
    first = shape.fields.get(name) if number.isdecimal() else None
    return first is not None and first.tobytes() == field.values.tobytes()


def _bare(name: str) -> str:
    """Without CloudCompare's "scalar_", or an E57 extension's prefix such as "las:"."""
    return plain(name.rpartition(":")[2]).removeprefix("scalar")


def _is_named(name: str) -> bool:
    words = re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())
    return any(map(LABEL_WORD.fullmatch, words)) and not any(map(ABOUT_LABELS.fullmatch, words))


def _is_unclassified(field: Field) -> bool:
    """In LAS, 0 is "never classified" and 1 is "unclassified"."""
    if _bare(field.name) != "classification":
        return False
    return bool(((field.values == 0) | (field.values == 1)).all())


def _looks_like_ids(field: Field, first_rows: int | None = None) -> bool:
    if field.values.dtype.kind not in "biuf":
        return False
    values = field.known(slice(first_rows))
    for rows in values[:SAMPLE_ROWS], values:  # the first rows spare most sorts
        ids = np.unique(rows)
        ids = ids[~np.isnan(ids)]
        if len(ids) > MOST_UNNAMED_PARTS or np.isinf(ids).any() or (ids != np.rint(ids)).any():
            return False
    if len(ids) == 0:
        return False
    # A short file has few values of any measurement, but they do not repeat as ids do.
    is_counting = len(ids) <= FEW_PARTS and np.abs(ids).max() <= FEW_PARTS
    return bool(is_counting or 4 * len(ids) <= len(values))


def _forms_parts(field: Field, shape: Shape) -> bool:
    """Whether most points have their nearest neighbour's value, as parts do and intensities don't.

    A handful of values counts in any arrangement.
    """
    rows = np.arange(0, len(field.values), max(len(field.values) // SAMPLE_ROWS, 1))
    values = field.values[rows]
    points = shape.points[
        rows if shape.faces is None or not field.on_faces else shape.faces[rows, 0]
    ]
    usable = np.isfinite(points).all(axis=1) & ~np.isnan(values) & (values != field.no_data)
    points, values = points[usable], values[usable]
    if len(np.unique(values)) <= FEW_PARTS:
        return True
    from scipy.spatial import KDTree

    pairs = KDTree(points).query(points[:: max(len(points) // 500, 1)], 2)[1]
    return bool(np.mean(values[pairs[:, 0]] == values[pairs[:, 1]]) > 0.5)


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
