"""A label table that lies in a data folder. It is used, refused or warned of, but never ignored."""

import re
from collections.abc import Collection
from pathlib import Path

from pointel.data.entry import Entry, Listing
from pointel.data.layouts import walk
from pointel.data.layouts.numbers import Rows, Target, with_numbers
from pointel.data.layouts.table import TABLE_SUFFIXES, read_rows, table_entries
from pointel.data.layouts.table_paths import Locator
from pointel.data.objects import Tiles
from pointel.errors import PointelError
from pointel.io.table import OTHER
from pointel.utils.logging import abridged, logger

NAMED_AS_LABELS = re.compile("label|annotation|ground.?truth", re.IGNORECASE)
_OTHER_TABLE_SUFFIXES = frozenset({".xlsx", ".xls", ".ods", ".numbers", ".json", ".parquet"})


def with_table(
    root: Path, listing: Listing, tiles: Tiles | None = None, target: Target | None = None
) -> Listing | None:
    """The folder's shapes with the labels, splits and groups of its table, if it has one."""
    files = {entry.name: entry for entry in listing.entries}
    locator = Locator(root, list(files))
    tables, columns, objects = {}, {}, tiles.field if tiles else None
    for name in listing.passed_over:
        if "/" not in name and (rows := _label_rows(root / name, files, objects, target)):
            entries = table_entries(root / name, rows, locator, tiles)
            if not any(e.name in files or Path(e.path).is_file() for e in entries):
                raise PointelError(
                    f"{root / name}: none of its files is in this folder, such as "
                    f"{rows[0]['file']}; correct its paths, or move it out of the folder"
                )
            tables[name] = _merged(files, entries, "label" in rows[0])
            columns[name] = rows[0].get("column")
    warn_of_unused_tables(root, [name for name in listing.passed_over if _is_out_of_use(name)])
    if len(tables) > 1:
        agreeing = [name for name, entries in tables.items() if _agree(entries, files)]
        if agreeing:
            logger.info(f"Not using {abridged(agreeing)}: the folders give the same labels")
        tables = {name: entries for name, entries in tables.items() if name not in agreeing}
    if len(tables) > 1:
        raise PointelError(
            f"{root}: has several label tables, {abridged(list(tables))}; give one as DATA"
        )
    if not tables:
        return None
    ((name, entries),) = tables.items()
    unlabelled = 0 if tiles else sum(entry.label is None for entry in entries)
    rest = f"; {unlabelled:,} of {len(entries):,} shapes have no label there" * bool(unlabelled)
    logger.info(f"Using the table {root / name}{rest}")
    others = [other for other in listing.passed_over if other != name]
    return Listing("table", entries, others, column=columns[name])


def warn_of_unused_tables(root: Path, names: Collection[str]) -> None:
    """Of those among `names`, all unused, that the user probably means as label tables."""
    unused = [
        name
        for name in names
        if NAMED_AS_LABELS.search(name.rpartition("/")[2])
        and (
            walk.suffix(name) in _OTHER_TABLE_SUFFIXES
            or (walk.suffix(name) in TABLE_SUFFIXES and walk.is_table(root / name))
        )
    ]
    if unused:
        logger.warning(
            f"Not using {abridged(unused)} in {root}. To take labels from a table, save it as CSV "
            "and give it as DATA"
        )


def _is_out_of_use(name: str) -> bool:
    return "/" in name or walk.suffix(name) not in TABLE_SUFFIXES


def _label_rows(
    table: Path, files: Collection[str], objects: str | None, target: Target | None
) -> Rows | None:
    """Its rows, if it is a table of labels, splits or groups."""
    if walk.suffix(table.name) not in TABLE_SUFFIXES:
        return None
    has_header = walk.is_table(table)
    naming = [] if has_header else _rows_naming_files(table, files)
    if not has_header and len(naming) < 2:
        return None
    is_meant = bool(NAMED_AS_LABELS.search(table.name))
    try:
        rows = read_rows(table, objects, target is not None)
    except PointelError:
        # Rows such as "0 chair" may number the class folders, and not label the file 0.ply.
        folders = {part.casefold() for name in files for part in name.split("/")[:-1]}
        if has_header or (is_meant and not all(row & folders for row in naming)):
            raise
        logger.warning(f"Not using {table}, as it has no header with the columns file and label")
        return None
    wanted = "named label, class or category" if target is None else "of numbers"
    is_predicted = "probability" in rows[0] or {f"{OTHER}low", f"{OTHER}high"} <= rows[0].keys()
    if target is not None and not is_predicted:
        rows = with_numbers(table, rows, target)
    if is_predicted:
        logger.info(
            f"Not using {table}, as it holds predictions; to train on them, give it as DATA"
        )
    elif "label" in rows[0] or (not is_meant and rows[0].keys() & {"split", "group"}):
        return rows
    elif is_meant:
        raise PointelError(
            f"{table}: has no column {wanted}; rename the one that holds "
            "the labels, or move the table out of the folder"
        )
    else:
        logger.warning(f"Not using {table}, as it has no column {wanted}")
    return None


def _rows_naming_files(table: Path, files: Collection[str]) -> list[set[str]]:
    """The cells, in lower case, of its first rows that name a file and something else."""
    names = {name.rpartition("/")[2].casefold() for name in files}
    names |= {name.rpartition(".")[0] for name in names}
    rows = []
    for line in walk.first_lines(table):
        text = line.decode(errors="replace").casefold()
        cells = re.split(r"[,;|\t]" if re.search(r"[,;|\t]", text) else " ", text)
        row = {re.split(r"[/\\]", cell)[-1].strip('" ') for cell in cells}
        if len(cells) > 1 and row & names:
            rows.append(row)
    return rows


def _merged(files: dict[str, Entry], rows: list[Entry], has_labels: bool) -> list[Entry]:
    """A table without a label column leaves the labels to the folders."""
    entries = {k: e._replace(label=None) if has_labels else e for k, e in files.items()}
    for row in rows:
        entry = entries.get(row.name, row)
        entries[row.name] = entry._replace(
            label=row.label or entry.label, split=row.split or entry.split, group=row.group
        )
    return [entries[name] for name in sorted(entries)]


def _agree(entries: list[Entry], files: dict[str, Entry]) -> bool:
    """Whether a table says nothing that the folders' names do not."""
    return all(
        (file := files.get(entry.name)) and entry in (file, file._replace(label=None))
        for entry in entries
    )
