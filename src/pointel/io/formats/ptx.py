"""Leica's PTX: for each scan, ten lines with its grid and pose, and then a line for each beam."""

import codecs
from pathlib import Path

import numpy as np

from pointel.io.checks import check_limits, damaged
from pointel.io.columns import NORMALS, from_table, merge, numbered
from pointel.io.numeric import Lines, parse_records, parse_rows
from pointel.io.placement import transformed
from pointel.io.shape import Shape

COLUMNS = ["x", "y", "z", "intensity", "red", "green", "blue", *NORMALS]
HEADER_LENGTHS = [1, 1, 3, 3, 3, 3, 4, 4, 4, 4]  # the grid, the scanner's axes, the pose


def read_ptx(path: Path) -> Shape:
    lines = Lines(path.read_bytes().removeprefix(codecs.BOM_UTF8))
    scans: list[Shape] = []
    while lines.left:
        header, lengths = parse_rows(lines.take(len(HEADER_LENGTHS), "header lines"))
        if lengths.tolist() != HEADER_LENGTHS:
            raise damaged(f"scan {len(scans) + 1} does not start with a PTX header")
        check_limits(count := int(header[0] * header[1]))
        if count:
            scans.append(
                transformed(_read_scan(lines.take(count, "points")), header[-16:].reshape(4, 4).T)
            )
    return merge(scans)


def _read_scan(text: bytes) -> Shape:
    values, lengths = parse_rows(text)
    starts = np.cumsum(lengths) - lengths
    if lengths.min() < 3:
        raise damaged(f"beam {lengths.argmin() + 1} has fewer than three numbers")
    # A beam that hit nothing is 0 0 0, and some programs leave out its colour.
    hit = (values[starts] != 0) | (values[starts + 1] != 0) | (values[starts + 2] != 0)
    width = int(lengths[hit].max(initial=3))
    if (lengths[hit] != width).any():
        parse_records(text, width, "points")  # raises, and names the row
    table = values[starts[hit, None] + np.arange(width)]
    return from_table(table, COLUMNS[:width] if width in (4, 7, 10) else numbered(width))
