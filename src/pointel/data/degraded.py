"""Sparse and partial copies of prepared shapes, from which a head learns what to ignore."""

import copy
from dataclasses import replace

import numpy as np

from pointel.config import Preparation
from pointel.data.dataset import Dataset

_LEAST_POINTS = 32
_KEPT_BY_THINNING, _KEPT_BY_CROPPING, _MOST_NOISE = (0.08, 0.4), (0.5, 0.8), 0.015


def with_degraded_copies(dataset: Dataset, rows: np.ndarray, nth: int, seed: int) -> Dataset:
    """The data set, with each of `rows` replaced by its `nth` copy. Kinds of copy take turns."""
    kinds = {row: position + nth for position, row in enumerate(rows.tolist())}

    def change(row: int, prepared: np.ndarray) -> np.ndarray:
        random = np.random.default_rng([seed, nth, int(dataset.cache.digests[row])])
        return degraded_copy(prepared, kinds[row], dataset.preparation, random)

    cache = copy.copy(dataset.cache)
    cache.change = change
    return replace(dataset, cache=cache)


def degraded_copy(
    prepared: np.ndarray, kind: int, preparation: Preparation, random: np.random.Generator
) -> np.ndarray:
    """Prepared points [N, C], thinned or cropped, then centred and scaled again.

    Args:
        kind: an even one thins the shape, and every other time adds noise. An odd one crops it.
    """
    distinct = prepared[np.unique(prepared[:, :3] @ [1, np.pi, np.e**2], return_index=True)[1]]
    if kind % 2:
        order = (distinct[:, :3] @ random.normal(size=3)).argsort()
        fraction = random.uniform(*_KEPT_BY_CROPPING)
    else:
        order = random.permutation(len(distinct))
        fraction = np.exp(random.uniform(*np.log(_KEPT_BY_THINNING)))
    kept = distinct[order[: max(_LEAST_POINTS, int(fraction * len(order)))]]
    points = kept[:, :3] - kept[:, :3].mean(0)
    radius = max(np.linalg.norm(points, axis=1).max(), 1e-6)
    if kind % 4 == 2:
        points += random.normal(0, random.uniform(0, _MOST_NOISE) * radius, points.shape)
    if preparation.normalise:
        kept[:, :3] = points / radius
    if "size" in preparation.inputs:
        before = np.linalg.norm(distinct[:, :3] - distinct[:, :3].mean(0), axis=1).max()
        kept[:, preparation.columns("size")] += np.log(radius / before)
    return np.resize(kept, prepared.shape)
