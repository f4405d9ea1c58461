"""CSV that a spreadsheet opens as data."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_FORMULA = re.compile(r"(?![-+]?[\d.]+$)\s*[-+=@]|[\t\r]")


def as_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    """A header and the rows. Text that a spreadsheet would run as a formula gets an apostrophe."""
    return "".join(map(_line, [columns, *([row.get(name) for name in columns] for row in rows)]))


def _line(cells: Iterable[Any]) -> str:
    text = io.StringIO()
    # The writer quotes the characters of its line terminator, so it must be given both.
    writer = csv.writer(text, lineterminator="\r\n")
    writer.writerow(f"'{c}" if isinstance(c, str) and _FORMULA.match(c) else c for c in cells)
    return text.getvalue().removesuffix("\r\n") + "\n"
