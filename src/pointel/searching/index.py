"""Exact search by cosine similarity."""

import os
from collections import defaultdict
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Unpack

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from pointel import models
from pointel.config import UseSettings, validated
from pointel.config.keywords import UseKeywords
from pointel.data.inputs import Inputs, OnError, Source, list_inputs, object_of, read_source
from pointel.errors import PointelError
from pointel.inference.model import Model
from pointel.models.backbones.backbone import load_trained
from pointel.searching.store import Store
from pointel.searching.tiles import ItemReader
from pointel.tasks import build_network
from pointel.utils.arrays import components

_SCORES_AT_ONCE, _QUERIES_AT_ONCE = 1 << 23, 512
_RESAMPLED = 16
_MOST_TRIED = 2000  # as the files of some shapes may be out of reach
_LEAST_GAP = 1e-4
_NUDGE = np.array([[1, 0.01, 0.01], [-0.01, 1, 0.01], [-0.01, -0.01, 1]])  # a turn of a degree


@dataclass(frozen=True)
class Match:
    """An indexed shape that is like a query.

    Attributes:
        name: Its path as it was given to `index`, or its absolute path if that is ambiguous.
        score: The cosine of the two embeddings.
        row: Its row in the index.
        path: The absolute path of its file, or None for a shape that was indexed from memory.
        object: Its id within that file, if it was indexed with `objects`.
    """

    name: str
    score: float
    row: int = field(repr=False)
    path: str | None = field(default=None, repr=False)
    object: int | str | None = field(default=None, repr=False)


@dataclass(frozen=True)
class Matches:
    """A query and its matches, best first.

    Attributes:
        query: The query's name. In a group of near-duplicates, that of its first shape.
        matches: The shapes like it.
        row, path: As in `Match`, for a query that is itself in the index.
        object: The query's id, if it is an object of a tile.
    """

    query: str
    matches: list[Match]
    row: int | None = field(default=None, repr=False)
    path: str | None = field(default=None, repr=False)
    object: int | str | None = field(default=None, repr=False)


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
            Each query with its matches, best first.
        """
        _check_top(top)
        sources = list_inputs(inputs, objects)
        ids = {source.name: object_of(source).get("object") for source in sources}
        names, embeddings = self.model.embed_named(sources, on_error)
        found = zip(names, self.nearest(embeddings, top))
        return [Matches(name, matches, object=ids[name]) for name, matches in found]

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
            scores, rows = _best(some, vectors, top)
            found += [list(map(self._match, *pair)) for pair in zip(rows.tolist(), scores.tolist())]
        return found

    def duplicates(self, threshold: float | None = None) -> list[Matches]:
        """Groups of shapes linked by scores of `threshold` or more, each under its first shape.

        By default, near-duplicates differ about as little as two samplings of one shape.
        """
        vectors = self._store.vectors
        if threshold is None:
            threshold = self.resampling_threshold() if len(self) > 1 else 1
        if not -1 <= threshold <= 1:
            raise PointelError(f"threshold is {threshold}; scores lie in -1 to 1")
        first, side = np.arange(len(self)), int(_SCORES_AT_ONCE**0.5)
        for start in range(0, len(self), side):
            for other in range(start, len(self), side):
                scores = vectors[start : start + side] @ vectors[other : other + side].T
                # A copy's score may round to just under 1.
                pairs = first[
                    (scores >= threshold - 1e-6).nonzero().numpy() + np.array([start, other])
                ]
                if len(pairs := pairs[pairs[:, 0] != pairs[:, 1]]):
                    first = components(len(self), pairs)[first]
        groups = defaultdict(list)
        for row in np.flatnonzero(first != np.arange(len(self))).tolist():
            groups[first[row]].append(self._match(row, float(vectors[row] @ vectors[first[row]])))
        return [
            Matches(
                item.name,
                sorted(group, key=lambda match: -match.score),
                int(row),
                item.path,
                item.object,
            )
            for row, group in sorted(groups.items())
            for item in [self._store.item(row)]
        ]

    def resampling_threshold(self) -> float:
        """Twice as far below 1 as a shape usually scores against another sampling of itself."""
        rows = np.random.default_rng(0).permutation(len(self))[:_MOST_TRIED].tolist()
        model, gaps = self.stored_model(), []
        for row, source in zip(rows, map(self.source, rows)):
            try:
                shape = read_source(source)
                again = model.embed(replace(shape, points=shape.points @ _NUDGE))
            except PointelError:
                continue
            gaps.append(1 - float(F.normalize(torch.from_numpy(again)) @ self._store.vectors[row]))
            if len(gaps) == _RESAMPLED:
                break
        if not gaps:
            raise PointelError(f"{self.path}: its files cannot be read; give a --threshold")
        return 1 - max(_LEAST_GAP, 2 * float(np.median(gaps)))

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


def _check_top(top: int) -> None:
    if not isinstance(top, int | np.integer) or top < 1:
        raise PointelError(f"top is {top!r}; ask for one match or more")


def _best(queries: Tensor, vectors: Tensor, top: int) -> tuple[Tensor, Tensor]:
    """Scores and rows [Q, top], from blocks of rows small enough to hold their scores."""
    scores, rows = queries[:, :0], torch.empty(len(queries), 0, dtype=torch.long)
    size = max(top, _SCORES_AT_ONCE // len(queries))
    for start in range(0, len(vectors), size):
        block = queries @ vectors[start : start + size].T
        own, indices = block.topk(min(top, block.shape[1]))
        scores, order = torch.cat([scores, own], 1).sort(dim=1, descending=True, stable=True)
        scores, rows = (
            scores[:, :top],
            torch.cat([rows, indices + start], 1).gather(1, order[:, :top]),
        )
    return scores, rows
