"""Index shapes, and find those that look alike."""

from __future__ import annotations

from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, TypedDict, Unpack, cast

from pointel.api.signatures import with_settings
from pointel.config import UseSettings
from pointel.config.keywords import StrPath, UseKeywords

if TYPE_CHECKING:
    from pointel.data.inputs import Inputs, OnError
    from pointel.inference.model import Model
    from pointel.searching.index import Matches


class IndexCounts(TypedDict):
    """The index's path, how many shapes it holds, and what the update did."""

    out: str
    count: int
    added: int
    changed: int
    removed: int
    unreachable: int


@with_settings(UseKeywords, UseSettings)
def index(
    model: Model | StrPath,
    inputs: Inputs,
    out: StrPath,
    overwrite: bool = False,
    on_error: OnError | None = None,
    prune: bool = False,
    *,
    objects: str | None = None,
    rotate: Literal["none", "yaw", "any"] | None = None,
    size: bool = False,
    **settings: Unpack[UseKeywords],
) -> IndexCounts:
    """Add shapes to an index for `search`, and bring those in it up to date.

    Args:
        model: A `Model`, or anything that `load` takes. The index keeps a copy of it.
        inputs: The shapes, as for `predict`.
        out: The index to write or update.
        overwrite: Start the index again.
        on_error: As for `predict`.
        prune: Remove the shapes whose files cannot be reached or read.
        objects: A field of ids, each of which is then one shape. The index remembers it.
        rotate: For "builtin": "any" ignores how a shape lies, and "yaw" keeps which way is up.
            The default is "any".
        size: For "builtin": tell apart shapes that differ in size, as `--inputs size` does.

    Returns:
        The `count` of shapes held, and how many were `added`, `changed`, `removed` or
        `unreachable`.
    """
    from pointel.inference.factory import with_pose
    from pointel.searching.building import indexing_model, update_index

    existing = None if overwrite else Path(out)
    loaded = indexing_model(model, with_pose(settings, rotate, size), existing)
    counts = update_index(loaded, inputs, Path(out), overwrite, on_error, prune, objects)
    return cast(IndexCounts, counts)


@with_settings(UseKeywords, UseSettings)
def search(
    index: StrPath,
    inputs: Inputs,
    top: int = 5,
    out: StrPath | None = None,
    on_error: OnError | None = None,
    *,
    objects: str | None = None,
    **settings: Unpack[UseKeywords],
) -> list[Matches]:
    """Find the indexed shapes that are most like each input.

    Args:
        index: What `pointel.index` wrote.
        inputs: The queries, as for `predict`.
        top: The number of matches for each query.
        out: Also write a picture page (.html), a .csv file or a .json file.
        on_error: As for `predict`.
        objects: A field of ids in the queries, each of which is then one query.

    Returns:
        Each `query` with its `matches`, best first. A match has a `name`, a `path` and a `score`,
        which is the cosine similarity of the embeddings. True copies of the query come first, with
        a score of 1 and their `distance`.
    """
    from pointel.data.inputs import list_inputs
    from pointel.searching import results
    from pointel.searching.index import Index

    opened, sources = Index(index, **settings), list_inputs(inputs, objects)
    return results.saved(out, opened, sources, lambda: opened.search(sources, top, on_error))


@with_settings(UseKeywords, UseSettings)
def duplicates(
    index: StrPath,
    threshold: float | None = None,
    out: StrPath | None = None,
    *,
    tolerance: float | str | None = None,
    mirrored: bool = False,
    rescaled: bool = False,
    thorough: bool = False,
    **settings: Unpack[UseKeywords],
) -> list[Matches]:
    """List the groups of shapes in an index that are the same geometry.

    Args:
        index: What `pointel.index` wrote.
        threshold: Group look-alikes instead: shapes that are linked by at least this score.
        out: Also write a picture page (.html), a .csv file or a .json file.
        tolerance: How far apart two aligned surfaces may lie: a distance in the files' units, or
            a percentage of each shape's size, such as "1%". The default is "0.25%".
        mirrored: Also list mirror images.
        rescaled: Also list copies of another size.
        thorough: Compare every likely pair of clouds, however long that takes.

    Returns:
        For each group, its first shape as `query` and the others as `matches`. Each has its
        `dimensions`, and a match has its `distance`, its `scale` and whether it is `mirrored`.
    """
    from pointel.searching import results
    from pointel.searching.index import Index

    opened = Index(index, **settings)
    find = partial(
        opened.duplicates,
        threshold,
        tolerance=tolerance,
        mirrored=mirrored,
        rescaled=rescaled,
        thorough=thorough,
    )
    return results.saved(out, opened, None, find)
