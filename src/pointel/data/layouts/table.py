"""A table of file, label, and optional split and group."""

import os
import unicodedata
from collections import defaultdict
from pathlib import Path

from pointel.data.entry import SPLIT_NAMES, Entry, Listing
from pointel.data.layouts.walk import is_table
from pointel.errors import PointelError
from pointel.io import read_table

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
_COLUMNS = {
    "file": ("file", "filename", "file_name", "file name", "path", "filepath", "file_path"),
    "label": ("label", "class", "category"),
    "split": ("split", "set", "subset"),
    "group": ("group", "group_id"),
}


def holds_labels(table: Path) -> bool:
    """Whether it has columns of files and labels, and is not `predict`'s output."""
    if not is_table(table):
        return False
    rows = read_table(table, {**_COLUMNS, "probability": ()}, required=["file"])
    return bool(rows) and "label" in rows[0] and "probability" not in rows[0]


def list_table(table: Path) -> Listing:
    """Paths are relative to the table's folder. A row with no label is an unlabelled shape."""
    entries: dict[str, Entry] = {}
    group_splits = defaultdict(set)
    spellings: dict[str, str] = {}
    folder = str(table.parent)
    for row in read_table(table, _COLUMNS, required=["file"]):
        where, split = f"{table}: line {row['line']}", row.get("split", "").lower()
        if split and split not in SPLIT_NAMES:
            raise PointelError(f"{where}: split is {row['split']!r}; use train, val or test")
        name = os.path.normpath(row["file"].replace("\\", "/"))
        entry = Entry(
            name,
            os.path.join(folder, name),  # noqa: PTH118 (pathlib is slow for 50,000 rows)
            label=unicodedata.normalize("NFC", row.get("label", "")) or None,
            split=SPLIT_NAMES.get(split),
            group=row.get("group") or None,
        )
        if entry.label and spellings.setdefault(entry.label.casefold(), entry.label) != entry.label:
            raise PointelError(
                f"{where}: labels {spellings[entry.label.casefold()]!r} and {entry.label!r} differ "
                "only in letter case; spell one class one way, and give two classes two names"
            )
        if entries.setdefault(name, entry) != entry:
            raise PointelError(f"{where}: {name} is listed before, with another label or split")
        if entry.group and entry.split:
            group_splits[entry.group].add(entry.split)
            if len(splits := group_splits[entry.group]) > 1:
                raise PointelError(
                    f"{where}: group {entry.group!r} is in both {' and '.join(sorted(splits))}; "
                    "keep each group in one split"
                )
    of_group = {group: splits.pop() for group, splits in group_splits.items()}
    listed = [e._replace(split=of_group.get(e.group or "", e.split)) for e in entries.values()]
    return Listing("table", sorted(listed, key=lambda entry: entry.name), [])
