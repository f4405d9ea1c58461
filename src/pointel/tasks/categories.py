"""Object categories, each of which limits a segmenter to its own parts."""

from collections.abc import Mapping, Sequence

import numpy as np

from pointel.config import Parts
from pointel.data.dataset import Dataset
from pointel.errors import PointelError
from pointel.utils.logging import abridged, logger


def with_categories(names: Sequence[str], categories: Mapping[str, Sequence[str]]) -> Parts:
    """Parts whose ids count from 0, with each category's own given by name."""
    indices = {}
    for category, own in categories.items():
        if not own or not set(map(str, own)) <= set(names):
            raise PointelError(f"category {category!r} needs some of the parts {abridged(names)}")
        indices[category] = tuple(sorted({names.index(str(part)) for part in own}))
    return Parts(ids=tuple(range(len(names))), categories=indices)


def category_index(parts: Parts, category: str | None) -> int:
    """A segmenter that knows one category, or none, needs no name."""
    names = list(parts.categories)
    if len(names) < 2 and (category is None or not names):
        return 0
    alike = [name for name in names if name.casefold() == (category or "").casefold()]
    if category not in names and len(alike) != 1:
        cause = "no category is given" if category is None else f"unknown category {category!r}"
        raise PointelError(
            f"{cause}; the model knows {abridged(names, 20)}: name one with --category"
        )
    return names.index(category if category in names else alike[0])


def category_indices(parts: Parts, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """For every row of the data set; only `rows` must have a category that the model knows."""
    indices, given = np.zeros(len(dataset.entries), np.int64), dataset.category
    if given or len(parts.categories) > 1:
        indices[rows] = [category_index(parts, given or dataset.entries[r].label) for r in rows]
    return indices


def of_known_category(parts: Parts, dataset: Dataset, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` in a category that the model knows; all of them, if none is."""
    names = {name.casefold() for name in parts.categories}
    known = np.array([(dataset.entries[r].label or "").casefold() in names for r in rows], bool)
    if known.any() and not known.all():
        logger.info(
            f"Left out {(~known).sum():,} test shapes, as no training shape has their category"
        )
    return rows[known] if known.any() else rows
