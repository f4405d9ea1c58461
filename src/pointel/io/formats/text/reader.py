"""Text clouds. Libraries parse the numbers, but none works out the layout of the file without
guessing silently, so that part is our own."""

import io
import re
from array import array
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np

from pointel.errors import PointelError
from pointel.io.checks import check_complete, check_limits
from pointel.io.columns import axis_names, from_columns, from_table, joined
from pointel.io.formats.text.dialect import (
    BLANK,
    COMMENT,
    COUNT,
    SHEET_ERROR,
    Dialect,
    find_dialect,
    is_comment,
    split,
)
from pointel.io.formats.text.headerless import column_names
from pointel.io.notes import PREFIX, with_notes
from pointel.io.numeric import parse_table, unix_lines
from pointel.io.shape import Shape, TextSource

MISSING = {"", "na", "n/a", "null", "none", "-nan(ind)", "1.#qnan", "-1.#ind"}
MISTYPED = r"[-+\u2212]?(\d+[.,]|[.,]\d).*"  # a slip in a number, and not a point's name
SAMPLE_BYTES = 16_384


def read_text(path: Path) -> Shape:
    data = np.fromfile(path, np.uint8).data  # for a large file, much faster than read_bytes
    if re.search(rb"\r[^\n]", data[:SAMPLE_BYTES]):
        data = memoryview(unix_lines(data.tobytes()))
    dialect = find_dialect(data)
    if dialect.count_line:
        check_limits(_count(dialect.count_line.text))
    _check_commas(data, dialect)
    table = _parse_clean(data, dialect)
    columns = _parse_by_line(data, dialect) if table is None else dict(enumerate(table.T))
    if len(columns) < 3:
        raise PointelError(
            f"line {dialect.first.number} ({dialect.first.text[:60]!r}) has {len(columns)} values. "
            "A text cloud has x, y and z on each line; start any other line with #."
        )
    if dialect.header:
        names = _unique([dialect.header[index] or f"column{index + 1}" for index in columns])
    else:
        names = column_names(list(columns.values()), path.suffix.lower(), dialect)
    if table is None:
        shape = from_columns(dict(zip(names, columns.values())))
    else:
        shape = from_table(table, names)
    notes = [name for name in shape.fields if re.fullmatch(rf"{PREFIX}(up|crs)_\S+", name)]
    fields = {name: values for name, values in shape.fields.items() if name not in notes}
    source = TextSource(has_header=bool(dialect.header))
    return with_notes(replace(shape, fields=fields, source=source), notes)


def _unique(names: list[str]) -> list[str]:
    repeated = [name for index, name in enumerate(names) if name in names[:index]]
    if set(repeated) & set(axis_names(names)):
        raise PointelError("its header names a coordinate twice. Rename one of those columns.")
    return [
        f"{name}_{index + 1}" if name in names[:index] else name for index, name in enumerate(names)
    ]


def _count(text: str) -> int:
    return int(text.strip(BLANK))


def _check_commas(data: memoryview, dialect: Dialect) -> None:
    """Refuse "1,05,-2,5,3,25": whole numbers do not start with a zero, or have "-0" among them."""
    if dialect.separator != "," or dialect.header or dialect.first.text.count(",") < 5:
        return
    sample = data[dialect.first.offset :][:SAMPLE_BYTES]
    if not re.search(rb'[."]', sample) and re.search(rb",0\d|-0,", sample):
        raise PointelError(
            f"from line {dialect.first.number} on, commas seem to mark both decimals and columns. "
            "Export it with decimal points, or with semicolons between columns."
        )


def _parse_clean(data: memoryview, dialect: Dialect) -> np.ndarray | None:
    """The whole table at library speed; None if there is more in it than rows and true counts."""
    body, separator = data[dialect.first.offset :], dialect.separator
    if separator != "," and re.search(b",", body[:SAMPLE_BYTES]):
        text = body.tobytes()
        if b"." in text:
            return None
        body = memoryview(text.replace(b",", b"."))
    count = None if dialect.count_line is None else _count(dialect.count_line.text)
    table = None
    with suppress(ValueError):
        table = parse_table(body, separator)
    if table is None or count not in (None, len(table)):
        try:
            table = _parse_scans(_tidied(body, dialect), separator, count)
        except ValueError:
            return None
    return table if not dialect.header or len(dialect.header) >= table.shape[1] else None


def _tidied(body: memoryview, dialect: Dialect) -> bytes:
    """Without comment lines, and without the separator that some programs end each line with."""
    text = re.sub(rf"\n(?:{COMMENT.pattern})[^\n]*".encode(), b"", body)
    if dialect.separator and dialect.first.text.endswith(dialect.separator):
        text = re.sub(rb"[%b](?=\r?\n|\Z)" % dialect.separator.encode(), b"", text)
    return text


def _parse_scans(body: bytes, separator: str | None, count: int | None) -> np.ndarray:
    """A PTS file may hold several scans, each below its own count."""
    if count is None:
        return parse_table(body, separator)
    marks = list(re.finditer(rb"\n *(\d++) *\r?\n", body))
    starts, ends = [0, *(mark.end() for mark in marks)], [*(mark.start() for mark in marks), None]
    scans = [parse_table(body[start:end], separator) for start, end in zip(starts, ends)]
    if [len(scan) for scan in scans] != [count, *(int(mark[1]) for mark in marks)]:
        raise ValueError("the counts and the rows differ")
    return joined(scans)


def _parse_by_line(data: memoryview, dialect: Dialect) -> dict[int, np.ndarray]:
    """The columns that are not empty, by index. Slower, but it can name the line at fault."""
    header = dialect.header or []
    axes = [header.index(name) for name in axis_names(header) if name is not None]
    width = len(split(dialect.first.text.partition(" #")[0], dialect.separator))
    numbers = [array("d") for _ in range(width)]
    words: dict[int, dict[int, str]] = {}  # the cells of named columns that are not numbers
    filled: set[int] = set()
    first_name: tuple[int, str] | None = None
    mark = ""
    for row, (line, cells) in enumerate(_rows(data, dialect)):
        if any(cells[min(width, len(header) or width) :]) or len(cells) <= max(filled, default=0):
            raise PointelError(
                f"line {line} has {len(cells)} values but line {dialect.first.number} has {width}. "
                "Mend or remove it; if it is the last line, the file may be cut."
            )
        for index, cell in enumerate((cells + [""] * width)[:width]):
            if cell:
                filled.add(index)
            try:
                value = float(cell.replace(",", ".").replace("\u2212", "-").replace("_", "?"))
            except ValueError:
                value = np.nan
                if cell.lower() not in MISSING and not re.fullmatch(SHEET_ERROR, cell):
                    is_name = index == 0 and width > 3 and not re.fullmatch(MISTYPED, cell)
                    if index in axes or not (header or is_name):
                        raise _not_a_number(line, cell) from None
                    first_name = first_name or (None if header else (line, cell))
                    words.setdefault(index, {})[row] = cell
            else:
                used = "," if "," in cell else "." if "." in cell else mark
                if used != (mark := mark or used):
                    raise PointelError(
                        f"line {line} has {cell!r} but earlier numbers have a decimal {mark!r}. "
                        "Use one decimal mark, and no thousands separators."
                    )
            numbers[index].append(value)
    if first_name and 2 * len(words[0]) < len(numbers[0]):  # a few slips among coordinates
        raise _not_a_number(*first_name)
    return {
        index: _column(numbers[index], words.get(index)) for index in sorted(filled.union(axes))
    }


def _not_a_number(line: int, cell: str) -> PointelError:
    return PointelError(
        f"line {line} has {cell[:40]!r} where a number belongs. Write plain numbers without "
        "thousands separators, start a remark with #, or add a header that names x, y and z."
    )


def _column(numbers: "array[float]", words: dict[int, str] | None) -> np.ndarray:
    if words is None:
        return np.array(numbers)
    spelled = ("" if np.isnan(value) else f"{value:.15g}" for value in numbers)
    return np.array([words.get(row, cell) for row, cell in enumerate(spelled)])


def _rows(data: memoryview, dialect: Dialect) -> Iterator[tuple[int, list[str]]]:
    """Each row's line number and cells, with the count lines checked on the way."""
    body = io.BytesIO(data)
    body.seek(dialect.first.offset)
    count, held = dialect.count_line and _count(dialect.count_line.text), 0
    for line, raw in enumerate(body, dialect.first.number):
        text = raw.decode(errors="replace").rstrip("\r\n")
        if not text.strip(BLANK) or is_comment(text):
            continue
        if count is not None and re.fullmatch(COUNT, text):
            _check_count(count, held)
            count, held = _count(text), 0
        elif (cells := split(text.partition(" #")[0], dialect.separator)) != dialect.header:
            held += 1
            yield line, cells
    if count is not None:
        _check_count(count, held)


def _check_count(count: int, held: int) -> None:
    check_complete(count, held, "points")
    if held > count:
        raise PointelError(
            f"a count line says {count:,} points but {held:,} follow. Correct or remove that line."
        )
