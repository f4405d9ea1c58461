"""Embed many shapes on all ranks, and save the result."""

from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from pointel.data.inputs import (
    Inputs,
    OnError,
    Source,
    list_inputs,
    object_of,
    refuse_to_overwrite,
    report_error,
)
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.runtime.distributed import World
from pointel.utils.fs import replacing


def embed_all(
    model: Model,
    inputs: Inputs,
    out: Path | None,
    on_error: OnError | None,
    world: World,
    objects: str | None = None,
) -> np.ndarray:
    """float32 [B, D], on every rank. Each rank embeds one shard of the inputs."""
    sources = list_inputs(inputs)
    if out:
        if out.suffix.lower() != ".npz":
            raise PointelError(f"{out}: embeddings are saved as NumPy arrays; end the name in .npz")
        refuse_to_overwrite([out], sources)
    sources = list_inputs(sources, objects)

    def embed(some: list[Source]) -> tuple[list[str], np.ndarray, list[tuple[str, PointelError]]]:
        failures: list[tuple[str, PointelError]] = []
        return *model.embed_named(some, lambda *failure: failures.append(failure)), failures

    bounds = [len(sources) * rank // world.size for rank in range(world.size + 1)]
    shards = world.map(embed, [sources[start:stop] for start, stop in pairwise(bounds)])
    for name, error in (failure for _, _, failures in shards for failure in failures):
        report_error(name, error, on_error)
    names = np.array([name for some, _, _ in shards for name in some], np.str_)
    embeddings = np.concatenate([part for _, part, _ in shards])

    def save(path: Path) -> None:
        arrays: dict[str, Any] = {"embeddings": embeddings, "names": names}
        if objects is not None:
            known = {source.name: object_of(source) for source in sources}
            for key in "file", "object":
                arrays[f"{key}s"] = np.array([known[name][key] for name in names.tolist()])
        with replacing(path) as file:
            np.savez(file, **arrays)

    if out and len(names):
        world.on_main_process(lambda: save(out))
    return embeddings
