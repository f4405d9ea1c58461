"""CSV that a spreadsheet opens as data."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_FORMULA = re.compile(r"(?![-+]?[\d.]+$)\s*[-+=@]|[\t\r]")


def as_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    for cells in [columns, *([row.get(column) for column in columns] for row in rows)]:
        writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in cells)
    return text.getvalue()
