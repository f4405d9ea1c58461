"""The benchmarks' HDF5 layout: `data` [n, N, 3], `label` [n] and part ids `pid` [n, N], Y up."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from pointel.data.entry import SPLIT_NAMES, Entry, Listing
from pointel.data.layouts import shapenetpart
from pointel.data.layouts.name_list import read_names
from pointel.errors import PointelError
from pointel.io import MAX_POINTS, Shape, from_array
from pointel.utils.logging import abridged

SUFFIXES = frozenset({".h5", ".hdf5"})
_SPLIT_AND_SHARD = re.compile(f"(?<![a-z])({'|'.join(SPLIT_NAMES)})(?![a-z])_?\\d*", re.IGNORECASE)
SCANOBJECTNN = "bag bin box cabinet chair desk display door shelf table bed pillow sink sofa toilet"


def list_sets(root: Path, files: Sequence[Path]) -> Listing:
    """The one data set that `files` make up."""
    variants = defaultdict(list)
    for file in files:
        variants[_variant(file.relative_to(root))].append(file)
    if len(variants) > 1:
        examples = [str(alike[-1]) for alike in variants.values()]
        raise PointelError(
            f"{root}: holds {len(variants)} HDF5 sets or variants; give one file of the one you "
            f"mean, and its other splits are found beside it: {abridged(examples, 12)}"
        )
    entries = [entry for file in files for entry in list_file(file, root)]
    is_shapenetpart = shapenetpart.is_name_list(files[0].with_name(shapenetpart.NAME_LIST))
    return Listing("HDF5", entries, [], shapenetpart.PARTS if is_shapenetpart else {})


def list_set_of(file: Path) -> Listing:
    """The data set that `file` is a split or shard of."""
    alike = _variant(Path(file.name))
    files = [f for f in sorted(file.parent.iterdir()) if _variant(Path(f.name)) == alike]
    return list_sets(file.parent, files)


def list_file(file: Path, root: Path) -> list[Entry]:
    name = file.relative_to(root).as_posix()
    split = SPLIT_NAMES[found[-1].lower()] if (found := _SPLIT_AND_SHARD.findall(name)) else None
    with _opened(file) as source:
        labels = _labels(file, source)
    return [
        Entry(f"{name}:{row}", str(file), row, label, split, up="y")
        for row, label in enumerate(labels)
    ]


def read_rows(path: str, rows: Sequence[int]) -> list[Shape]:
    """The clouds at `rows`, which should lie close together. Part ids become the field `label`."""
    span, within = slice(min(rows), max(rows) + 1), np.subtract(rows, min(rows))
    with _opened(Path(path)) as source:
        clouds = source["data"][span][within]
        shapes = [from_array(cloud, f"{path}:{row}") for cloud, row in zip(clouds, rows)]
        if not (key := _part_key(source)):
            return shapes
        ids = source[key][span][within]
    return [replace(s, fields=s.fields | {"label": own}) for s, own in zip(shapes, ids)]


def _part_key(source: Any) -> str | None:
    size = source["data"].shape[:2]
    return next((k for k in ("pid", "seg") if getattr(source.get(k), "shape", 0) == size), None)


def _variant(file: Path) -> str:
    """A file's name without its split and shard number."""
    name, has_split = _SPLIT_AND_SHARD.subn("*", file.as_posix())
    return name if has_split else re.sub(r"\d+(?=\.\w+$)", "*", name)


def _labels(file: Path, source: Any) -> Sequence[str | None]:
    count = len(source["data"])
    if "label" not in source:
        return [None] * count
    if source["label"].size != count:
        raise ValueError(f"it has {source['label'].size:,} labels for {count:,} clouds")
    values = source["label"][()].ravel()
    if values.dtype.kind == "f" and (fractions := values[values != values.round()]).size:
        raise ValueError(f"label {fractions[0]:g} is no whole number, so it names no class")
    ids = values.astype(int).tolist()
    if (listed := file.with_name("shape_names.txt")).is_file():
        names = read_names(listed)
    elif (listed := file.with_name(shapenetpart.NAME_LIST)).is_file():
        names = [line.split()[0] for line in read_names(listed)]
    elif _is_scanobjectnn(file, source, ids):
        names = SCANOBJECTNN.split()
    else:
        return [str(i) for i in ids]
    if unnamed := {i for i in ids if not 0 <= i < len(names)}:
        raise ValueError(f"label {min(unnamed)} is not among the {len(names)} class names")
    return [names[i] for i in ids]


def _is_scanobjectnn(file: Path, source: Any, ids: list[int]) -> bool:
    """Some copies have other file names, and a user's own set may have a `mask` too."""
    if "objectdataset" in file.name:
        return True
    is_alike = "mask" in source and source["data"].shape[1] == 2048
    in_its_folder = file.absolute().parent.name.startswith("main_split")
    return is_alike and (in_its_folder or set(ids) == set(range(len(SCANOBJECTNN.split()))))


@contextmanager
def _opened(file: Path) -> Iterator[Any]:
    import h5py

    try:
        with h5py.File(file, locking=False) as source:
            shape: Sequence[int] = getattr(source.get("data"), "shape", ())
            if len(shape) != 3 or shape[2] < 3:
                raise ValueError("it needs an array `data` of [clouds, points, 3]")
            if max(shape[0], shape[1] * shape[2] // 3) > MAX_POINTS // 100:
                raise ValueError(f"{shape} is past {MAX_POINTS // 100:,} clouds, or points in each")
            yield source
    except (OSError, ValueError, TypeError, KeyError, RuntimeError) as error:
        raise PointelError(f"{file}: cannot be read as an HDF5 set of clouds: {error}") from None
