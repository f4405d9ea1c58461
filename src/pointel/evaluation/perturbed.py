"""Changed copies of prepared shapes, to score how robust a model is."""

import copy
import math
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from pointel.config import Perturbation, Preparation
from pointel.data.cache import Cache
from pointel.data.dataset import Dataset
from pointel.data.preprocess import sample
from pointel.io import PartLabels, Shape

_KEPT_BY_CROPPING, _KEPT_BY_THINNING, _NOISE = 0.7, 0.25, 0.02
_LEAST_POINTS = 8


def with_copies(dataset: Dataset, rows: np.ndarray, kind: Perturbation, seed: int) -> Dataset:
    """The data set, with each of `rows` changed. A shape's copy follows from it and the seed."""
    chosen = set(rows.tolist())

    def change(row: int, stored: np.ndarray) -> np.ndarray:
        if row not in chosen:
            return stored
        random = np.random.default_rng([seed, int(dataset.cache.digests[row])])
        return perturbed(stored, kind, dataset.preparation, random)

    cache: Cache = copy.copy(dataset.cache)
    cache.change = change
    return replace(dataset, cache=cache)


def perturbed(
    stored: np.ndarray, kind: Perturbation, preparation: Preparation, random: np.random.Generator
) -> np.ndarray:
    """Prepared rows [N, C], changed and then prepared again, as a file of them would be."""
    distinct = stored[np.unique(stored[:, :3], axis=0, return_index=True)[1]]
    points, turn = distinct[:, :3].astype(np.float64), np.eye(3)
    kept = np.arange(len(points))
    if kind == "turned":
        turn = Rotation.from_rotvec([0, 0, random.uniform(0, 2 * math.pi)]).as_matrix()
    elif kind == "tumbled":
        turn = Rotation.from_quat(random.normal(size=4)).as_matrix()
    elif kind == "noisy":
        points += random.normal(0, _NOISE * _radius(points), points.shape)
    else:
        is_cropped = kind == "cropped"
        order = (
            (points @ random.normal(size=3)).argsort() if is_cropped else random.permutation(kept)
        )
        share = _KEPT_BY_CROPPING if is_cropped else _KEPT_BY_THINNING
        kept = order[: max(_LEAST_POINTS, math.ceil(share * len(kept)))]
    # Each point's row passes through preparation as its label would.
    upright = Preparation(points=preparation.points, normalise=preparation.normalise)
    again = sample(
        Shape(points[kept] @ turn), upright, f"a {kind} copy", PartLabels(kept, False, "")
    )
    result = distinct[again.ids]
    if "size" in preparation.inputs:
        shrunk = _radius(points[kept]) / _radius(distinct[:, :3])
        result[:, preparation.columns("size")] += np.log(shrunk)
    if "normals" in preparation.inputs:
        normals = preparation.columns("normals")
        result[:, normals] = result[:, normals] @ turn
    result[:, :3] = again.points
    return result


def _radius(points: np.ndarray) -> float:
    return np.linalg.norm(points - points.mean(0), axis=1).max()
