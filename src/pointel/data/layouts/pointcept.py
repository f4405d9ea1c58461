"""Pointcept's folders: SPLIT/SHAPE/coord.npy, with segment.npy and the other fields beside it."""

from pathlib import Path

from pointel import io
from pointel.data.entry import SPLIT_NAMES, Entry, Listing
from pointel.data.layouts import walk


def is_layout(root: Path, found: walk.Found) -> bool:
    """Whether each shape is a folder of arrays, and some have part labels."""
    if not found.shapes or not all(name.endswith("/coord.npy") for name in found.shapes):
        return False
    fields = (file for name in found.shapes for file in io.companion_files(f"{root}/{name}"))
    return any(Path(file).name.startswith("segment") for file in fields)


def list_shapes(root: Path, found: walk.Found) -> Listing:
    """A shape's folder is no class. Only a top folder that is named like a split counts."""
    entries = []
    for name in found.shapes:
        top, *below = name.split("/")
        split = SPLIT_NAMES.get(top.lower()) if len(below) > 1 else None
        entries.append(Entry(name, f"{root}/{name}", split=split))
    return Listing("Pointcept", entries, found.ignored + found.sets)
