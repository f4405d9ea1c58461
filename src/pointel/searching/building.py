"""Make an index, or bring one up to date."""

import itertools
import os
from collections import Counter
from functools import cache
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from pointel.config import ModelConfig
from pointel.data.cache import cache_folder, digest, entry_stamps
from pointel.data.entry import Entry
from pointel.data.inputs import Inputs, Source, list_inputs, prepare_sources, refuse_to_overwrite
from pointel.errors import PointelError
from pointel.inference.model import Model, OnError, usable
from pointel.models.backbones.backbone import trained_weights
from pointel.models.backbones.weights import weights_hash
from pointel.runtime.batching import infer
from pointel.searching.store import Item, Store, index_file, require_index, write_store
from pointel.utils.logging import progress_bar

_SHAPES_AT_ONCE = 64
Key = tuple[str | None, int | None]


def update_index(
    model: Model, inputs: Inputs, out: Path, overwrite: bool, on_error: OnError | None
) -> dict[str, Any]:
    """Adds `inputs`. Shapes already there follow their files: changed with them, or dropped."""
    sources, out = list_inputs(inputs), index_file(out)
    refuse_to_overwrite([out], sources)
    config = model.config.model_copy(update={"preparation": model.preparation})
    with cache_folder(f"index {out.resolve()}"):  # its lock makes a second update wait
        old, vectors = [], torch.empty(0, model.network.encoder.num_features)
        if out.exists():
            require_index(out)
        if out.exists() and not overwrite:
            _require_same_model(store := Store(out), model, config)
            old, vectors = store.items(), store.vectors
        found, vectors = _refreshed(model, sources, old, vectors, on_error)
        before, items = {_key(item): item.digest for item in old}, [item for item, _ in found]
        changes = Counter(
            "added"
            if (was := before.get(_key(item))) is None
            else "changed"
            if was != item.digest
            else "kept"
            for item in items
        )
        if (items or old) and items != old:
            picked = vectors[[row for _, row in found]]
            write_store(
                out,
                picked,
                items,
                config,
                trained_weights(model.network),
                model.is_self_contained,
            )
    removed = len(old) - changes["changed"] - changes["kept"]
    counts = {"added": changes["added"], "changed": changes["changed"], "removed": removed}
    return {"out": str(out), "count": len(items), **counts}


def _refreshed(
    model: Model, sources: list[Source], old: list[Item], vectors: Tensor, on_error: OnError | None
) -> tuple[list[tuple[Item, int]], Tensor]:
    """Each current item with its row in the vectors, which gain a row for each new shape."""
    known = {_key(item): (item, row) for row, item in enumerate(old)}
    rows = {item.digest: row for row, item in enumerate(old)}
    found = {key: pair for key, pair in known.items() if key[0] is None}
    stale, numbers = [], itertools.count(len(found))
    for source, item in _described([*_still_there(old), *sources]):
        if item.path and (pair := known.get(_key(item))) and pair[0].stamp == item.stamp:
            found[_key(item)] = pair
        else:
            stale.append((source, item))
    prepared = prepare_sources([source for source, _ in stale], model.preparation)
    results = usable(prepared, on_error)
    parts, count = [vectors], len(vectors)
    with progress_bar("Indexing") as show:
        while batch := list(itertools.islice(results, _SHAPES_AT_ONCE)):
            new = []
            for place, _, points in batch:
                item = stale[place][1]._replace(digest=digest(points))
                if item.digest not in rows:  # or else it was only touched, moved or copied
                    rows[item.digest], count = count, count + 1
                    new.append(torch.from_numpy(points))
                if not item.path:  # arrays are numbered through the index, not through the call
                    was = found.get(_key(item))
                    item = was[0] if was else item._replace(name=f"input {next(numbers)}")
                found[_key(item)] = item, rows[item.digest]
            if new:
                features = infer(model.network.encoder, torch.stack(new).numpy())
                parts.append(F.normalize(torch.from_numpy(features)))
            show(batch[-1][0] / len(stale))
    ordered = sorted(found.values(), key=lambda pair: (pair[0].path or "", pair[0].row or 0))
    return ordered, torch.cat(parts)


def _key(item: Item) -> Key:
    return (item.path, item.row) if item.path else (None, item.digest)


def _still_there(old: list[Item]) -> list[Source]:
    names = {(item.path, item.row): item.name for item in old}
    paths = [
        path for path in dict.fromkeys(item.path for item in old) if path and Path(path).is_file()
    ]
    return [
        Source(
            names.get((entry.path, entry.row), name) if isinstance(entry, Entry) else name, entry
        )
        for name, entry in list_inputs(paths)
    ]


def _described(sources: list[Source]) -> list[tuple[Source, Item]]:
    """Each file once, under the name that it was first given, and every other source."""
    real_folder = cache(os.path.realpath)
    files: dict[Key, tuple[Source, Entry]] = {}
    others = []
    for source in sources:
        if isinstance(entry := source.content, Entry):
            folder, name = os.path.split(entry.path)
            path = os.path.join(real_folder(folder), name)  # noqa: PTH118 (pathlib is slow)
            files.setdefault((path, entry.row), (source, entry._replace(name=name, path=path)))
        else:
            others.append((source, Item(source.name, None, None, 0, 0)))
    stamps = entry_stamps([entry for _, entry in files.values()])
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
            "weights, --views or --up; give the same, choose another --out, or start again with "
            "--overwrite"
        )
