"""Recognise a data set's layout from what is in it, and list its shapes."""

import os
from collections import defaultdict
from pathlib import Path

from pointel import io
from pointel.data.entry import IN_MEMORY, SPLIT_NAMES, Entry, Listing, listing_in_memory
from pointel.data.layouts import folder as folder_layout
from pointel.data.layouts import hdf5, pointcept, shapenetpart, walk
from pointel.data.layouts.folder_table import warn_of_unused_tables, with_table
from pointel.data.layouts.name_list import read_names
from pointel.data.layouts.numbers import Target, number_labels
from pointel.data.layouts.table import TABLE_SUFFIXES, list_table
from pointel.data.objects import Tiles
from pointel.errors import PointelError
from pointel.utils.logging import abridged, logger


def list_data(path: Path, objects: str | None = None, target: Target | None = None) -> Listing:
    """The shapes of a folder, a label table, or the HDF5 set that a file belongs to.

    With `objects`, the name of a field, each id in it is one shape, and `path` may be one tile.
    With `target`, each label is a number, as text that `float` reads.
    """
    tiles = None if objects is None else Tiles(objects)
    listing = _list(path, tiles, target)
    if target is None and (entry := listing.fractional):
        raise PointelError(
            f"{entry.name}: its label is {entry.label}; a class is a name or a whole number. To "
            "learn numbers, use --task regress"
        )
    if target is not None and listing.column is None:
        listing = _with_number_labels(path, listing)
    if tiles is None:
        return listing
    if not (entries := tiles.split_all(listing.entries)):
        raise PointelError(f"{path}: lists no object that is large enough; check --objects")
    return listing._replace(entries=entries)


def _with_number_labels(path: Path, listing: Listing) -> Listing:
    """For labels that come from no table's column: those in memory, or the names of folders."""
    entries = listing.entries
    try:
        labels = number_labels([e.label for e in entries], [e.name for e in entries])
    except PointelError:
        if path == IN_MEMORY:
            raise
        labels = []
    if not any(labels):
        remedy = "(shapes, values)" if path == IN_MEMORY else "a table of file and value"
        raise PointelError(f"{path}: has no number for any shape; give {remedy}")
    return listing._replace(entries=[e._replace(label=new) for e, new in zip(entries, labels)])


def is_table(path: Path) -> bool:
    """Whether a file is to be read as a table of shapes, and not as points."""
    return path.suffix.lower() in TABLE_SUFFIXES and not walk.holds_numbers(path)


def _list(path: Path, tiles: Tiles | None, target: Target | None) -> Listing:
    if path == IN_MEMORY:
        return listing_in_memory.get()
    if not path.exists():
        raise PointelError(f"{path}: no such file or folder")
    if path.is_dir():
        listing = _list_folder(path, tiles, target)
    elif path.suffix.lower() in hdf5.SUFFIXES:
        listing = hdf5.list_set_of(path)
    elif tiles and not is_table(path):
        listing = Listing("tile", list_files(path), [])
    elif path.suffix.lower() in TABLE_SUFFIXES:
        listing = list_table(path, tiles, target)
    else:
        raise PointelError(f"{path}: is one file; give a folder of shapes or a CSV table of them")
    if not (listing.entries or (tiles and tiles.too_small)):
        raise _nothing_in(path)
    return listing


def list_files(path: Path, ups: dict[Path, io.Axis | None] | None = None) -> list[Entry]:
    """Every shape at or under `path`, whatever the layout.

    `ups` remembers the up axis of each folder, for a caller that lists many files.
    """
    if path.is_file() and path.suffix.lower() in hdf5.SUFFIXES:
        return hdf5.list_file(path, path.parent)
    if not path.is_dir():
        ups = {} if ups is None else ups
        if path.parent not in ups:
            ups[path.parent] = _benchmark_up(path.parent)
        return [Entry(path.name, str(path), up=ups[path.parent])]
    found, up = walk.find(path), _benchmark_up(path)
    entries = [Entry(name, f"{path}/{name}", up=up) for name in found.shapes]
    entries += [entry for name in found.sets for entry in hdf5.list_file(path / name, path)]
    if not entries:
        raise _nothing_in(path)
    if found.ignored:
        logger.info(
            f"Passed over, as they hold no shape that pointel reads: {abridged(found.ignored)}"
        )
    return entries


def _nothing_in(path: Path) -> PointelError:
    kinds = ", ".join(sorted(io.SUFFIXES | hdf5.SUFFIXES))
    return PointelError(f"{path}: holds no shapes; pointel reads {kinds}")


def _list_folder(root: Path, tiles: Tiles | None, target: Target | None) -> Listing:
    found = walk.find(root)
    if listing := _list_benchmark(root, found):
        warn_of_unused_tables(root, found.ignored)
        return listing
    listing = folder_layout.list_tree(root, found, _benchmark_up(root))
    if relabelled := with_table(root, listing, tiles, target):
        return relabelled
    folder_layout.refuse_unclear_splits(root, found)
    return listing


def _list_benchmark(root: Path, found: walk.Found) -> Listing | None:
    if found.sets and not any("/" in name for name in found.shapes):
        listing = hdf5.list_sets(root, [root / name for name in found.sets])
        if found.shapes:
            logger.warning(
                f"{root} is read as an HDF5 set, without {abridged(found.shapes)}. To use those "
                "instead, move the HDF5 files out of it"
            )
        return listing._replace(passed_over=found.shapes + found.ignored)
    if shapenetpart.is_root(root):
        return shapenetpart.list_shapes(root, found.shapes)
    if pointcept.is_layout(root, found):
        return pointcept.list_shapes(root, found)
    if _is_shapenet_render(root):
        return _list_shapenet_render(root, found)
    if name := _resampled_name(root):
        return _list_resampled(root, name, found)
    return None


def _benchmark_up(folder: Path) -> io.Axis | None:
    """Y for a folder within a benchmark, so that its files stand alike however they are given."""
    folder = Path(os.path.realpath(folder))  # resolve() raises on a link to itself
    roots = [folder, *folder.parents[:2]]
    within = any(map(_is_shapenet_render, roots)) or any(map(_resampled_name, roots[:2]))
    return "y" if within or any(map(shapenetpart.is_root, roots)) else None


def _is_shapenet_render(root: Path) -> bool:
    return (root / "ShapeNet").is_dir() and (root / "ShapeNetRendering").is_dir()


def _resampled_name(root: Path) -> str | None:
    for name in "modelnet40", "modelnet10":
        if (root / f"{name}_train.txt").is_file() and (root / f"{name}_test.txt").is_file():
            return name
    return None


def _list_shapenet_render(root: Path, found: walk.Found) -> Listing:
    renders = defaultdict(list)
    for name in found.pictures:
        if name.startswith("ShapeNetRendering/"):
            renders["/".join(name.split("/")[1:3])].append(f"{root}/{name}")
    entries = []
    for name in found.shapes:
        if name.startswith("ShapeNet/"):
            shape = folder_layout.stem(name).removeprefix("ShapeNet/")
            label, views = shape.partition("/")[0], tuple(renders[shape])
            entries.append(Entry(name, f"{root}/{name}", label=label, up="y", pictures=views))
    return Listing("ShapeNetRender", entries, [])


def _list_resampled(root: Path, name: str, found: walk.Found) -> Listing:
    entries = []
    for split in SPLIT_NAMES["train"], SPLIT_NAMES["test"]:
        for shape in read_names(root / f"{name}_{split}.txt"):
            label = shape.rpartition("_")[0]
            file = f"{label}/{shape}.txt"
            entries.append(Entry(file, f"{root}/{file}", None, label, split, up="y"))
    return Listing(f"{name}_normal_resampled", entries, found.ignored)
