"""The picture page of search results."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointel.reporting.drawing import picture
from pointel.reporting.page import require_page_name, write_page


class Pictured(NamedTuple):
    """`points` are prepared [N, 3], or None where the file is gone. A query has no score."""

    name: str
    score: float | None
    points: np.ndarray | None
    path: str | None = None
    measurements: str = ""


def write_matches(out: Path, title: str, groups: Sequence[Sequence[Pictured]]) -> None:
    """Each group is a query followed by its matches, or a set of duplicates."""
    require_page_name(out)
    drawn = [
        [(shape, None if shape.points is None else picture(shape.points)) for shape in group]
        for group in groups
    ]
    write_page(out, "matches.html", title=title, groups=drawn)
