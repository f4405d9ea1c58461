"""Make an index, or bring one up to date."""

import itertools
import os
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import closing
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.config import LoadSettings, ModelConfig, UseSettings, validated
from pointel.data.batches import prepared_batches
from pointel.data.cache import digest
from pointel.data.entry import Entry
from pointel.data.inputs import Inputs, OnError, Source, list_inputs, refuse_to_overwrite
from pointel.errors import PointelError
from pointel.inference import factory
from pointel.inference.model import Model
from pointel.models.backbones.backbone import trained_weights
from pointel.models.backbones.weights import weights_hash
from pointel.runtime.batching import infer
from pointel.runtime.run_dir import BUILTIN, RunFolder
from pointel.searching.geometry.descriptor import DESCRIPTOR, describe, is_described
from pointel.searching.index import Index
from pointel.searching.missing import out_of_reach
from pointel.searching.store import (
    Item,
    Store,
    index_file,
    item_stamps,
    locked,
    require_index,
    write_store,
)
from pointel.searching.tiles import File, with_objects
from pointel.utils.logging import abridged, logger, progress_bar

_SHAPES_AT_ONCE = 64
Key = tuple[str | None, int | None, str | None, int | str | None]


def indexing_model(
    model: Model | str | os.PathLike[str], given: Mapping[str, Any], existing: Path | None
) -> Model:
    """The model that `index` was given. `existing` is the index to be updated, if it is there.

    An index of `builtin` goes on with its own copy, as this release may ship other weights.
    """
    if isinstance(model, Model) or RunFolder.named(Path(model)).path != BUILTIN:
        return factory.resolve(model, given)
    use = validated(LoadSettings, given)
    if existing and index_file(existing).exists():
        config = Store(existing, may_map=False).config
        same_up = use.up in (None, config.preparation.up)
        if config.model == "builtin" and factory.fits(config, use) and same_up:
            usual = use.model_dump(include=set(UseSettings.model_fields), exclude_none=True)
            return Index(existing, **usual).model
    return factory.load("builtin", {**given, "rotate": use.rotate or "any"})


def update_index(
    model: Model,
    inputs: Inputs,
    out: Path,
    overwrite: bool,
    on_error: OnError | None,
    prune: bool = False,
    objects: str | None = None,
) -> dict[str, Any]:
    """Adds shapes to an index, and brings those in it up to date with their files.

    Args:
        model: What embeds the shapes. An existing index must have been made with the same.
        inputs: Files, folders or shapes in memory.
        out: The index file, or a folder for it.
        overwrite: Start the index again.
        on_error: Called for each input that cannot be used. Without it, the first one raises.
        prune: Remove the shapes whose files cannot be reached or read. They are kept by default.
        objects: A field whose ids in `inputs` are each one shape. The index remembers it.

    Returns:
        `out`, the `count` of shapes held, and how many were `added`, `changed`, `removed`, or
        kept although `unreachable`.
    """
    inputs = list(inputs) if isinstance(inputs, Iterator) else inputs
    sources, out = list_inputs(inputs), index_file(out)
    refuse_to_overwrite([out], sources)
    config = model.config.model_copy(update={"preparation": model.preparation})
    if out.exists():
        require_index(out)
    with locked(out):
        old, vectors = [], torch.empty(0, model.network.encoder.num_features)
        descriptors: dict[Key, np.ndarray] = {}
        if out.exists() and not overwrite:
            _require_same_model(store := Store(out, may_map=False), model, config)
            old, vectors, records = store.items(), store.vectors, store.descriptors
            descriptors = {
                _key(old[row]): records[row] for row in is_described(records).nonzero()[0]
            }
        described_before = len(descriptors)
        described = _described([*_still_there(old), *sources])
        given = {(item.path, item.row) for _, item in _described(sources if objects else [])}
        described = with_objects(described, old, objects, given)
        rows, vectors = _refreshed(model, described, old, vectors, descriptors, on_error)
        listed = [item for _, item in described]
        kept = {} if prune else _unreachable(old, rows, listed, _folders(inputs))
        ordered = sorted((rows | kept).items(), key=lambda p: (p[0].path or "", p[0].row or 0))
        items = _with_distinct_names([item for item, _ in ordered])
        if items != old or len(descriptors) != described_before:
            picked, weights = vectors[[row for _, row in ordered]], trained_weights(model.network)
            blank = np.zeros((), DESCRIPTOR)
            joined = bytearray().join(descriptors.get(_key(i), blank).tobytes() for i in items)
            records = np.frombuffer(joined, DESCRIPTOR)
            write_store(out, picked, records, items, config, weights, model.is_self_contained)
    return {"out": str(out), "count": len(items), **_changes(old, items), "unreachable": len(kept)}


def _refreshed(
    model: Model,
    described: list[tuple[Source, Item]],
    old: list[Item],
    vectors: Tensor,
    descriptors: dict[Key, np.ndarray],
    on_error: OnError | None,
) -> tuple[dict[Item, int], Tensor]:
    """Each readable item with its row in the vectors, which gain a row for each new shape.

    `descriptors` gains that of each shape that is read.
    """
    known = {_key(item): (item, row) for row, item in enumerate(old)}
    rows = {item.digest: row for row, item in enumerate(old)}
    found = {key: pair for key, pair in known.items() if key[0] is None}
    stale, numbers = [], itertools.count(len(found))
    for source, item in described:
        pair = known.get(_key(item)) if item.path and _key(item) in descriptors else None
        if pair and pair[0].stamp == item.stamp:
            found[_key(item)] = pair
        else:
            stale.append((source, item))
    batches = prepared_batches(
        [s for s, _ in stale], model.preparation, on_error, _SHAPES_AT_ONCE, describe=describe
    )
    parts, count = [vectors], len(vectors)
    with closing(batches), progress_bar("Indexing") as show:
        for batch in batches:
            new = []
            for index, _, points, *_, descriptor in batch:
                item = stale[index][1]._replace(digest=digest(points))
                if item.digest not in rows:  # or else it was only touched, moved or copied
                    rows[item.digest], count = count, count + 1
                    new.append(torch.from_numpy(points))
                if not item.path:  # arrays are numbered through the index, not through the call
                    was = found.get(_key(item))
                    item = was[0] if was else item._replace(name=f"input {next(numbers)}")
                found[_key(item)] = item, rows[item.digest]
                assert descriptor is not None
                descriptors[_key(item)] = descriptor
            if new:
                features = infer(model.network.encoder, torch.stack(new).numpy())
                parts.append(F.normalize(torch.from_numpy(features)))
            show(batch[-1][0] / len(stale))
    return dict(found.values()), torch.cat(parts)


def _unreachable(
    old: list[Item], current: Collection[Item], listed: list[Item], folders: list[Path]
) -> dict[Item, int]:
    """The old items that could not be read but may still exist, each with its row."""
    current_keys = set(map(_key, current))
    lost = {item: row for row, item in enumerate(old) if _key(item) not in current_keys}
    if not lost:
        return {}
    old_keys, listed_keys = set(map(_key, old)), set(map(_key, listed))
    present = {item.path for item in current if item.path}
    added = [item for item in current if _key(item) not in old_keys]
    # A row that is not listed in a readable HDF5 file has been cut from it.
    missing = [item for item in lost if item.path not in present or _key(item) in listed_keys]
    if kept := out_of_reach(missing, present, added, folders):
        where = sorted({str(Path(item.path or "").parent) for item in kept})
        logger.warning(
            f"Kept {len(kept):,} indexed shapes whose files cannot be reached or read, in "
            f"{abridged(where)}. If they are gone for good, remove them with --prune"
        )
    return {item: row for item, row in lost.items() if item in kept}


def _folders(inputs: Inputs) -> list[Path]:
    given = inputs if isinstance(inputs, list | tuple | set) else [inputs]
    paths = (path for path in given if isinstance(path, str | os.PathLike))
    return [Path(path).resolve() for path in paths if os.path.isdir(path)]  # noqa: PTH112


def _with_distinct_names(items: list[Item]) -> list[Item]:
    """A relative name that stands for several files gives way to their absolute paths."""
    uses = Counter(item.name for item in items)
    return [
        item._replace(name=Entry(item.name, item.path, item.row).location + item.suffix)
        if item.path and uses[item.name] > 1
        else item
        for item in items
    ]


def _changes(old: list[Item], new: list[Item]) -> dict[str, int]:
    before, after = ({_key(item): item.digest for item in items} for items in (old, new))
    return {
        "added": len(after.keys() - before.keys()),
        "changed": sum(after.get(key, was) != was for key, was in before.items()),
        "removed": len(before.keys() - after.keys()),
    }


def _key(item: Item) -> Key:
    if not item.path:
        return None, item.digest, None, None
    return item.path, item.row, item.field, item.object


def _still_there(old: list[Item]) -> list[Source]:
    names = {(item.path, item.row): item.name.removesuffix(item.suffix) for item in old}
    # Unlike Path.is_file, this does not raise for a folder that only another user may enter.
    paths = list(filter(os.path.isfile, dict.fromkeys(item.path for item in old if item.path)))
    return [
        Source(
            names.get((entry.path, entry.row), name) if isinstance(entry, Entry) else name, entry
        )
        for name, entry in list_inputs(paths)
    ]


def _described(sources: list[Source]) -> list[tuple[Source, Item]]:
    """Each file once, under the name that it was first given, and every other source."""
    real_folder = cache(os.path.realpath)
    files: dict[File, tuple[Source, Entry]] = {}
    others = []
    for source in sources:
        if isinstance(entry := source.content, Entry):
            folder, name = os.path.split(entry.path)
            path = os.path.join(real_folder(folder), name)  # noqa: PTH118 (pathlib is slow)
            files.setdefault((path, entry.row), (source, entry._replace(name=name, path=path)))
        else:
            others.append((source, Item(source.name, None, None, 0, 0)))
    stamps = item_stamps([entry for _, entry in files.values()])
    return others + [
        (source, Item(source.name, entry.path, entry.row, stamp, 0))
        for (source, entry), stamp in zip(files.values(), stamps)
    ]


def _require_same_model(store: Store, model: Model, config: ModelConfig) -> None:
    """Only what shapes the embedding counts: not the head, nor where the weights were found."""

    def identity(plan: ModelConfig, weights: dict[str, Tensor]) -> tuple:
        encoder = {name: value for name, value in weights.items() if name.startswith("encoder.")}
        source = plan.image_model and (plan.image_model.name, plan.image_model.sha256)
        return plan.architecture, plan.preparation, source, weights_hash(encoder)

    was = identity(store.config, store.weights)
    if was != identity(config, trained_weights(model.network)):
        raise PointelError(
            f"{store.path}: was made with another model ({store.config.model}), or with other "
            "weights, --views, --up, --rotate or --inputs; give the same, choose another --out, or "
            "start again with --overwrite"
        )
