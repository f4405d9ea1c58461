"""A data set's part labels: which parts there are, their names, and each category's own."""

from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

import numpy as np

from pointel import io
from pointel.config import Labelling, Parts, Preparation
from pointel.data.dataset import Dataset
from pointel.data.entry import IN_MEMORY
from pointel.data.layouts.walk import PART_NAMES
from pointel.data.loading import read_entry
from pointel.errors import PointelError
from pointel.utils.arrays import in_blocks
from pointel.utils.logging import abridged, logger

MOST_PARTS = 1000
_ROWS_AT_ONCE = 256
_FILES_TO_LOOK_AT = 3
_ID, _NAME = ("part_id", "label_id", "index"), ("part_name", "label_name")
_EITHER = "label", "part", "class"  # as in "id,label" or "label,name"


def open_labelled(
    path: Path,
    preparation: Preparation,
    labelling: Labelling,
    skip_bad: bool,
    by_category: bool = True,
    objects: str | None = None,
) -> tuple[Dataset, list[np.ndarray]]:
    """The data set, and the distinct part ids among each shape's prepared points."""
    dataset = Dataset.open_checked(path, preparation, skip_bad, labelling, objects)
    found = part_ids_in(dataset)
    if labelling.field is None:
        for row in _misread(dataset, found):
            found[row] = found[row][:0]
    unlabelled = [entry.name for entry, ids in zip(dataset.entries, found) if not len(ids)]
    if len(unlabelled) == len(found):
        raise PointelError(f"{path}: has no labelled points; {_remedy(dataset)}")
    if unlabelled:
        logger.info(f"Left out, as they have no labelled points: {abridged(unlabelled)}")
    if (count := len(np.unique(np.concatenate(found)))) > MOST_PARTS:
        raise PointelError(
            f"{path}: has {count:,} part ids, past the limit of {MOST_PARTS:,}; if they number "
            "objects or points, name the field of the parts with --label-field"
        )
    has_parts = np.array([len(ids) > 0 for ids in found])
    dataset.labels = np.where(has_parts, dataset.labels.clip(0) * by_category, -1)
    return dataset, found


def part_ids_in(dataset: Dataset) -> list[np.ndarray]:
    """The distinct ones among each shape's prepared points."""
    return [
        np.unique(ids[ids != io.UNLABELLED])
        for block in in_blocks(np.arange(len(dataset.entries)), _ROWS_AT_ONCE)
        for ids in dataset.cache.take_labelled(block)[1]
    ]


def _remedy(dataset: Dataset) -> str:
    """What could serve as labels, going by the first few files."""
    shapes = (read_entry(entry)[0] for entry in dataset.entries[:_FILES_TO_LOOK_AT])
    fields = dict.fromkeys(name for shape in shapes for name in io.possible_labels(shape))
    if not fields:
        return "save a field of whole part ids with each shape, or put a .seg file beside it"
    return (
        "name the field that holds the parts with --label-field (these could serve: "
        f"{', '.join(map(repr, fields))}), or put a .seg file beside each shape"
    )


def _misread(dataset: Dataset, found: list[np.ndarray]) -> list[int]:
    """Files that lack the set's labels, and offer a field that most others have beside theirs."""
    fields = [text.decode(errors="replace").split("\n") for text in dataset.cache.fields.tolist()]
    labelled = [row for row, ids in enumerate(found) if len(ids)]
    used = Counter(fields[row][0] for row in labelled)
    passed = Counter(name for row in labelled for name in fields[row][1:])
    if kept := [name for name, count in used.most_common() if passed[name] < count]:
        logger.info(f"Taking the part labels from {abridged([repr(name) for name in kept])}")
    return [row for row in labelled if kept and fields[row][0] not in kept]


def find_parts(
    dataset: Dataset, found: list[np.ndarray], rows: np.ndarray, by_category: bool
) -> tuple[list[str], Parts]:
    """The names and ids of the parts in `rows`. A benchmark's categories have all of their own."""
    owned: dict[str | None, set[int]] = defaultdict(set)
    names: dict[int, str] = {}
    for row in rows.tolist():
        category = dataset.entries[row].label
        known = dataset.listing.parts.get(category or "", range(0))
        owned[category if by_category else None].update(known, found[row].tolist())
        names |= {part: f"{category} {index + 1}" for index, part in enumerate(known)}
    if None in owned and len(owned) > 1:
        uncategorised = [
            dataset.entries[row].name for row in rows if dataset.entries[row].label is None
        ]
        raise PointelError(
            f"{dataset.path}: some shapes have a category and others none "
            f"({abridged(uncategorised)}); give each one, or add --no-categories"
        )
    ids = sorted(set().union(*owned.values()))
    if len(ids) < 2:
        raise PointelError(
            f"{dataset.path}: its training shapes have only the part {ids[0]}; segmentation needs "
            "two or more. Check --label-field and --unlabelled"
        )
    names |= _names_in_files(dataset, found, rows)
    if dataset.path != IN_MEMORY:
        names |= _names_in_table(dataset.path if dataset.path.is_dir() else dataset.path.parent)
    titles = [names.get(part, str(part)) for part in ids]
    titles = [t if titles.count(t) == 1 else f"{t} ({part})" for t, part in zip(titles, ids)]
    categories = {
        name: tuple(ids.index(part) for part in sorted(owned[name]))
        for name in dataset.classes
        if name in owned
    }
    assert dataset.labelling
    labels = read_entry(dataset.entries[rows[0]], dataset.labelling)[1]
    on_faces, labelling = bool(labels and labels.on_faces), dataset.labelling
    return titles, Parts(
        ids=tuple(ids), categories=categories, labelling=labelling, on_faces=on_faces
    )


def _names_in_files(dataset: Dataset, found: list[np.ndarray], rows: np.ndarray) -> dict[int, str]:
    """The names of groups or colours. Only a file that brings a new part is read again."""
    names: dict[int, str] = {}
    if dataset.labelling is None or dataset.labelling.field is None:
        return names
    for row in rows.tolist():
        if names.keys() >= set(found[row].tolist()):
            continue
        shape, labels = read_entry(dataset.entries[row], dataset.labelling)
        if not (labels and (own := io.part_names(shape, labels))):
            break
        names |= own
    return names


def _names_in_table(folder: Path) -> dict[int, str]:
    tables = sorted(file for file in folder.iterdir() if PART_NAMES.fullmatch(file.name))
    if len(tables) > 1:
        raise PointelError(
            f"{folder}: has several lists of part names, {abridged(tables)}; keep one"
        )
    names: dict[int, str] = {}
    for row in _name_rows(tables[0]) if tables else []:
        where = f"{tables[0]}: line {row['line']}"
        try:
            part = int(row["id"].removesuffix(".0"))
        except ValueError:
            raise PointelError(f"{where}: id is {row['id']!r}; use a whole number") from None
        if names.setdefault(part, row["name"]) != row["name"]:
            raise PointelError(f"{where}: part {part} is listed before, with another name")
    return names


def _name_rows(table: Path) -> list[dict[str, str]]:
    try:
        return io.read_table(table, {"id": _ID, "name": _NAME}, ["id", "name"])
    except PointelError:
        for ids, names in (_ID, _NAME + _EITHER), (_ID + _EITHER, _NAME):
            with suppress(PointelError):
                return io.read_table(table, {"id": ids, "name": names}, ["id", "name"])
        raise
