"""A number for each shape, from a table's column as people and spreadsheets write it."""

import math
import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from pointel.errors import PointelError
from pointel.io.columns import plain
from pointel.io.table import OTHER
from pointel.utils.logging import abridged, logger

Rows = list[dict[str, str]]

_NAMES = "value", "target"
_BLANKS = {"", "-", "--", "\u2013", "\u2014", "?", "na", "n/a", "#n/a", "nan", "null", "none"}
_ROW_NUMBERS = re.compile(r"|unnamed\d*|id|idx|index|row|no|nr|fid|objectid")
_NUMBER = re.compile(
    r"(?P<sign>[-+]?)(?P<digits>[.,]?\d[\d.,' ]*?)(?P<exponent>[eE][-+]?\d+)? ?"
    r"(?P<unit>(?:[^\W\d_]|[%°€$£])[^\s,.]*|)"
)
_COULD_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}[.,]\d{3}")


class Target(NamedTuple):
    """Says that the labels are numbers, and which column holds them.

    Attributes:
        column: The one that the user named.
        preferred: The one to take if the table has it, such as that which a model was trained on.
    """

    column: str | None = None
    preferred: str | None = None


def with_numbers(table: Path, rows: Rows, target: Target) -> Rows:
    """The rows with their number, if any, as "label", and its column's heading as "column".

    A table that has no such column is returned without labels.
    """
    columns = {key.removeprefix(OTHER): key for key in rows[0] if key.startswith(OTHER)}
    columns |= {"label": "label"} if "label" in rows[0] else {}
    heading = _choose(
        table, {name: [r[key] for r in rows] for name, key in columns.items()}, target
    )
    if heading is None:
        return [{key: cell for key, cell in row.items() if key != "label"} for row in rows]
    cells, places = (
        [r[columns[heading]] for r in rows],
        [f"{table}: line {r['line']}" for r in rows],
    )
    labels = number_labels(cells, places, rows[0]["separator"] == ";")
    return [row | {"label": label or "", "column": heading} for row, label in zip(rows, labels)]


def number_labels(
    cells: Sequence[str | None], places: Sequence[str], has_semicolons: bool = False
) -> list[str | None]:
    """Each cell as text that `float` reads, or None if it is blank.

    Args:
        places: What messages call each cell.
        has_semicolons: Whether the table has the separator that goes with decimal commas.
    """
    found: dict[int, re.Match[str]] = {}
    for at, cell in enumerate(cells):
        if match := _match(cell):
            found[at] = match
        elif not _is_blank(cell):
            raise PointelError(
                f"{places[at]}: {cell!r} is not a number; correct it, or leave it empty"
            )
    # A bare number among ones with a unit may be in any unit, unless it is 0.
    sized = {at: m for at, m in found.items() if m["unit"] or m["digits"].strip("0.,")}
    units = {match["unit"]: at for at, match in reversed(sized.items())}
    if len(units) > 1:
        first, other = sorted(units.values())[:2]
        raise PointelError(
            f"{places[other]}: {cells[other]!r} has another unit than {cells[first]!r}; write "
            "all the values in one unit, with it or without"
        )
    marks = {_decimal_mark(match["digits"]) for match in found.values()} - {None}
    if not marks and has_semicolons:
        if any("," in match["digits"] for match in found.values()):
            marks = {","}
        elif any(match["digits"].isdecimal() for match in sized.values()):
            marks = {".", ","}  # beside 950, 1.250 may well be a thousand and more
    labels: list[str | None] = [None] * len(cells)
    for at, match in found.items():
        try:
            value = float(
                match["sign"] + _plain_digits(match["digits"], marks) + (match["exponent"] or "")
            )
        except ValueError:
            value = math.nan
        if not abs(value) < 1e30:
            raise PointelError(
                f"{places[at]}: {cells[at]!r} cannot be read as one number; write it with a "
                "decimal point and no separator of thousands"
            )
        labels[at] = repr(value).removesuffix(".0")
    return labels


def _choose(table: Path, columns: dict[str, list[str]], target: Target) -> str | None:
    """The named column, one with a usual name, or else the only one that holds numbers."""
    by_key = {plain(name): name for name in reversed(columns)}
    if target.column is not None:
        if target.column not in columns and plain(target.column) not in by_key:
            raise PointelError(
                f"{table}: has no column {target.column!r}, only {abridged(list(columns), 10)}; "
                "correct --label-field"
            )
        return target.column if target.column in columns else by_key[plain(target.column)]
    for name in *filter(None, [target.preferred]), *_NAMES:
        if plain(name) in by_key:
            return by_key[plain(name)]
    numeric = [name for name, cells in columns.items() if _holds_numbers(name, cells)]
    if len(numeric) > 1:
        raise PointelError(
            f"{table}: the numbers to learn could be in {abridged(numeric, 10)}; choose one "
            "with --label-field"
        )
    if numeric and numeric != ["label"]:
        logger.info(f"Taking the numbers from the column {numeric[0]!r}")
    return numeric[0] if numeric else None


def _holds_numbers(name: str, cells: list[str]) -> bool:
    """Mostly, so that a slip is reported by its line. Numbers of rows are no measurements."""
    filled = [cell for cell in cells if not _is_blank(cell)]
    is_numeric = 2 * sum(map(bool, map(_match, filled))) > len(filled)
    return is_numeric and not _ROW_NUMBERS.fullmatch(plain(name))


def _is_blank(cell: str | None) -> bool:
    return cell is None or cell.strip().lower() in _BLANKS


def _match(cell: str | None) -> re.Match[str] | None:
    text = unicodedata.normalize("NFKC", cell or "").replace("\u2212", "-").replace("\u2019", "'")
    return _NUMBER.fullmatch(text.strip().removeprefix("'"))


def _decimal_mark(digits: str) -> str | None:
    """The mark before the fraction, where this number alone settles it."""
    marks = re.findall("[.,]", digits)
    if not marks or _COULD_BE_THOUSANDS.fullmatch(digits):
        return None
    is_repeated = marks.count(marks[-1]) > 1
    return {".": ",", ",": "."}[marks[-1]] if is_repeated else marks[-1]


def _plain_digits(digits: str, marks: set[str | None]) -> str:
    """Without separators of thousands, and with a point. `marks` are those the column settles.

    Raises:
        ValueError: If the separators are out of place, or could mean either.
    """
    mark = _decimal_mark(digits)
    if mark is None and _COULD_BE_THOUSANDS.fullmatch(digits):
        if len(marks) > 1 or (not marks and "," in digits):
            raise ValueError(digits)
        mark = next(iter(marks), ".")
    whole, _, fraction = digits.partition(mark or ".")
    if not re.fullmatch(r"\d*|\d{1,3}([.,' ]\d{2,3})*[.,' ]\d{3}", whole):
        raise ValueError(digits)
    return re.sub(r"\D", "", whole) + "." + fraction
