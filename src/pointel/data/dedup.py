"""Recognise a shape in another file: reordered, moved, rescaled, or saved at another precision.

A fingerprint is the mean of a few plane waves over the centred, scaled shape. Rounding moves it by
less than the tolerance; another scan, or another sampling of one surface, moves it by far more.
"""

import numpy as np

from pointel.config import Preparation
from pointel.data.preprocess import face_areas
from pointel.io import Shape
from pointel.utils.arrays import in_blocks

_WAVES = np.array(
    [[21, 4, -7], [-5, 23, 6], [8, -3, 22], [17, 29, 11], [-31, 13, 24], [12, -26, 37]], np.float32
) / np.float32(10)
_TOLERANCE = 3e-5
LENGTH = len(_WAVES) + 1


def fingerprint(shape: Shape, prepared: np.ndarray, preparation: Preparation) -> np.ndarray:
    """float32 [LENGTH]. Its last value tells apart shapes that differ only in the chosen inputs."""
    points, weights = shape.points, None
    if shape.faces is not None and len(shape.faces):
        real, weights = face_areas(points, shape.faces)
        faces = shape.faces[real]
        points = sum(points.take(corner, 0) for corner in faces.T) / 3  # type: ignore[assignment]
    elif not np.isfinite(points).all():
        points = points[np.isfinite(points).all(1)]
    if weights is None:
        weights = np.ones(len(points))
    blocks = list(zip(in_blocks(points), in_blocks(weights / weights.sum())))
    # einsum, as a BLAS call would wake a second pool of threads.
    centre = points[0] + sum(np.einsum("i,ij->j", w, p - points[0]) for p, w in blocks)
    radius = np.sqrt(sum(np.einsum("i,ij->", w, np.square(p - centre)) for p, w in blocks)) or 1
    waves = np.zeros(len(_WAVES))
    for some, shares in blocks:
        scaled = ((some - centre) / radius).T.astype(np.float32, order="C")
        waves += np.einsum("wi,i->w", np.cos(np.einsum("wj,ji->wi", _WAVES, scaled) + 1), shares)
    chosen = [prepared[:, preparation.columns(k)] for k in preparation.inputs if k != "normals"]
    inputs = sum(values.mean(0) @ np.sqrt([2, 3, 5][: values.shape[1]]) for values in chosen)
    return np.append(waves, inputs).astype(np.float32)


def matching_pairs(fingerprints: np.ndarray) -> np.ndarray:
    """Pairs of rows [P, 2], enough to link all the rows that are one shape."""
    order = np.lexsort(fingerprints.T[::-1])
    ordered = fingerprints[order]
    # Exact copies are linked in a chain and then left out, or many of them would cost their square.
    repeats = np.flatnonzero((ordered[1:] == ordered[:-1]).all(1)) + 1
    pairs = [np.stack([order[repeats - 1], order[repeats]], 1)]
    order, ordered = np.delete(order, repeats), np.delete(ordered, repeats, 0)
    near = np.arange(len(order))
    for gap in range(1, len(order)):
        near = near[near + gap < len(order)]
        near = near[ordered[near + gap, 0] - ordered[near, 0] < _TOLERANCE]
        if not len(near):
            break
        same = near[np.abs(ordered[near + gap, 1] - ordered[near, 1]) < _TOLERANCE]
        same = same[(np.abs(ordered[same + gap] - ordered[same]) < _TOLERANCE).all(1)]
        pairs.append(np.stack([order[same], order[same + gap]], 1))
    return np.concatenate(pairs)


def link(count: int, pairs: np.ndarray) -> np.ndarray:
    """For each of `count` rows, the first row that `pairs` join it to."""
    first = np.arange(count)
    while (first[pairs[:, 0]] != first[pairs[:, 1]]).any():
        ends = first[pairs]
        np.minimum.at(first, ends.max(1), ends.min(1))
        while (first[first] != first).any():
            first = first[first]
    return first
