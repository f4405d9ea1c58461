"""What was read from a file or a data set, and what is wrong with it."""

from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np

from pointel import io
from pointel.config import Preparation
from pointel.data.dataset import Dataset
from pointel.data.layouts import hdf5
from pointel.data.layouts.detect import is_table
from pointel.data.preprocess import find_inliers, sample
from pointel.data.tile import Tile
from pointel.errors import PointelError

_MAX_IDS = 100


def inspect(path: Path, objects: str | None = None) -> dict[str, Any]:
    """Describe one shape file, or a data set given as a folder, a table or an HDF5 file."""
    if path.is_dir() or path.suffix.lower() in hdf5.SUFFIXES or is_table(path):
        return _inspect_data(Dataset.open(path, Preparation(), objects=objects))
    shape = io.read(path)
    found = {} if objects is None else _objects(Tile(shape, objects, str(path)))
    return _inspect_file(path, shape) | found


def _objects(tile: Tile) -> dict[str, Any]:
    sizes, unit = (
        [len(tile.rows(each)) for each in tile.ids],
        "faces" if tile.on_faces else "points",
    )
    total = len(tile.shape.faces if tile.on_faces else tile.shape.points)  # type: ignore[arg-type]
    names = Counter(name for name in map(tile.object_name, tile.ids) if name)
    return {
        "object_field": tile.field,
        "objects": len(tile.ids),
        f"{unit}_per_object": _spread(sizes),
        "object_names": dict(names.most_common(_MAX_IDS)),
        "too_small": list(tile.too_small),
        "background": [] if tile.background is None else [tile.background],
        f"{unit}_in_no_object": total - sum(sizes),
    }


def _spread(sizes: Any) -> dict[str, int]:
    values = np.percentile(sizes, [0, 50, 100]).astype(int).tolist() if len(sizes) else [0, 0, 0]
    return dict(zip(("min", "median", "max"), values))


def _inspect_file(path: Path, shape: io.Shape) -> dict[str, Any]:
    finite = shape.points[np.isfinite(shape.points).all(1)]
    problems, left_out = [], {}
    try:
        cartesian = io.to_cartesian(shape, str(path))
        inliers = find_inliers(cartesian, str(path))
        left_out = _left_out(inliers.outliers, inliers.withheld)
        sample(cartesian, Preparation(), str(path), inliers=inliers)
    except PointelError as error:
        problems.append(str(error))
    return {
        "file": str(path),
        "kind": "cloud" if shape.faces is None else "mesh",
        "rows": len(shape.points),
        "points": len(finite),
        "faces": 0 if shape.faces is None else len(shape.faces),
        "bbox_min": finite.min(0).tolist() if len(finite) else None,
        "bbox_max": finite.max(0).tolist() if len(finite) else None,
        "up": shape.up,
        "fields": list(shape.fields),
        "face_fields": list(shape.face_fields),
        **_part_labels(shape, path),
        "left_out": left_out,
        "problems": problems,
    }


def _left_out(outliers: int, withheld: int) -> dict[str, int]:
    """How many points, or faces of a mesh, preparation leaves out for each reason."""
    counts = {"outliers": outliers, "withheld": withheld}
    return {reason: count for reason, count in counts.items() if count}


def _part_labels(shape: io.Shape, path: Path) -> dict[str, Any]:
    """What segmentation would take as its labels. A file needs none, so doubt is no fault."""
    try:
        labels = io.part_labels(shape, path.name, str(path))
    except PointelError as error:
        return {"label_note": str(error)}
    if labels is None:
        return {}
    ids, counts = np.unique(labels.ids[labels.ids != io.UNLABELLED], return_counts=True)
    found = dict(zip(map(str, ids[:_MAX_IDS]), counts.tolist()))
    return {"label_field": labels.field, "label_counts": found}


def _inspect_data(dataset: Dataset) -> dict[str, Any]:
    entries, sizes = dataset.entries, dataset.cache.source_rows
    labels = Counter(entry.label for entry in entries)
    classes = {name: labels[name] for name in dataset.classes}
    return {
        "data": str(dataset.path),
        "layout": dataset.listing.layout,
        "count": len(entries),
        "classes": classes,
        "unlabelled": labels[None],
        "splits": dict(Counter(entry.split for entry in entries if entry.split)),
        "points": _spread(sizes),
        "imbalance": max(classes.values()) / min(classes.values()) if classes else None,
        "with_pictures": sum(bool(entry.pictures) for entry in entries),
        "passed_over": dataset.listing.passed_over,
        "left_out_by_file": {
            entry.name: _left_out(*counts)
            for entry, counts in zip(entries, dataset.cache.left_out.tolist())
            if any(counts)
        },
        "unreadable": list(dict.fromkeys(dataset.cache.faults)),
        "identical": [[entries[row].name for row in same] for same in dataset.duplicates],
        "identical_across_splits": dataset.duplicates_differing_in("split"),
        "identical_across_labels": dataset.duplicates_differing_in("label"),
    }
