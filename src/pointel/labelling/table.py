"""Write and extend label tables, and leave all that the user put in them as it is."""

import codecs
import os
from collections.abc import Iterable, Sequence
from functools import cache, lru_cache
from pathlib import Path
from typing import NamedTuple

import numpy as np

from pointel.data.dataset import Dataset
from pointel.data.entry import Entry
from pointel.data.layouts.table import TABLE_SUFFIXES, read_rows, table_columns, table_entries
from pointel.data.layouts.table_paths import Locator
from pointel.data.objects import Tiles
from pointel.errors import PointelError
from pointel.io.table import TableText, read_table_text
from pointel.utils.csv import as_text, csv_line
from pointel.utils.fs import replacing

Key = tuple[str, str, str | None]


class Draft(NamedTuple):
    """A table as a page holds it, to fill in and save.

    Attributes:
        rows: each is text that stays as it is, or the cells of a row whose label is empty.
        column: the place of the label among the cells.
    """

    rows: list[str | list[str]]
    separator: str = ","
    column: int = -1

    def text(self) -> str:
        return "".join(r if isinstance(r, str) else csv_line(r, self.separator) for r in self.rows)


class LabelFile:
    """The table that `suggest` writes. If it is there already, rows are only added at its end.

    Args:
        objects: the field of the objects' ids, if its rows are objects of tiles.
        has_labels: False if it is only to list files, as their labels go on their points.
    """

    def __init__(self, path: Path, objects: str | None, has_labels: bool) -> None:
        require_table_name(path)
        self.path, self.has_labels, self._objects = path, has_labels, objects
        self._needed = ["file", *["object"] * bool(objects), *["label"] * has_labels]
        self._key = _Keys()
        self._text: TableText | None = None
        self._rows: dict[Key, tuple[Entry, int]] = {}
        if path.is_dir() or (path.exists() and path.stat().st_size):
            self._read()

    def label_of(self, entry: Entry) -> str | None:
        found = self._rows.get(self._key(entry)) if self._rows else None
        return found[0].label if found else None

    def extend(
        self, entries: Sequence[Entry], labels: Sequence[str | None], picks: list[int]
    ) -> None:
        """Lists the entries that have a label, and then the picked ones, unless it has them."""
        labelled = [row for row, label in enumerate(labels) if label and self.has_labels]
        rows = [
            _cells(self.path, entries[row]) | {"label": as_text(labels[row] or "")}
            for row in dict.fromkeys([*labelled, *picks])
            if self._key(entries[row]) not in self._rows
        ]
        if text := self._text:
            old, separator = self.path.read_bytes(), text.separator
            names = {index: name for name, index in text.indices.items()}
            columns = [names.get(index, "") for index in range(len(text.header))]
        else:
            optional = ("split", "group") if self.has_labels else ()
            used = [name for name in optional if any(row.get(name) for row in rows)]
            columns, separator = list(dict.fromkeys([*self._needed, *used])), _separator(self.path)
            old = csv_line(columns, separator).encode()
        new = "".join(csv_line([row.get(name, "") for name in columns], separator) for row in rows)
        new = "\n" * (not old.endswith((b"\n", b"\r"))) + new
        with replacing(self.path) as file:
            file.write(old + _encoded(new.replace("\n", "\r\n") if b"\r\n" in old else new))
        self._read()

    def draft(self, entries: Iterable[Entry]) -> tuple[Draft, list[int]]:
        """The whole table, and the place of each of these entries among its rows."""
        assert self._text
        text, lines = self._text, [self._rows[self._key(entry)][1] for entry in entries]
        rows: list[str | list[str]] = list(text.lines)
        wanted = set(lines)
        for line, height, cells in text.rows():
            if line in wanted:
                rows[line - 1 : line - 1 + height] = [cells, *[""] * (height - 1)]
        if self.path.read_bytes().startswith(codecs.BOM_UTF8):
            rows[0] = f"\ufeff{rows[0]}"
        draft = Draft(rows, text.separator, text.indices.get("label", -1))
        return draft, [line - 1 for line in lines]

    def _read(self) -> None:
        self._text = text = read_table_text(self.path, table_columns(self._objects), ["file"])
        if missing := [name for name in self._needed if name not in text.indices]:
            raise PointelError(
                f"{self.path}: has no {missing[0]} column; add one, remove the table, or choose "
                "another --out"
            )
        if "probability" in text.indices:
            raise PointelError(f"{self.path}: holds predictions, not labels; choose another --out")
        if any(text.rows()):
            lines: dict[str, int] = {}
            tiles = Tiles(self._objects) if self._objects else None
            rows, locator = read_rows(self.path, self._objects), Locator(self.path.parent)
            entries = table_entries(self.path, rows, locator, tiles, lines)
            self._rows = {self._key(entry): (entry, lines[entry.name]) for entry in entries}


class _Keys:
    """Gives an entry the same key by whatever path its folder is reached."""

    def __init__(self) -> None:
        self._real = cache(os.path.realpath)

    def __call__(self, entry: Entry) -> Key:
        folder, name = os.path.split(entry.path)
        return self._real(folder), name, str(entry.object.id) if entry.object else None


def cluster_table(
    path: Path,
    entries: Sequence[Entry],
    clusters: np.ndarray,
    labels: Sequence[str | None] | None = None,
) -> Draft:
    """A row for each entry, after the header. With `labels` it is a label table too."""
    rows = [_cells(path, e) | {"cluster": str(own)} for e, own in zip(entries, clusters.tolist())]
    columns = ["file", *["object"] * ("object" in rows[0]), "cluster"]
    separator = _separator(path) if labels is None else ","
    if labels is not None:
        columns += [name for name in ("split", "group") if any(row[name] for row in rows)]
        columns.append("label")
        rows = [row | {"label": as_text(label or "")} for row, label in zip(rows, labels)]
    body = ([row[name] for name in columns] for row in rows)
    fixed = (csv_line(cells, separator) if cells[-1] else cells for cells in body)
    return Draft([csv_line(columns, separator), *fixed], separator, len(columns) - 1)


def require_table_name(path: Path) -> None:
    if path.suffix.lower() not in TABLE_SUFFIXES:
        raise PointelError(f"{path}: is not the name of a table; give one that ends in .csv")


def require_replaceable(path: Path) -> None:
    """Only a table that `cluster` wrote, and to which nothing has been added since."""
    require_table_name(path)
    if path.is_dir() or (path.exists() and path.stat().st_size):
        try:
            text = read_table_text(path, {"file": ()}, ["file"])
            is_own = text.header in (["file", "cluster"], ["file", "object", "cluster"])
            is_own &= all(cells[-1].isdecimal() for _, _, cells in text.rows())
        except PointelError:
            is_own = False
        if not is_own:
            raise PointelError(f"{path}: holds more than clusters; choose another --out")


def require_files(dataset: Dataset) -> None:
    """A table's row names a file, so it cannot stand for an array or a row of an HDF5 file."""
    for entry in dataset.entries:
        if entry.row is not None or (entry.held and not Path(entry.path).is_file()):
            raise PointelError(
                f"{entry.location}: is not a file of its own, so a table cannot list it; save "
                "each shape as a file, or call this from Python with no table"
            )


def _cells(table: Path, entry: Entry) -> dict[str, str]:
    cells = {"file": _path_from(table, entry.path), "split": entry.split or ""}
    own = {"object": as_text(str(entry.object.id))} if entry.object else {}
    return cells | own | {"group": as_text(entry.group or "")}


def _path_from(table: Path, file: str) -> str:
    """Relative to the table's folder, unless that means climbing far."""
    folder, name = os.path.split(file)
    path = _folder_from(table.parent.absolute(), Path(folder).absolute()) + name
    # With this start, neither a spreadsheet nor the table's reader takes it for anything else.
    return path if path[0].isalnum() or path[0] in "./" else f"./{path}"


@lru_cache(1024)
def _folder_from(start: Path, folder: Path) -> str:
    start, folder = start.resolve(), folder.resolve()
    if start.parts[:2] == folder.parts[:2]:
        folder = Path(os.path.relpath(folder, start))
    return "" if folder == Path() else f"{folder.as_posix()}/"


def _separator(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","


def _encoded(text: str) -> bytes:
    try:
        return text.encode()
    except UnicodeEncodeError as error:
        line = text.splitlines()[text.count("\n", 0, error.start)]
        raise PointelError(f"{line}: this name is not UTF-8 text; rename the file") from None
