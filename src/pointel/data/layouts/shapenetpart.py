"""ShapeNetPart (Yi et al., 2016), whose 50 parts are numbered through its 16 categories."""

import json
from itertools import accumulate
from pathlib import Path, PurePosixPath

from pointel.data.entry import SPLIT_NAMES, Entry, Listing, Split
from pointel.data.layouts.name_list import read_names
from pointel.errors import PointelError

# Each category's synset, name and number of parts.
_CATEGORIES = [
    ("02691156", "Airplane", 4),
    ("02773838", "Bag", 2),
    ("02954340", "Cap", 2),
    ("02958343", "Car", 4),
    ("03001627", "Chair", 4),
    ("03261776", "Earphone", 3),
    ("03467517", "Guitar", 3),
    ("03624134", "Knife", 2),
    ("03636649", "Lamp", 4),
    ("03642806", "Laptop", 2),
    ("03790512", "Motorbike", 6),
    ("03797390", "Mug", 2),
    ("03948459", "Pistol", 3),
    ("04099429", "Rocket", 3),
    ("04225987", "Skateboard", 3),
    ("04379243", "Table", 3),
]
_NAMES = {synset: name for synset, name, _ in _CATEGORIES}
_ENDS = accumulate(count for _, _, count in _CATEGORIES)
PARTS = {name: range(end - count, end) for (_, name, count), end in zip(_CATEGORIES, _ENDS)}
NAME_LIST = "all_object_categories.txt"  # beside the HDF5 files


def is_root(folder: Path) -> bool:
    """Of the text layout, or of the one with `.pts` and `.seg` files."""
    return (folder / "synsetoffset2category.txt").is_file() and any(
        (folder / synset).is_dir() for synset in _NAMES
    )


def is_name_list(file: Path) -> bool:
    """Whether `file` lists the benchmark's own categories, and not a user's in the same layout."""
    known = {(name, synset) for synset, name in _NAMES.items()}
    return file.is_file() and all(tuple(line.split()) in known for line in read_names(file))


def list_shapes(root: Path, names: list[str]) -> Listing:
    splits, entries = _splits(root), []
    for name in names:
        synset, *between = PurePosixPath(name).parent.parts or [""]
        if synset in _NAMES and between in ([], ["points"]):
            category, split = _NAMES[synset], splits.get((synset, PurePosixPath(name).stem))
            # A `.seg` file counts its category's parts from 1.
            offset = PARTS[category].start - 1 if between else 0
            if split or not splits:
                path = f"{root}/{name}"
                entries.append(Entry(name, path, None, category, split, up="y", part_offset=offset))
    return Listing("ShapeNetPart", entries, [], PARTS)


def _splits(root: Path) -> dict[tuple[str, ...], Split]:
    splits = {}
    for split in "train", "val", "test":
        if (file := root / "train_test_split" / f"shuffled_{split}_file_list.json").exists():
            try:
                for shape in json.loads(file.read_text("utf-8-sig")):
                    splits[tuple(shape.split("/")[-2:])] = SPLIT_NAMES[split]
            except (OSError, ValueError, TypeError, AttributeError) as error:
                raise PointelError(f"{file}: is no JSON list of shapes: {error}") from None
    return splits
