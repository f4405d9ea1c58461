"""CSV that a spreadsheet opens as data."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_FORMULA = re.compile(r"(?![-+]?[\d.]+$)\s*[-+=@]|[\t\r]")


def as_csv(rows: Iterable[Mapping[str, Any]], columns: Sequence[str]) -> str:
    """A header and the rows. Text that a spreadsheet would run as a formula gets an apostrophe."""
    lines = [columns, *([row.get(name) for name in columns] for row in rows)]
    return "".join(csv_line(map(as_text, cells)) for cells in lines)


def as_text(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def from_text(cell: str) -> str:
    """Undoes `as_text`."""
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell[1:]) else cell


def csv_line(cells: Iterable[Any], separator: str = ",") -> str:
    text = io.StringIO()
    # The writer quotes the characters of its line terminator, so it must be given both.
    csv.writer(text, delimiter=separator, lineterminator="\r\n").writerow(cells)
    return text.getvalue().removesuffix("\r\n") + "\n"
