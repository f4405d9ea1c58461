"""What the columns of a text cloud without a header are."""

import numpy as np

from pointel.errors import PointelError
from pointel.io.attributes import are_normals
from pointel.io.columns import NORMALS, RGB, RGBA, numbered
from pointel.io.formats.text.dialect import Dialect, split

# The columns after z that a suffix stands for.
BY_SUFFIX = {
    ".xyzi": ["intensity"],
    ".xyzn": [*NORMALS],
    ".xyzrgb": [*RGB],
    ".xyzrgba": [*RGBA],
    ".xyzrgbn": [*RGB, *NORMALS],
    ".xyzirgb": ["intensity", *RGB],
    ".xyzrgbi": [*RGB, "intensity"],
}
LEICA = ["x", "y", "z", "intensity", *RGB]
LEAST_ROWS = 8  # fewer may be whole numbers by chance
SAMPLE_ROWS = 2000
LARGEST_GRID = 100_000


def column_names(columns: list[np.ndarray], suffix: str, dialect: Dialect) -> list[str]:
    """x, y and z come first, unless a column before them plainly numbers or names the points.

    Raises:
        PointelError: if leading whole numbers could be coordinates as well as indices.
    """
    width = len(columns)
    if columns[0].dtype.kind == "U":
        if width < 4:
            raise PointelError("its first column holds words. Give x, y and z on each line.")
        return ["name", *numbered(width - 1)]
    if suffix == ".pts" and dialect.count_line and width == len(LEICA):
        return LEICA
    if width == 3 + len(BY_SUFFIX.get(suffix, [])):
        return ["x", "y", "z", *BY_SUFFIX.get(suffix, [])]
    if columns[0][0] % 1 == 0 and _starts_with_index(columns, dialect):
        return ["index", *numbered(width - 1)]
    return numbered(width)


def _starts_with_index(columns: list[np.ndarray], dialect: Dialect) -> bool:
    first, rows = columns[0], len(columns[0])
    step = max(rows // SAMPLE_ROWS, 1)
    sample = np.nan_to_num(np.column_stack([column[::step] for column in columns]))
    is_whole = (sample % 1 == 0).all(axis=0)
    leading = int(np.append(is_whole, False).argmin())
    # Three columns of fractions straight after the whole numbers look like x, y and z.
    fractions = np.count_nonzero(~is_whole[leading : leading + 3]) == 3
    if leading == 1 and fractions and rows > 2 and (np.diff(first) == 1).all():
        return True
    if rows < LEAST_ROWS or leading == 0 or (len(columns) >= 6 and are_normals(sample[:, 3:6])):
        return False
    if leading > 2 or not fractions:
        return bool((np.diff(first) == 1).all())
    if leading == 1 and len(np.unique(first)) == rows:
        return True
    is_decimal = "." in split(dialect.first.text, dialect.separator)[0]
    is_plane = leading == 1 and is_decimal and np.ptp(first) == 0
    indices = sample[:, :leading]
    if is_plane or indices.min() < 0 or (leading == 2 and indices.max() > LARGEST_GRID):
        return False
    start, names = ("a whole number", "id") if leading == 1 else ("two whole numbers", "row column")
    raise PointelError(
        f"each line starts with {start}, which could be an index or a coordinate. "
        f"Add a header line that names every column, starting '{names} x y z' or 'x y z'."
    )
