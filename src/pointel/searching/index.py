"""An open index: exact search by cosine similarity, with true copies first, and duplicates."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch.nn import functional as F

from pointel import models
from pointel.config import UseSettings, validated
from pointel.config.keywords import UseKeywords
from pointel.data.batches import PreparedInput, prepared_batches, stacked
from pointel.data.cache import digest
from pointel.data.inputs import Inputs, OnError, Source, list_inputs, object_of
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.models.backbones.backbone import load_trained
from pointel.runtime.batching import infer
from pointel.searching.copies import Copy, CopyFinder, Reference, Rule, Sizes
from pointel.searching.cosines import best, linked
from pointel.searching.geometry.descriptor import Tolerance, describe
from pointel.searching.geometry.dimensions import Dimensions
from pointel.searching.library import Library, read_surface
from pointel.searching.store import Store
from pointel.searching.tiles import ItemReader
from pointel.tasks import build_network
from pointel.utils.logging import logger

_QUERIES_AT_ONCE = 512


@dataclass(frozen=True)
class Match:
    """An indexed shape that is like a query.

    Attributes:
        name: Its path as it was given to `index`, or its absolute path if that is ambiguous.
        score: The cosine of the two embeddings. In a search, a true copy scores 1.
        row: Its row in the index.
        path: The absolute path of its file, or None for a shape that was indexed from memory.
        object: Its id within that file, if it was indexed with `objects`.
        distance: The largest distance between the two surfaces once they are aligned, in the
            query's units. It and `dimensions` are None unless the shape is a copy of the query.
        dimensions: Its length, width and height, longest first, in the query's units.
        scale: Its size over the query's, if it is a rescaled copy.
        mirrored: Whether it is a copy of the query's mirror image only.
    """

    name: str
    score: float
    row: int = field(repr=False)
    path: str | None = field(default=None, repr=False)
    object: int | str | None = field(default=None, repr=False)
    distance: float | None = field(default=None, repr=False)
    dimensions: Dimensions | None = field(default=None, repr=False)
    scale: float = field(default=1.0, repr=False)
    mirrored: bool = field(default=False, repr=False)


@dataclass(frozen=True)
class Matches:
    """A query and its matches, best first.

    Attributes:
        query: The query's name. In a group of duplicates, that of its first shape.
        matches: The shapes like it.
        row, path: As in `Match`, for a query that is itself in the index.
        object: The query's id, if it is an object of a tile.
        dimensions: As in `Match`, if a copy of the query was measured.
    """

    query: str
    matches: list[Match]
    row: int | None = field(default=None, repr=False)
    path: str | None = field(default=None, repr=False)
    object: int | str | None = field(default=None, repr=False)
    dimensions: Dimensions | None = field(default=None, repr=False)


class Index:
    """An open index. It stays as it was when opened, even if its file is updated.

    Args:
        path: The index file, or its folder.
        **settings: Those of `load`. They apply to the queries.
    """

    def __init__(self, path: str | os.PathLike[str], **settings: Unpack[UseKeywords]) -> None:
        self._use, self._store = validated(UseSettings, settings), Store(Path(path))
        self.path, self._reader = self._store.path, ItemReader()
        if self._use.views:
            raise PointelError("an index keeps the views that it was made with; leave out --views")

    def __len__(self) -> int:
        return len(self._store)

    @cached_property
    def model(self) -> Model:
        """The index's own copy of the model that made it."""
        use, config = self._use, self._store.config
        if source := config.image_model:
            here = source.file if Path(source.file or "").is_file() else None
            file = use.weights or (self.path if self._store.is_self_contained else here)
            source = source.model_copy(update={"file": file and str(file)})
            config = config.model_copy(update={"image_model": source})
        config, network = build_network(models.adapted(config, use), precision=use.precision)
        try:
            load_trained(network, self._store.weights)
        except RuntimeError as error:
            raise self._store.damaged(error) from None
        return Model(config, network, use.device, use.up)

    def search(
        self,
        inputs: Inputs,
        top: int = 5,
        on_error: OnError | None = None,
        *,
        objects: str | None = None,
    ) -> list[Matches]:
        """Find the indexed shapes that are most like each input.

        Args:
            inputs: The queries, as for `Model.predict`.
            top: The number of matches for each query.
            on_error: Called with the name and the error of each input that cannot be used.
            objects: A field of ids in the queries, each of which is then one query.

        Returns:
            Each query with its matches: its true copies, and then the others by their scores.
        """
        _check_top(top)
        sources = list_inputs(inputs, objects)
        model, results = self.model, []
        # The built-in model records whether it was told that up matters.
        upright = getattr(self._store.config.architecture, "upright", False)
        rule = Rule(Tolerance.parse(None), upright=upright)
        finder = CopyFinder(Library(self._store, self.source), rule)
        for batch in prepared_batches(sources, model.preparation, on_error, describe=describe):
            embeddings = infer(model.network.encoder, stacked(batch))
            for query, matches in zip(batch, self.nearest(embeddings, top)):
                source = sources[query.position]
                copies, dimensions = self._copies(finder, source, query, top)
                rows = {copy.row for copy in copies}
                matches = [*copies, *(match for match in matches if match.row not in rows)][:top]
                own = object_of(source).get("object")
                results.append(Matches(query.name, matches, object=own, dimensions=dimensions))
        return results

    @cached_property
    def _sizes(self) -> Sizes:
        return Sizes(self._store.descriptors)

    def _copies(
        self, finder: CopyFinder, source: Source, query: PreparedInput, top: int
    ) -> tuple[list[Match], Dimensions | None]:
        """The query's true copies, and its dimensions if one had to be measured."""
        if {"colour", "intensity"} & set(self.model.preparation.inputs):
            return [], None  # the same geometry is then not the same shape
        record = query.descriptor
        assert record is not None
        near = self._sizes.like(record)
        # A shape that was indexed from the very same data need not be read again.
        alike = near[self._store.descriptors["log_radius"][near] == record["log_radius"]]
        alike, own = alike[self._store.descriptors[alike] == record], digest(query.points)
        same = [row for row in alike[: 2 * top].tolist() if self._store.item(row).digest == own]
        read = cache(partial(read_surface, source, self.model.preparation.up))
        reference = Reference(record, read)
        copies = finder.copies_of(reference, np.setdiff1d(near, same).astype(int), top - len(same))
        matches = [replace(self._match(row, 1.0), distance=0.0) for row in same]
        return matches + [self._copy(copy, 1.0) for copy in copies], reference.dimensions

    def nearest(self, embeddings: np.ndarray, top: int = 5) -> list[list[Match]]:
        """For each of the embeddings [Q, D] that `model` made, its `top` matches, best first."""
        _check_top(top)
        vectors, queries = self._store.vectors, torch.tensor(embeddings, dtype=torch.float32)
        if queries.shape[1:] != vectors.shape[1:] or not queries.isfinite().all():
            raise PointelError(
                f"embeddings must be finite, of shape [Q, {vectors.shape[1]}], and made by the "
                f"index's model; these are {list(queries.shape)}"
            )
        found = []
        for some in F.normalize(queries).split(_QUERIES_AT_ONCE) if len(queries) else []:
            scores, rows = best(some, vectors, top)
            found += [list(map(self._match, *pair)) for pair in zip(rows.tolist(), scores.tolist())]
        return found

    def duplicates(
        self,
        threshold: float | None = None,
        *,
        tolerance: float | str | None = None,
        mirrored: bool = False,
        rescaled: bool = False,
        thorough: bool = False,
    ) -> list[Matches]:
        """Find the groups of shapes that are the same geometry, as `pointel.duplicates` does.

        Args:
            threshold: Group look-alikes instead: shapes linked by at least this score.
            tolerance: How far apart two surfaces may lie: a distance, or text such as "1%".
            mirrored: Also list mirror images.
            rescaled: Also list copies of another size.
            thorough: Compare every likely pair of clouds, however long that takes.

        Returns:
            For each group, its first shape as `query` and the others as `matches`.
        """
        if threshold is not None:
            if tolerance is not None or mirrored or rescaled or thorough:
                raise PointelError(
                    "--threshold only groups by score, and compares no surfaces; leave it out for "
                    "--tolerance, --mirrored, --rescaled or --thorough"
                )
            return self._look_alikes(threshold)
        rule = Rule(Tolerance.parse(tolerance), mirrored, rescaled)
        if len(self) < 2:
            return []
        library = Library(self._store, self.source)
        library.refresh()
        groups = (finder := CopyFinder(library, rule, thorough)).groups()
        library.report_unreadable()
        if finder.skipped:
            logger.warning(
                f"To save time, {finder.skipped:,} pairs of similar shapes were not compared. A "
                "cloud that is another sampling of a shape may be among them; --thorough "
                "compares them all"
            )
        results = []
        for row, dimensions, copies in groups:
            copies.sort(key=lambda copy: (copy.scale != 1, copy.mirrored, copy.distance))
            matches = [self._copy(copy, self._score(row, copy.row)) for copy in copies]
            results.append(self._group(row, matches, dimensions))
        return results

    def _look_alikes(self, threshold: float) -> list[Matches]:
        vectors = self._store.vectors
        if not -1 <= threshold <= 1:
            raise PointelError(f"threshold is {threshold}; scores lie in -1 to 1")
        first, groups = linked(vectors, threshold), defaultdict(list)
        for row in np.flatnonzero(first != np.arange(len(self))).tolist():
            groups[int(first[row])].append(self._match(row, self._score(row, first[row])))
        return [
            self._group(row, sorted(group, key=lambda match: -match.score))
            for row, group in sorted(groups.items())
        ]

    def stored_model(self) -> Model:
        """`model`, with the up axis of the indexed files in place of the queries'."""
        device = str(next(self.model.network.parameters()).device)
        return Model(self.model.config, self.model.network, device)

    def files(self) -> set[str]:
        """The index's own, and those of its shapes."""
        return {str(self.path), *(item.path for item in self._store.items() if item.path)}

    def source(self, row: int) -> Source:
        """An indexed shape, as an input. One whose file is gone gives an error when it is read."""
        return self._reader.source(self._store.item(row))

    def _match(self, row: int, score: float) -> Match:
        item = self._store.item(row)
        return Match(item.name, min(score, 1.0), row, item.path, item.object)

    def _copy(self, copy: Copy, score: float) -> Match:
        return replace(self._match(copy.row, score), **copy._asdict())

    def _score(self, row: int, other: int) -> float:
        return float(self._store.vectors[row] @ self._store.vectors[other])

    def _group(
        self, row: int, matches: list[Match], dimensions: Dimensions | None = None
    ) -> Matches:
        item = self._store.item(row)
        return Matches(item.name, matches, row, item.path, item.object, dimensions)


def _check_top(top: int) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise PointelError(f"top is {top!r}; ask for one match or more")
