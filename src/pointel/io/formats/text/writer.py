"""CSV. Pydantic's JSON encoder prints the numbers: it gives the shortest digits that read back
exactly, as `repr` does, several times as fast."""

import re
from typing import BinaryIO

import numpy as np

from pointel.errors import PointelError
from pointel.io.columns import BLOCK_ROWS
from pointel.io.formats.text.dialect import NUMBER
from pointel.io.labelled import Labelled, blocks, cannot_hold, holds, renamed
from pointel.io.notes import coordinate_notes
from pointel.utils.csv import as_csv


def write_csv(file: BinaryIO, labelled: Labelled) -> None:
    points = labelled.shape.points
    fields = renamed(labelled.with_plain_colour(), ["x", "y", "z"], _heading)
    # As columns, because a comment line would break most programs that read CSV.
    fields |= dict.fromkeys(coordinate_notes(labelled.shape), np.ones(len(points), np.uint8))
    # A line with three numbers would be read as a point, unless it is a comment.
    mark = "//" if sum(bool(NUMBER.fullmatch(name)) for name in fields) >= 3 else ""
    file.write((mark + as_csv([], [*"xyz", *fields])).encode())
    columns = [*points.T, *(_printable(name, values) for name, values in fields.items())]
    for block in blocks(len(points), BLOCK_ROWS):
        cells = [_cells(column[block]) for column in columns]
        file.write(b"\n".join(map(b",".join, zip(*cells))) + b"\n")


def _heading(name: str) -> str:
    """Without what a reader that guesses would take for the separator."""
    return "".join(each if each.isprintable() and each not in ";|" else "_" for each in name)


def _printable(name: str, values: np.ndarray) -> np.ndarray:
    """Numbers, or finished cells as objects."""
    if values.dtype.kind in "SU":
        words, rows = np.unique(values, return_inverse=True)
        return np.array([_quoted(name, word) for word in words.tolist()], object)[rows]
    if values.dtype.kind in "iu":
        return values
    if holds("i4", values):  # viewers take "255" for a colour, but not "255.0"
        return values.astype(np.int32)
    if values.dtype.kind != "f" or values.itemsize > 8:
        raise cannot_hold("CSV", name, values)
    return values


def _quoted(name: str, word: str | bytes) -> bytes:
    text = word.decode(errors="backslashreplace") if isinstance(word, bytes) else word
    if re.search(r"[\r\n\0]| #", text):
        raise PointelError(
            f"the field {name!r} has {text[:40]!r}, which would end its row in a text cloud. "
            "Write .npz."
        )
    cell = as_csv([], [text]).removesuffix("\n")
    return (cell if cell.startswith('"') else f'"{cell}"').encode(errors="backslashreplace")


def _cells(values: np.ndarray) -> list[bytes]:
    from pydantic_core import to_json

    if values.dtype.hasobject:
        return values.tolist()
    return to_json(values.tolist(), inf_nan_mode="constants")[1:-1].split(b",")
