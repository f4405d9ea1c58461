"""Tables of files and labels, as people and spreadsheets save them."""

import csv
import io
import os
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from pointel.errors import PointelError
from pointel.io.checks import opening
from pointel.io.columns import plain

SEPARATORS = ",;\t| "
HEADER_WITHIN_LINES = 100
OTHER = "other:"


class TableText(NamedTuple):
    """A table as it is written.

    Attributes:
        start: the number of the header's line, counting from 1.
        indices: the place in the header of each wanted column that it has.
    """

    lines: list[str]
    start: int
    separator: str
    header: list[str]
    indices: dict[str, int]

    def rows(self) -> Iterator[tuple[int, int, list[str]]]:
        """For each row that is not empty: the number of its first line, its height, its cells."""
        lines, number = self.lines, self.start + 1
        # The added line is swallowed only if a quote is left open.
        for cells in _reader([*lines[self.start :], "\n", "\n"], self.separator):
            height = 1 + sum(cell.count("\n") for cell in cells)
            if number + height > len(lines) + 2 and height > 1:
                raise PointelError(f"line {number} opens a quote that never closes. Close it.")
            if any(cells := [cell.strip() for cell in cells]):
                yield number, height, cells
            number += height


def read_table_text(
    path: str | os.PathLike[str], columns: Mapping[str, Collection[str]], required: Collection[str]
) -> TableText:
    """Finds the header of a UTF-8 table. The arguments are those of `read_table`."""
    meanings = {plain(each): name for name, others in columns.items() for each in [name, *others]}
    with opening(path) as file:
        try:
            lines = io.StringIO(file.read_text(encoding="utf-8-sig")).readlines()
        except UnicodeDecodeError:
            raise PointelError("it is not UTF-8 text. Save it as 'CSV UTF-8'.") from None
        start, separator, header = _find_header(lines, meanings, required)
        return TableText(lines, start, separator, header, _column_indices(header, meanings, start))


def read_table(
    path: str | os.PathLike[str],
    columns: Mapping[str, Collection[str]],
    required: Collection[str],
    keep_others: bool = False,
) -> list[dict[str, str]]:
    """The rows of a UTF-8 table, as text without its padding.

    Args:
        columns: each wanted column's name, and the other ways that a header may spell it.
        required: the columns that the header must have and every row must fill.
        keep_others: also give the "separator", and other columns under `OTHER` + heading.

    Returns:
        For each row, the wanted columns that the header has, and its number under "line".
    """
    lines, start, separator, header, indices = text = read_table_text(path, columns, required)
    with opening(path):
        if keep_others:
            others = [index for index in range(len(header)) if index not in indices.values()]
            indices |= {OTHER + header[index]: index for index in reversed(others)}
            indices = dict(sorted(indices.items(), key=lambda pair: pair[1]))
        rows = []
        for line, _, cells in text.rows():
            if cells == header or _is_comment(lines[line - 1], cells, indices, required):
                continue
            if any(cells[len(header) :]):
                raise PointelError(
                    f"line {line} has more cells than the header's {len(header)}. "
                    f"Put quotes around a value that contains {separator!r}."
                )
            row = {name: "".join(cells[index : index + 1]) for name, index in indices.items()}
            if empty := [name for name in required if not row[name]]:
                raise PointelError(f"line {line} has no {empty[0]}. Fill it in or remove the row.")
            rows.append(
                row | {"line": str(line)} | ({"separator": separator} if keep_others else {})
            )
        if not rows:
            raise PointelError(f"it has no rows below the header on line {start}. Add some.")
        return rows


def _find_header(
    lines: list[str], meanings: Mapping[str, str], required: Collection[str]
) -> tuple[int, str, list[str]]:
    """The first line that names the required columns: its number, separator and cells."""
    found = [
        # A title or a comment may name them too, but is no better a header than a later line.
        (line.startswith("#"), separator == " ", number, separator, cells)
        for number, line in enumerate(lines[:HEADER_WITHIN_LINES], 1)
        for separator in SEPARATORS
        for cells in [[cell.strip() for cell in next(_reader([line.lstrip("#")], separator))]]
        if {meanings.get(plain(cell)) for cell in cells} >= {*required}
    ]
    if found:
        return min(found, key=lambda each: each[:3])[2:]
    spellings = (
        f"{name} ({', '.join(key for key in meanings if meanings[key] == name)})"
        for name in required
    )
    raise PointelError(f"it has no header row that names {' and '.join(spellings)}. Add one.")


def _column_indices(header: list[str], meanings: Mapping[str, str], line: int) -> dict[str, int]:
    indices = {}
    for name in dict.fromkeys(meanings.values()):
        matches = [index for index, cell in enumerate(header) if meanings.get(plain(cell)) == name]
        matches = [index for index in matches if plain(header[index]) == plain(name)] or matches
        if len(matches) > 1:
            raise PointelError(
                f"on line {line}, both {header[matches[0]]!r} and {header[matches[1]]!r} could be "
                f"the {name} column. Name only the right one {name!r}."
            )
        if matches:
            indices[name] = matches[0]
    return indices


def _reader(lines: list[str], separator: str) -> Iterator[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _is_comment(
    line: str, cells: list[str], indices: Mapping[str, int], required: Collection[str]
) -> bool:
    """A label or a file's name may start with '#' too, as "#8 screw" does."""
    is_full = all(any(cells[indices[name] : indices[name] + 1]) for name in required)
    line = line.lstrip()
    return line.startswith("# ") or (line.startswith(("#", "//")) and not is_full)
