"""A table of file, label, and optional split, group and object."""

import os
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from pathlib import Path

from pointel.data.entry import SPLIT_NAMES, Entry, Listing, Split
from pointel.data.layouts.numbers import Rows, Target, with_numbers
from pointel.data.layouts.table_paths import Locator, normalised
from pointel.data.objects import Tiles
from pointel.data.tile import parse_id
from pointel.errors import PointelError
from pointel.io import read_table
from pointel.io.columns import plain
from pointel.utils.csv import from_text
from pointel.utils.logging import abridged, logger

TABLE_SUFFIXES = frozenset({".csv", ".tsv", ".txt"})
_COLUMNS = {
    "file": ("file", "filename", "file_name", "file name", "path", "filepath", "file_path"),
    "label": ("label", "class", "category"),
    "split": ("split", "set", "subset"),
    "group": ("group", "group_id"),
    "object": ("object_id",),
    "probability": (),  # which marks the output of `predict`
}
# With a decimal point or comma, and perhaps a unit.
_MEASUREMENT = re.compile(
    r"([-+]?(?:\d+[.,]?\d*|[.,]\d+)(?:[eE][-+]?\d+)?) ?(?:(?:[mck]?[mg]|in|ft)[23²³]?|%|°)?"
)


def read_rows(table: Path, objects: str | None = None, numbers: bool = False) -> Rows:
    """Each row's file, line number, and whichever other known columns the table has.

    With `numbers`, the rows have the other columns too, for `with_numbers` to choose from.
    """
    return read_table(table, table_columns(objects), required=["file"], keep_others=numbers)


def table_columns(objects: str | None) -> dict[str, tuple[str, ...]]:
    """The spellings of each column. That of the objects may be named as their field, `objects`."""
    columns: dict[str, tuple[str, ...]] = dict(_COLUMNS)
    taken = {plain(each) for name, others in columns.items() for each in (name, *others)}
    if objects and plain(objects) not in taken:
        columns["object"] += (objects,)
    return columns


def list_table(table: Path, tiles: Tiles | None = None, target: Target | None = None) -> Listing:
    """The shapes that a table lists. A row with no label is an unlabelled shape."""
    rows = read_rows(table, tiles.field if tiles else None, target is not None)
    rows = rows if target is None else with_numbers(table, rows, target)
    entries = table_entries(table, rows, Locator(table.parent), tiles)
    return Listing("table", entries, [], column=rows[0].get("column"))


def table_entries(
    table: Path,
    rows: Rows,
    locator: Locator,
    tiles: Tiles | None = None,
    lines: dict[str, int] | None = None,
) -> list[Entry]:
    """One entry for each file or object in `rows`, by name. Refuses rows that contradict others.

    `lines` is given the line number of each entry, by its name.
    """
    entries: dict[str, Entry] = {}
    group_splits = defaultdict(set)
    spellings: dict[str, str] = {}
    folder = str(table.parent)
    named = list(zip(rows, _names(table, rows, locator)))
    if "object" not in rows[0]:
        tiles = None
    elif tiles:
        named.sort(key=lambda pair: pair[1])  # so that each tile is read once
    else:
        _refuse_objects(table, named)
    for row, name in named:
        where, split = f"{table}: line {row['line']}", row.get("split", "").lower()
        if split and split not in SPLIT_NAMES:
            raise PointelError(f"{where}: split is {row['split']!r}; use train, val or test")
        entry = Entry(
            name,
            os.path.join(folder, name),  # noqa: PTH118 (pathlib is slow for 50,000 rows)
            label=unicodedata.normalize("NFC", from_text(row.get("label", ""))) or None,
            split=SPLIT_NAMES.get(split),
            group=from_text(row.get("group", "")) or None,
        )
        if tiles:
            if not (found := _object_entry(entry, from_text(row["object"]), tiles, where)):
                continue
            entry, name = found, found.name
        if (label := entry.label) and (
            first := spellings.setdefault(_plain(label), label)
        ) != label:
            how = "letter case" if first.casefold() == label.casefold() else "how they are typed"
            raise PointelError(
                f"{where}: labels {first!r} and {label!r} differ only in {how}; spell one class "
                "one way, and give two classes two names"
            )
        if entries.setdefault(name, entry) != entry:
            raise PointelError(
                f"{where}: {name} is listed before, with another label, split or group; keep one "
                f"row for each {'object' if tiles else 'file'}"
            )
        if lines is not None:
            lines[name] = int(row["line"])
        if entry.group and entry.split:
            group_splits[entry.group].add(entry.split)
            if len(splits := group_splits[entry.group]) > 1:
                raise PointelError(
                    f"{where}: group {entry.group!r} is in both {' and '.join(sorted(splits))}; "
                    "keep each group in one split"
                )
    of_group: dict[str | None, Split] = {
        group: splits.pop() for group, splits in group_splits.items()
    }
    listed = [
        e._replace(split=of_group[e.group]) if e.group in of_group else e for e in entries.values()
    ]
    return sorted(listed, key=lambda entry: entry.name)


def _object_entry(whole: Entry, cell: str, tiles: Tiles, where: str) -> Entry | None:
    """The object that a row names, or None if the row is to be left out."""
    if not cell and whole.label is None:
        return None
    if not cell:
        raise PointelError(f"{where}: has a label but no object; fill it in or remove the row")
    try:
        tile = tiles.open(whole)
    except PointelError:  # reported with the other unreadable files
        return tiles.entry(whole, parse_id(cell))
    try:
        object_id = tile.find(cell)
    except PointelError as error:
        raise PointelError(f"{where}: {error}") from None
    entry = tiles.entry(whole, object_id, tile.object_name(object_id))
    if object_id in tile.too_small:
        tiles.too_small.append(entry)
        return None
    return entry


def _refuse_objects(table: Path, named: list[tuple[dict[str, str], str]]) -> None:
    """Without the field of their ids, a row could only stand for its whole tile."""
    pairs = {(name, row["object"]) for row, name in named if row["object"]}
    remedy = "name the field that holds their ids with --objects"
    if len(pairs) > len({name for name, _ in pairs}):
        raise PointelError(f"{table}: its rows are objects within files; {remedy}")
    if pairs and all(isinstance(parse_id(cell), int) for _, cell in pairs):
        logger.warning(f"Taking each file in {table} whole. If its rows are objects, {remedy}")


@lru_cache(4096)
def _plain(label: str) -> str:
    """Alike for "nut", "Nut." and full-width letters, and for "7" and "7.0"."""
    words = unicodedata.normalize("NFKC", label).casefold().split()
    return re.sub(r"^(\d+)\.0+$", r"\1", " ".join(words).rstrip(".\0"))


def _names(table: Path, rows: Rows, locator: Locator) -> list[str]:
    """A path that means no file stays as it is, to be reported with the other unreadable ones."""
    paths = [normalised(row["file"]) for row in rows]
    found = locator.locate(paths)
    literal = {located.names[0] for located in found if located.is_literal}
    names = []
    for row, path, (meant, is_literal) in zip(rows, paths, found):
        if len(meant) > 1:
            raise PointelError(
                f"{table}: line {row['line']}: {row['file']} could be any of {abridged(meant)}; "
                "write its path from the table's folder, with its suffix"
            )
        names.append(meant[0] if meant and (is_literal or meant[0] not in literal) else path)
    return names


def refuse_measurements(labels: Iterable[str | None], source: object) -> None:
    """Refuses labels that are measured numbers, of which nearly every one would be a class.

    A task that learns classes calls this, and one that learns numbers does not.

    Args:
        labels: Each shape's label, or None.
        source: What to name in the message.
    """
    counts = Counter(label for label in labels if label is not None)
    numbers = {label: found[1] for label in counts if (found := _MEASUREMENT.fullmatch(label))}
    # A few words, such as "n/a", may stand for values that were not measured.
    if len(numbers) >= max(5, 0.8 * len(counts)) and _are_measured(
        list(numbers.values()), [counts[label] for label in numbers]
    ):
        raise PointelError(
            f"{source}: its labels look like measured numbers, not classes: {counts.total():,} "
            f"shapes have {len(counts):,} different ones, such as {abridged(list(numbers), 3)}. "
            "To learn the numbers, use --task regress. If they do name classes, put a word "
            "before each"
        )


def _are_measured(numbers: Sequence[str], counts: Sequence[int]) -> bool:
    """Whether distinct numbers, used `counts` times each, repeat too seldom to be classes."""
    values = [float(number.replace(",", ".")) for number in numbers]
    distinct = len(values)
    seldom_repeat = 3 * distinct > sum(counts) and 3 * counts.count(1) >= distinct
    if not all(value.is_integer() for value in values):
        # Many rounded measurements do repeat, but not in the tails.
        return seldom_repeat or (distinct >= 20 and 5 * sum(n <= 2 for n in counts) >= distinct)
    are_counted_off = min(values) in (0, 1) and max(values) < 2 * distinct
    are_consecutive = max(values) - min(values) == distinct - 1
    widths = set(map(len, numbers))
    are_codes = len(widths) == 1 and (min(widths) >= 6 or any(n[0] == "0" for n in numbers))
    if are_counted_off or are_consecutive or are_codes:
        return False
    # A few-shot table has one label for each class, so it takes more of them to refuse.
    return seldom_repeat and distinct >= (30 if max(counts) == 1 else 15)
