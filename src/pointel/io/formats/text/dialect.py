"""What the top of a text cloud says: where the rows start, how they are split, what they mean."""

import codecs
import csv
import re
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

from pointel.errors import PointelError
from pointel.io.columns import UNIT, axis_names

SHEET_ERROR = r"#(N/A|[A-Z/0]+[!?])"  # such as #DIV/0!
COMMENT = re.compile(rf"(?!{SHEET_ERROR})#|//|%")
BLANK = ' \t\r\n,;|"\x1a\xa0'
NUMBER = re.compile(r"[-+]?((\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|nan|inf(inity)?)", re.IGNORECASE)
COUNT = r'[ \t"]*(\d+)[ \t\r,;|"]*'
ROWS_WITHIN_LINES = 1000


class Line(NamedTuple):
    number: int
    offset: int
    text: str


class Dialect(NamedTuple):
    first: Line  # the first row of points
    separator: str | None  # None is any run of blanks
    header: list[str] | None
    count_line: Line | None


def split(text: str, separator: str | None) -> list[str]:
    if '"' in text:
        text = text if separator else " ".join(text.split())
        cells = next(csv.reader([text], delimiter=separator or " ", skipinitialspace=True))
    else:
        cells = text.split(separator)
    return [cell.strip() for cell in cells]


def is_comment(text: str) -> bool:
    return bool(COMMENT.match(text.lstrip(BLANK)))


def find_dialect(data: memoryview) -> Dialect:
    above: list[Line] = []
    for line in islice(_lines(data), ROWS_WITHIN_LINES):
        if "\0" in line.text:
            raise PointelError(f"line {line.number} is not UTF-8 text. Save the file as UTF-8.")
        if not line.text.strip(BLANK):
            continue
        text = line.text.partition(" #")[0]
        separator = _separator(text)
        cells = split(text, separator)
        if not above and _numbers_columns(cells, data[line.offset :][:1000]):
            continue
        if not is_comment(line.text) and _is_row(cells, above):
            counts = [each for each in above if re.fullmatch(COUNT, each.text)]
            header = _header(above, line, cells)
            return Dialect(line, separator, header, counts[-1] if counts else None)
        above.append(line)
    raise PointelError("it has no rows of numbers. A text cloud has x, y and z on each line.")


def _lines(data: memoryview) -> Iterator[Line]:
    start = len(codecs.BOM_UTF8) if data[:3] == codecs.BOM_UTF8 else 0
    for number, match in enumerate(re.compile(rb"[^\n]*\n|[^\n]+").finditer(data, start), 1):
        yield Line(number, match.start(), str(match[0], "utf-8", "replace").rstrip("\r\n"))


def _separator(text: str) -> str | None:
    bare = re.sub(r'"[^"]*"', "q", text)
    for separator in ";|":
        if separator in bare.strip().rstrip(separator):
            return separator
    words = bare.split()
    has_decimal_commas = len(words) >= 3 and not any(
        word.count(",") > 1 or word.startswith(",") or word.endswith(",") for word in words
    )
    if "," in bare and not has_decimal_commas:
        return ","
    # Tabs alone can mark an empty cell; mixed with spaces they only pad.
    return "\t" if sum(map(bool, bare.split("\t"))) >= 3 and not _is_padded(bare) else None


def _is_padded(text: str) -> bool:
    return any(
        len(cell.split()) > 1 and NUMBER.fullmatch(cell.split()[0]) for cell in text.split("\t")
    )


def _numbers_columns(cells: list[str], start: memoryview) -> bool:
    """Whether it is "0,1,2" above decimal numbers: pandas' header for a table without names."""
    numbers = cells[1:] if cells[:1] == [""] else cells
    if len(numbers) < 3 or numbers != list(map(str, range(len(numbers)))):
        return False
    return b"".join(bytes(start).splitlines()[1:2]).count(b".") >= 3


def _is_row(cells: list[str], above: list[Line]) -> bool:
    """Generous, so that a first row with a slip in it is reported and not skipped as a title."""
    filled = [cell for cell in cells if cell]
    numbers = sum(bool(NUMBER.fullmatch(cell)) for cell in filled)
    if numbers >= 3 or (numbers == 2 and len(filled) <= 3):
        return True
    if len(filled) > 1 and all(re.match(r"[-+\u2212]?\.?\d", cell) for cell in filled):
        return True
    is_below_header = above and not is_comment(above[-1].text) and _names_axes(above[-1])
    return bool(is_below_header and numbers and len(filled) > 1)


def _names(line: Line) -> list[str]:
    text = re.sub(r"^ *(#|//|%)+ *(\w+: )?", "", line.text)
    separator = next((each for each in ";|\t," if each in text), None)
    return split(text if separator else UNIT.sub("", text), separator)


def _names_axes(line: Line) -> bool:
    return None not in axis_names(_names(line))


def _header(above: list[Line], first: Line, cells: list[str]) -> list[str] | None:
    for line in reversed(above):
        if not _names_axes(line):
            continue
        names = _names(line)
        # pandas and R leave the column of row numbers without a name.
        is_numbered = cells[0].isdecimal() and re.match(r' \S|"', line.text)
        if is_numbered and _width(cells) == len(names) + 1 and "," not in first.text:
            return ["index", *names]
        if _width(cells) <= len(names) and _width(names) <= len(cells):
            return names
        is_prose = len(names) > len(cells) or axis_names(names) == names[:3]
        if not (is_prose and is_comment(line.text)):
            raise PointelError(
                f"line {line.number} names {_width(names)} columns but line {first.number} has "
                f"{_width(cells)}. Name each column once, and keep decimal commas apart from "
                "commas between columns."
            )
    # Three columns can only be x, y and z. Among more, an id or a time could come first.
    for line in [line for line in above if not is_comment(line.text)][-2:]:
        names = _names(line)
        is_header = sum(map(bool, names)) > 2 and _width(names) == _width(cells)
        if is_header and (_width(cells) > 3 or axis_names(names) != [None] * 3):
            raise PointelError(
                f"line {line.number} ({line.text[:60]!r}) looks like a header without x, y and z. "
                "Name those columns, or start the line with # if it is a title."
            )
    return None


def _width(cells: list[str]) -> int:
    """Without the empty cells that trailing separators leave."""
    return max((index for index, cell in enumerate(cells, 1) if cell), default=0)
